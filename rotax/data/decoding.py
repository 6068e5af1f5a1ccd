"""The one image decoder: a file, a PIL image or an array becomes the RGB picture that a viewer shows."""

import contextlib
import io
import sys
import threading
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image

from rotax.data.depth import ValueRange, range_of, to_8_bits, widest
from rotax.data.resizing import resize
from rotax.parallel import map_ahead
from rotax.progress import Progress

Picture = Path | zipfile.Path | bytes | Image.Image | np.ndarray

MAX_PIXELS = 80_000_000
# A JPEG is never decoded to fewer pixels a side than this, so that small ones are always decoded in full.
SMALLEST_DRAFT = 384

# EXIF orientation -> whether to mirror left to right, and then how many counter-clockwise quarter turns to make.
_UPRIGHTING = {2: (True, 0), 3: (False, 2), 4: (True, 2), 5: (True, 1), 6: (False, 3), 7: (True, 3), 8: (False, 1)}
_WIDE_COLOUR_MODES = {f"{bands};16{order}" for bands in ("LA", "RGB", "RGBA", "RGBX") for order in "BLN"}
_loading_shared_image = threading.Lock()


class Unreadable(Exception):
    """An image that cannot be used. Its text is a short reason."""


def decode(picture: Picture, size: int = 0, value_range: ValueRange | None = None) -> np.ndarray:
    """uint8 [size, size, 3], or [H, W, 3] if `size` is 0. Raises nothing but Unreadable.

    `value_range` applies to images of more than 8 bits, except arrays of floats, which are always in [0, 1].
    """
    with _explaining_failure():
        colour, alpha = _colour_and_alpha(_samples(picture, size))
        pixels = to_8_bits(colour, None if _is_float_array(picture) else value_range)
        if alpha is not None:
            ink = (255 - pixels).astype(np.uint16) * to_8_bits(alpha)
            pixels = (255 - (ink + 127) // 255).astype(np.uint8)
        pixels = resize(pixels, size) if size else pixels
        return pixels.repeat(3, axis=-1) if pixels.shape[-1] == 1 else np.ascontiguousarray(pixels)


def find_value_range(pictures: Sequence[Picture]) -> ValueRange | None:
    """The range of the images that have more than 8 bits; None if none has. The others' headers alone are read."""

    def own_range(picture: Picture) -> ValueRange | None:
        with contextlib.suppress(Unreadable), _explaining_failure():
            if _is_deep(picture):
                colour, _ = _colour_and_alpha(_samples(picture, 0))
                return None if colour.dtype == np.uint8 else range_of(colour)
        return None

    with Progress("Checking bit depths", len(pictures)) as progress:
        ranges = set()
        for found in map_ahead(own_range, pictures):
            ranges.add(found)
            progress.advance()
    return widest(ranges)


@contextlib.contextmanager
def _explaining_failure() -> Iterator[None]:
    try:
        yield
    except Unreadable:
        raise
    except Image.DecompressionBombError:
        raise Unreadable(f"more than {MAX_PIXELS:,} pixels") from None
    except MemoryError:
        raise Unreadable("too large for the free memory") from None
    except Exception as error:  # Pillow's plugins raise many kinds on damaged files.
        system_reason = error.strerror if isinstance(error, OSError) else None
        raise Unreadable(system_reason.lower() if system_reason else f"truncated or damaged: {error}") from None


def _is_float_array(picture: Picture) -> bool:
    return isinstance(picture, np.ndarray) and picture.dtype.kind == "f"


def _is_deep(picture: Picture) -> bool:
    if isinstance(picture, np.ndarray):
        return picture.dtype != np.uint8 and not _is_float_array(picture)
    with _opened(picture) as image:
        return image.mode.startswith(("I", "F")) or _stored_mode(image) in _WIDE_COLOUR_MODES


def _colour_and_alpha(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    samples = np.atleast_3d(samples)
    if samples.dtype.kind == "f" and not np.isfinite(samples).all():
        raise Unreadable("holds NaN or infinite values")
    return (samples[..., :-1], samples[..., -1:]) if samples.shape[-1] in (2, 4) else (samples, None)


@contextlib.contextmanager
def _opened(picture: Path | zipfile.Path | bytes | Image.Image) -> Iterator[Image.Image]:
    """The image with its header checked and, if it comes from a file, its pixels not yet decoded."""
    if isinstance(picture, Image.Image):
        file = Path(str(getattr(picture, "filename", "")))
        # An image that is still only a header is read afresh, to give exactly what its path would give.
        if not (_stored_mode(picture) and file.is_file() and picture.tell() == 0):
            _check_pixels(picture)
            with _loading_shared_image:
                picture.load()
            yield picture
            return
        picture = file
    if isinstance(picture, Path) and not picture.is_file():
        raise Unreadable("not a regular file" if picture.exists() else "no such file")
    # Given a path instead of a stream, Pillow scrambles uncompressed TIFFs that have an orientation.
    with io.BytesIO(picture) if isinstance(picture, bytes) else picture.open("rb") as stream:
        image = _identify(stream)
        _check_pixels(image)
        # A phone's MPO is one photograph followed by previews or depth maps.
        if image.format != "MPO" and getattr(image, "is_animated", False):
            raise Unreadable("has several frames")
        yield image


def _identify(stream: IO[bytes]) -> Image.Image:
    start = stream.read(12)
    if not start:
        raise Unreadable("empty file")
    Image.init()
    try:
        # PostScript is a program, which Pillow would hand to Ghostscript.
        return Image.open(stream, formats=[name for name in Image.ID if name != "EPS"])
    except Image.UnidentifiedImageError:
        if start[4:8] == b"ftyp" and start[8:10] in (b"he", b"mi", b"ms"):
            raise Unreadable("HEIC is not supported; convert it to JPEG or PNG") from None
        raise Unreadable("not an image, or in an unsupported format") from None


def _check_pixels(image: Image.Image) -> None:
    if image.width * image.height > MAX_PIXELS:
        raise Unreadable(f"more than {MAX_PIXELS:,} pixels ({image.width} x {image.height})")
    if not image.width * image.height:
        raise Unreadable("has no pixels")


def _samples(picture: Picture, size: int) -> np.ndarray:
    """Upright samples at their stored depth: [H, W] or [H, W, C], as grey or RGB, with alpha last if there is any."""
    if isinstance(picture, np.ndarray):
        return picture
    with _opened(picture) as image:
        stored_mode = _stored_mode(image)
        tags = getattr(image, "tag_v2", {})
        planar = tags.get(ExifTags.Base.PlanarConfiguration) == 2 and len(image.getbands()) > 1
        if planar and 16 in tags[ExifTags.Base.BitsPerSample]:  # Pillow would decode it to noise.
            raise Unreadable("16-bit TIFF with separate colour planes is not supported")
        if stored_mode in ("F;32BF", "I;32BS", "I;16BS") and getattr(image, "use_load_libtiff", False):
            # libtiff has already put these in the machine's byte order, and Pillow would swap them again.
            _set_stored_mode(image, stored_mode.replace("B", "N"))
        if size and stored_mode:
            image.draft(None, (max(2 * size, SMALLEST_DRAFT),) * 2)
        samples = _wide_colour(picture, stored_mode) if stored_mode in _WIDE_COLOUR_MODES else _as_decoded(image)
        if samples.shape[-1] in (1, 3) and (key := image.info.get("transparency")) is not None:
            # Pillow widens 2-bit and 4-bit greys to 8 bits, but not the one that stands for transparent.
            opaque = (samples != np.multiply(key, {"L;2": 85, "L;4": 17}.get(stored_mode, 1))).any(-1, keepdims=True)
            samples = np.dstack([samples, opaque * np.array(255 if samples.itemsize == 1 else 65535, samples.dtype)])
        mirror, turns = _uprighting(image)
        return np.rot90(samples[:, ::-1] if mirror else samples, turns)


def _as_decoded(image: Image.Image) -> np.ndarray:
    """[H, W, C] from any of Pillow's modes."""
    if image.mode == "1":
        image = image.convert("L")
    elif image.mode not in ("L", "LA", "RGB", "RGBA") and not image.mode.startswith(("I", "F")):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    image.load()  # numpy would swallow some errors from a load that it started.
    return np.atleast_3d(np.asarray(image))


def _wide_colour(picture: Path | zipfile.Path | bytes | Image.Image, stored_mode: str) -> np.ndarray:
    """uint16 [H, W, C]. Pillow keeps a colour sample's high byte only; told the other byte order, it keeps the low."""

    def unpacked_as(mode: str) -> np.ndarray:
        with _opened(picture) as image:
            _set_stored_mode(image, mode)
            return _as_decoded(image)

    if stored_mode == "LA;16B":
        return unpacked_as("RGBA").view(">u2").astype(np.uint16)
    big_endian = stored_mode.endswith("B") or (stored_mode.endswith("N") and sys.byteorder == "big")
    return unpacked_as(stored_mode).astype(np.uint16) << 8 | unpacked_as(stored_mode[:-1] + "BL"[big_endian])


def _stored_mode(image: Image.Image) -> str:
    """Pillow's name for the layout of the samples in the file; empty once they are decoded."""
    tiles = getattr(image, "tile", None)
    return str(tiles[0].args[0] if isinstance(tiles[0].args, tuple) else tiles[0].args) if tiles else ""


def _set_stored_mode(image: Any, mode: str) -> None:
    image.tile = [
        tile._replace(args=mode if isinstance(tile.args, str) else (mode, *tile.args[1:])) for tile in image.tile
    ]


def _uprighting(image: Image.Image) -> tuple[bool, int]:
    if image.format != "TIFF":  # Pillow turns a TIFF as it decodes it.
        with contextlib.suppress(Exception):  # No orientation, or broken EXIF, leaves the image as it is stored.
            return _UPRIGHTING[image.getexif()[ExifTags.Base.Orientation]]
    return False, 0
