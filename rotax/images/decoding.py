"""The one image decoder: a file, a PIL image or an array becomes the RGB picture that a viewer shows."""

import contextlib
import functools
import io
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageCms

from rotax.images import depth
from rotax.images.depth import Caveat, PixelRule, ValueRange
from rotax.images.folders import RAW_SUFFIXES
from rotax.images.formats import CAMERA_RAW, Stored, of_pillow, open_image
from rotax.images.formats import Unreadable as Unreadable
from rotax.images.framing import Region, padded
from rotax.images.resizing import resize
from rotax.system.parallel import Allowance, map_ahead
from rotax.system.progress import Progress

Picture = Path | zipfile.Path | bytes | Image.Image | np.ndarray

MAX_PIXELS = 80_000_000
BYTES_PER_PIXEL = 16  # At the peak of decoding 16-bit colour.
_in_flight = Allowance(10**9)

# EXIF orientation -> whether to mirror left to right, and then how many counter-clockwise quarter turns to make.
_UPRIGHTING: dict[object, tuple[bool, int]] = {
    2: (True, 0),
    3: (False, 2),
    4: (True, 2),
    5: (True, 1),
    6: (False, 3),
    7: (True, 3),
    8: (False, 1),
}


class Decoded(NamedTuple):
    pixels: np.ndarray  # uint8 [size, size, 3], or [H, W, 3].
    shape: tuple[int, int]  # Its own height and width, as a viewer shows it.
    caveats: list[Caveat]


def read(picture: Picture, size: int, rule: PixelRule) -> Decoded:
    """As a model sees it, or with a `size` of 0 the whole frame. Raises nothing but Unreadable."""
    region = rule.region if size else None
    with _opened(picture, 0 if region else size) as stored, _decoding(stored):
        shape = _upright_shape(stored)
        if region and (misfit := region.misfit(shape)):
            raise Unreadable(misfit)
        pixels, caveats = _in_8_bits(stored, rule, region, in_unit_range=isinstance(picture, np.ndarray))
        if region:
            pixels = region.blanked(pixels)
        if size:
            pixels = resize(padded(pixels) if rule.pads else pixels, size)
            caveats += _unlike_the_camera(pixels, shape, rule)
    if stored.orientation not in range(9):
        caveats.append(Caveat(f"its orientation tag, {stored.orientation!r:.20}, is not valid and was ignored"))
    pixels = pixels.repeat(3, axis=-1) if pixels.shape[-1] == 1 else np.ascontiguousarray(pixels)
    return Decoded(pixels, shape, caveats)


def _decoding(stored: Stored) -> contextlib.AbstractContextManager[None]:
    """Waits until the other threads leave enough memory."""
    return _in_flight.taking(BYTES_PER_PIXEL * stored.size[0] * stored.size[1])


def _in_8_bits(
    stored: Stored, rule: PixelRule, region: Region | None, in_unit_range: bool
) -> tuple[np.ndarray, list[Caveat]]:
    """Upright grey or sRGB pixels, laid over white, and any caveats about them."""
    profile = stored.profile if rule.colour_profiles else None
    samples = stored.samples()
    if profile and isinstance(samples, Image.Image) and samples.mode == "CMYK":
        samples, profile = _in_srgb(samples, profile), None
    colour, alpha = _colour_and_alpha(samples, stored, region)
    pixels, caveats = depth.by_rule(colour, rule, in_unit_range)
    if profile:
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        pixels = np.atleast_3d(np.asarray(_in_srgb(image, profile)))
    if alpha is not None:
        ink = (255 - pixels).astype(np.uint16) * depth.opacity(alpha)
        pixels = (255 - (ink + 127) // 255).astype(np.uint8)
    return pixels, caveats


def is_grey(pixels: np.ndarray) -> bool:
    """By its values [H, W, C], however it was stored."""
    return bool((pixels == pixels[..., :1]).all())


def dimensions(shape: Sequence[int]) -> str:
    """A height and a width as people write them: the width first."""
    return f"{shape[1]} x {shape[0]}"


def _unlike_the_camera(pixels: np.ndarray, shape: tuple[int, int], rule: PixelRule) -> list[Caveat]:
    caveats = []
    if rule.shape and shape != tuple(rule.shape):
        sizes = f"it is {dimensions(shape)} pixels, and every training image was {dimensions(rule.shape)}"
        caveats.append(Caveat(sizes, is_another_camera=True))
    # This one keeps its verdict, since a red stain on a grey part is a defect.
    if rule.is_grey is not None and is_grey(pixels) != rule.is_grey:
        caveats.append(Caveat(f"it is {'in colour' if rule.is_grey else 'grey'}, and no training image was"))
    return caveats


def _changes_colours(transform: ImageCms.ImageCmsTransform, mode: str) -> bool:
    """By more than rounding. A name would not tell, since phones call theirs "P3 Gamut with sRGB Transfer"."""
    probe = Image.fromarray(np.random.default_rng(0).integers(32, 256, (16, 16, 3), np.uint8)).convert(mode)
    return bool(np.abs(np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))).max() > 2)


@functools.lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        shared = ImageCms.Flags.NOCACHE  # Several threads use it at once.
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=shared)
    except (OSError, ImageCms.PyCMSError):
        return None  # Viewers too pass over a profile that is broken, or is for other colours.
    # Converting from sRGB itself would only make a tagged file differ from an untagged one.
    return transform if _changes_colours(transform, mode) else None


def _in_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    """An 8-bit grey, RGB or CMYK image under its embedded colour profile."""
    transform = _to_srgb(profile, image.mode)
    return transform.apply(image) if transform else image


