"""Which library reads which image file. Each gives the samples as they are stored, at their full depth."""

import contextlib
import io
import logging
from collections.abc import Callable
from typing import IO, NamedTuple

import imagecodecs
import numpy as np
import simplejpeg
import tifffile
from PIL import Image, ImageFile

# A JPEG is never decoded to fewer pixels a side than this, so that small ones are always decoded in full.
SMALLEST_DRAFT = 384
CAMERA_RAW = "camera raw is not supported; export it as TIFF or JPEG"
_START_OF_TILE, _END_OF_JPEG = b"\xff\x90", b"\xff\xd9"
_PNG_PIXELS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT")
_PNG_FACTS = (b"IHDR", b"acTL", b"iCCP", b"eXIf", b"zTXtRaw profile type exif", b"iTXtXML:com.adobe.xmp\0\0")
_PACKED_XMP, LONGEST_PACKED_XMP = b"iTXtXML:com.adobe.xmp\0\1", 1000  # Any longer may unpack past Pillow's limit.
# libpng reads every interlaced file rightly, and then complains of how it was called.
logging.getLogger("imagecodecs").addFilter(lambda record: "Interlace handling" not in record.getMessage())


class Unreadable(Exception):
    """An image that cannot be used. Its text is a short reason."""


class Stored(NamedTuple):
    """An image whose header has been read."""

    size: tuple[int, int]  # Width and height, before any orientation.
    is_deep: bool  # Its samples may be other than uint8.
    samples: Callable[[], np.ndarray | Image.Image]  # [H, W] or [H, W, C], grey or RGB, with any alpha last.
    orientation: object = 1
    profile: bytes | None = None

    @property
    def shape(self) -> tuple[int, int]:
        """Height and width, as a viewer shows it."""
        return self.size if self.orientation in range(5, 9) else self.size[::-1]

    def upright(self, samples: np.ndarray) -> np.ndarray:
        """EXIF's orientations 5 to 8 are transposed, and then flipped as 1 to 4 are."""
        flipped: dict[object, tuple[int, ...]] = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}
        samples = samples.swapaxes(0, 1) if self.orientation in range(5, 9) else samples
        return np.flip(samples, flipped.get(self.orientation, ()))


class _Whole(io.BytesIO):
    """Pillow would pad a truncated file in silence, if the host program has set its LOAD_TRUNCATED_IMAGES."""

    def read(self, size: int | None = -1) -> bytes:
        if self.tell() >= len(self.getvalue()):  # Whatever the size: at the end, Pillow 13 asks for no bytes.
            raise OSError("the file ends early")
        return super().read(size)


def open_image(stream: IO[bytes], side: int) -> Stored:
    """`side` is the one that the image will be resized to, or 0."""
    start = stream.read(40)
    stream.seek(0)
    if start.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
        return _tiff(stream)
    if start.startswith(b"\x89PNG"):
        return _png(stream.read())
    if start[4:10] in (b"ftyphe", b"ftypmi", b"ftypms") and b"avif" not in start:
        return _heic(stream)
    if not start:
        raise Unreadable("empty file")
    return _by_pillow(stream, side)


def of_pillow(image: Image.Image) -> Stored:
    try:
        orientation = image.getexif().get(274, 1)
    except Exception:  # Broken EXIF leaves the image as it is stored.
        orientation = 1
    return Stored(image.size, image.mode[0] in "IF", lambda: image, orientation, image.info.get("icc_profile"))


def _check_filled_in(jpeg: bytes, header_length: int, colours: str) -> None:
    """Only a strict decoder can tell the zeros of an unfinished copy from a flat area, or from padding."""
    scans, end, _ = jpeg[header_length:].partition(_END_OF_JPEG)
    if bytes(512) not in scans:
        return
    try:
        simplejpeg.decode_jpeg(jpeg, colours, strict=True)
    except ValueError as error:
        is_padded = end and scans.endswith(bytes(512)) and "extraneous bytes" in str(error)
        if not is_padded or bytes(512) in scans.rstrip(b"\0"):
            raise
        simplejpeg.decode_jpeg(jpeg[:header_length] + scans.rstrip(b"\0") + bytes(2) + end, colours, strict=True)