def _upright(samples: np.ndarray, stored: Stored) -> np.ndarray:
    mirror, turns = _UPRIGHTING.get(stored.orientation, (False, 0))
    return np.rot90(samples[:, ::-1] if mirror else samples, turns)


def _upright_shape(stored: Stored) -> tuple[int, int]:
    width, height = stored.size
    return (width, height) if stored.orientation in range(5, 9) else (height, width)


def shape_of(picture: Picture) -> tuple[int, int]:
    with _opened(picture, 0) as stored:
        return _upright_shape(stored)


def upright_samples(picture: Picture) -> tuple[np.ndarray, bytes | None]:
    """[H, W, C] at their stored depth, with any alpha last, and their colour profile."""
    with _opened(picture, 0) as stored:
        samples = stored.samples()
        is_cmyk = isinstance(samples, Image.Image) and samples.mode == "CMYK"
        return _upright(_as_array(samples), stored), None if is_cmyk else stored.profile


def decode(picture: Picture, size: int = 0, value_range: ValueRange | None = None) -> np.ndarray:
    """The pixels alone, as the benchmarks read them: without colour profiles."""
    return read(picture, size, PixelRule(value_range)).pixels


class Survey(NamedTuple):
    rule: PixelRule
    sizes: np.ndarray  # [readable, 2]: the shorter and the longer side of each image.


def survey(pictures: Sequence[Picture], region: Region | None = None) -> Survey:
    """What a model must know of a set before it decodes it. Of 8-bit images only the headers are read."""

    def look(picture: Picture) -> tuple[list[int], depth.Extent | None] | None:
        with contextlib.suppress(Unreadable), _opened(picture, 0) as stored:
            if region and region.misfit(_upright_shape(stored)):
                return None
            sides = sorted(region.inside.shape if region else stored.size)
            if not stored.is_deep:
                return sides, None
            with _decoding(stored):
                colour, _ = _colour_and_alpha(stored.samples(), stored, region)
                return sides, depth.extent_of(colour)
        return None

    found = []
    with Progress("Checking sizes and depths", len(pictures)) as progress:
        for each in map_ahead(look, pictures):
            if each:
                found.append(each)
            progress.advance()
    rule = depth.rule_for([extent for _, extent in found if extent])._replace(region=region)
    return Survey(rule, np.array([sides for sides, _ in found]).reshape(-1, 2))


def _as_array(samples: np.ndarray | Image.Image) -> np.ndarray:
    if isinstance(samples, Image.Image):
        if samples.mode not in ("L", "LA", "RGB", "RGBA") and samples.mode[0] not in "IF":
            samples = samples.convert("RGBA" if samples.has_transparency_data else "RGB")
        samples.load()  # numpy would swallow some errors from a load that it started.
    return np.atleast_3d(np.asarray(samples))


def _colour_and_alpha(
    samples: np.ndarray | Image.Image, stored: Stored, region: Region | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """Upright, and cut to the region."""
    array = _upright(_as_array(samples), stored)
    if region:
        array = region.cropped(array)
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise Unreadable("holds NaN or infinite values")
    return (array[..., :-1], array[..., -1:]) if array.shape[-1] in (2, 4) else (array, None)


@contextlib.contextmanager
def _opened(picture: Picture, size: int) -> Iterator[Stored]:
    """With its header checked. Whatever goes wrong within becomes an Unreadable."""
    try:
        with contextlib.ExitStack() as stack:
            stored = _header(picture, size, stack)
            if not 0 < stored.size[0] * stored.size[1] <= MAX_PIXELS:
                raise Unreadable(f"more than {MAX_PIXELS:,} pixels" if all(stored.size) else "has no pixels")
            yield stored
    except Unreadable:
        raise
    except Image.DecompressionBombError:
        raise Unreadable(f"more than {MAX_PIXELS:,} pixels") from None
    except Image.UnidentifiedImageError:
        raise Unreadable("not an image, or in an unsupported format") from None
    except MemoryError:
        raise Unreadable("too large for the free memory") from None
    except Exception as error:  # The libraries raise many kinds on damaged files.
        system_reason = error.strerror if isinstance(error, OSError) else None
        raise Unreadable(system_reason.lower() if system_reason else f"truncated or damaged: {error}") from None


def _load(image: Image.Image) -> None:
    """From the file that it holds open. Pillow would map an uncompressed one by its name, which may lead elsewhere."""
    name = getattr(image, "filename", "")
    vars(image)["filename"] = ""
    try:
        image.load()
    finally:
        vars(image)["filename"] = name


def _header(picture: Picture, size: int, stack: contextlib.ExitStack) -> Stored:
    if isinstance(picture, np.ndarray):
        return Stored((picture.shape[1], picture.shape[0]), picture.dtype != np.uint8, picture.view)
    if isinstance(picture, Image.Image):
        if getattr(picture, "tile", None) and not getattr(picture, "fp", None):
            raise Unreadable("was closed before it was loaded; call its load() first, or give its path")
        with _in_flight.taking(_in_flight.total):  # Alone, since another thread may hold the same image.
            _load(picture)
        has_key = picture.mode in ("L", "RGB") and picture.has_transparency_data
        return of_pillow(picture.convert("RGBA") if has_key else picture)
    if isinstance(picture, Path) and not picture.is_file():
        raise Unreadable("not a regular file" if picture.exists() else "no such file")
    if isinstance(picture, Path) and picture.suffix.lower() in RAW_SUFFIXES:
        raise Unreadable(CAMERA_RAW)  # Many begin with a preview, which would pass for the photograph.
    stream = io.BytesIO(picture) if isinstance(picture, bytes) else picture.open("rb")
    return open_image(stack.enter_context(stream), size)