def _by_pillow(stream: IO[bytes], side: int) -> Stored:
    Image.init()
    # PostScript is a program, which Pillow would hand to Ghostscript.
    image = Image.open(stream, formats=[name for name in Image.ID if name != "EPS"])
    # A phone's MPO is one photograph followed by previews or depth maps.
    if image.format != "MPO" and getattr(image, "is_animated", False):
        raise Unreadable("has several frames")
    header_length = stream.tell()
    stream.seek(0)
    header = stream.read(header_length) if image.format in ("JPEG", "MPO", "PPM") else b""
    if header.startswith(b"P6") and header.split()[-1] == b"65535":  # Pillow would keep only eight of its bits.
        shape, count = (image.height, image.width, 3), 3 * image.height * image.width
        return Stored(image.size, True, lambda: np.frombuffer(stream.read(), ">u2", count).reshape(shape))

    def samples() -> Image.Image:
        stream.seek(0)
        content = stream.read()
        if image.format in ("JPEG", "MPO"):
            _check_filled_in(content, header_length, "GRAY" if image.mode == "L" else "RGB")
        is_jpeg_2000 = image.format == "JPEG2000"  # Its decoder reads past the end even of a whole file.
        if is_jpeg_2000 and _END_OF_JPEG not in content.partition(_START_OF_TILE)[2]:
            raise OSError("the file ends early")
        file = _Whole(content) if ImageFile.LOAD_TRUNCATED_IMAGES and not is_jpeg_2000 else io.BytesIO(content)
        whole = Image.open(file, formats=["JPEG" if image.format == "MPO" else str(image.format)])
        is_lossless_jpeg = b"\xff\xc3\0" in header[-1024:]  # It has no reduced scale.
        if side and not is_lossless_jpeg:
            whole.draft(None, (max(2 * side, SMALLEST_DRAFT),) * 2)
        return whole

    return of_pillow(image)._replace(samples=samples)


def _png_with(content: bytes, kept: tuple[bytes, ...], ending: bytes) -> bytes:
    """Only some of its chunks. Pillow refuses long text, and libpng complains of harmless profiles."""
    chunks, start = [content[:8]], 8
    while start < len(content):
        end = start + 12 + int.from_bytes(content[start : start + 4], "big")
        is_short_xmp = content.startswith(_PACKED_XMP, start + 4) and end - start < LONGEST_PACKED_XMP
        if is_short_xmp or content.startswith(kept, start + 4):
            chunks.append(content[start:end])
        start = end
    return b"".join([*chunks, ending])


def _png(content: bytes) -> Stored:
    no_pixels, end = b"\0\0\0\0IDAT5\xaf\x06\x1e", b"\0\0\0\0IEND\xaeB`\x82"
    facts = Image.open(io.BytesIO(_png_with(content, _PNG_FACTS, no_pixels + end)), formats=["PNG"])
    if getattr(facts, "n_frames", 1) > 1:
        raise Unreadable("has several frames")
    with contextlib.suppress(ValueError):  # Broken EXIF leaves the image as it is stored.
        hex_lines = facts.info.get("Raw profile type exif", "").split()[2:]
        facts.info.setdefault("exif", bytes.fromhex("".join(hex_lines)))
    stored = of_pillow(facts)._replace(is_deep=content[24] == 16)
    return stored._replace(samples=lambda: imagecodecs.png_decode(_png_with(content, _PNG_PIXELS, end)))


def _tiff(stream: IO[bytes]) -> Stored:
    pages = [page.aspage() for page in tifffile.TiffFile(stream, name="image").pages[:16]]
    largest = max(page.imagewidth for page in pages)
    whole_pages = [page for page in pages if not page.is_reduced and 2 * page.imagewidth > largest]
    if pages[0].is_dng or (pages[0].subifds and not whole_pages):
        raise Unreadable(CAMERA_RAW)
    page, *others = whole_pages or pages
    if others or page.imagedepth > 1:
        raise Unreadable("has several frames")
    if max(np.add(page.dataoffsets, page.databytecounts)) > page.parent.filehandle.size:
        raise OSError("the file ends early")
    size, profile = (page.imagewidth, page.imagelength), page.iccprofile
    white_is_zero, colours = page.photometric == 0, 3 if page.photometric == 2 else 1
    is_deep = page.dtype not in (np.uint8, bool)
    if not is_deep or page.photometric > 2 or page.extrasamples[:1] == (1,):
        # Pillow knows palettes, CMYK, YCbCr and premultiplied alpha, and applies the orientation itself.
        stream.seek(0)
        (image := Image.open(stream, formats=["TIFF"])).seek(pages.index(page))
        orientation = page.tags.valueof(274, 1)
        return Stored(image.size, False, lambda: image, 1 if orientation in range(9) else orientation, profile)

    def samples() -> np.ndarray:
        stored = page.asarray(maxworkers=1)
        stored = np.atleast_3d(np.moveaxis(stored, 0, -1) if page.axes == "SYX" else stored)
        if white_is_zero:
            stored[..., 0] = (2**page.bitspersample - 1 if stored.dtype.kind == "u" else 0) - stored[..., 0]
        has_alpha = page.extrasamples[:1] == (2,)
        if colours == 1 and stored.shape[-1] > 1 + has_alpha:
            raise Unreadable(f"has {stored.shape[-1]} bands, and does not say which are colours")
        return stored[..., : colours + has_alpha]

    return Stored(size, True, samples, page.tags.valueof(274, 1), profile)


def _heic(stream: IO[bytes]) -> Stored:
    try:
        import pillow_heif
    except ImportError:
        raise Unreadable('HEIC needs an extra: pip install "rotax[heic]"') from None
    photo = pillow_heif.open_heif(stream)  # libheif applies the orientation.
    return Stored(photo.size, False, lambda: np.asarray(photo), 1, photo.info.get("icc_profile"))
