"""The one image decoder: a file, a PIL image or an array becomes the RGB picture that a viewer shows."""

import contextlib
import functools
import io
import threading
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageCms

from rotax.images import depth
from rotax.images.depth import ANOTHER_CAMERA, PixelRule, ValueRange
from rotax.images.folders import RAW_SUFFIXES
from rotax.images.formats import CAMERA_RAW, Stored, of_pillow, open_image
from rotax.images.formats import Unreadable as Unreadable
from rotax.images.framing import Region, Shape, padded
from rotax.images.resizing import resize
from rotax.system.parallel import map_counting

Picture = Path | zipfile.Path | bytes | Image.Image | np.ndarray

MAX_PIXELS = 80_000_000
MEGAPIXELS_AT_ONCE = 62  # A gigabyte, at the peak of decoding 16-bit colour. A larger image waits until it is alone.
_megapixels, _next_in_line = threading.Semaphore(MEGAPIXELS_AT_ONCE), threading.Lock()


class Decoded(NamedTuple):
    pixels: np.ndarray  # uint8 [size, size, 3], or [H, W, 3].
    shape: Shape  # Its own, as a viewer shows it.
    caveats: list[str]  # Why the pixels may not be what the model should see.


def read(picture: Picture, size: int, rule: PixelRule) -> Decoded:
    """As a model sees it, or with a `size` of 0 the whole frame. Raises nothing but Unreadable."""
    region = rule.region if size else None
    with _opened(picture, size, region) as stored:
        samples, profile = _upright(stored, region, rule.colour_profiles)
        colour, alpha = split_alpha(samples)
        pixels, caveats = depth.by_rule(colour, rule, in_unit_range=isinstance(picture, np.ndarray))
        if profile:
            image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
            pixels = np.atleast_3d(np.asarray(_in_srgb(image, profile)))
        if alpha is not None:  # It is laid over white.
            ink = (255 - pixels).astype(np.uint16) * depth.opacity(alpha)
            pixels = (255 - (ink + 127) // 255).astype(np.uint8)
        if region:
            pixels = region.blanked(pixels)
        if size:
            pixels = resize(padded(pixels) if rule.pads else pixels, size)
    if size and rule.shape and stored.shape != tuple(rule.shape):
        sizes = f"it is {dimensions(stored.shape)} pixels, and every training image was {dimensions(rule.shape)}"
        caveats.append(ANOTHER_CAMERA + sizes)
    # This one keeps its verdict, since a red stain on a grey part is a defect.
    if size and rule.is_grey is not None and is_grey(pixels) != rule.is_grey:
        caveats.append(f"it is {'in colour' if rule.is_grey else 'grey'}, and no training image was")
    if stored.orientation not in range(9):
        caveats.append(f"its orientation tag, {stored.orientation!r:.20}, is not valid and was ignored")
    pixels = pixels.repeat(3, axis=-1) if pixels.shape[-1] == 1 else np.ascontiguousarray(pixels)
    return Decoded(pixels, stored.shape, caveats)


def decode(picture: Picture, size: int = 0, value_range: ValueRange | None = None) -> np.ndarray:
    """The pixels alone, as the benchmarks read them: without colour profiles."""
    return read(picture, size, PixelRule(value_range)).pixels


def header(picture: Picture) -> Stored:
    with _opened(picture) as stored:
        return stored


def upright_samples(picture: Picture) -> tuple[np.ndarray, bytes | None]:
    """[H, W, C] at their stored depth, with any alpha last, and their colour profile."""
    with _opened(picture) as stored:
        return _upright(stored)


class Survey(NamedTuple):
    rule: PixelRule
    shapes: np.ndarray  # [readable, 2]: of what is inspected in each image.


def survey(pictures: Sequence[Picture], region: Region | None = None) -> Survey:
    """What a model must know of a set before it decodes it. Of 8-bit images only the headers are read."""

    def look(picture: Picture) -> tuple[Shape, depth.Extent | None] | None:
        with contextlib.suppress(Unreadable), _opened(picture, region=region) as stored:
            extent = depth.extent_of(split_alpha(_upright(stored, region)[0])[0]) if stored.is_deep else None
            return region.inside.shape if region else stored.shape, extent
        return None

    found = list(filter(None, map_counting(look, pictures, "Checking sizes and depths")))
    deep = [extent for _, extent in found if extent]
    rule = depth.rule_for(deep)
    if rule.is_stretched and len(deep) < len(found) / 2:  # Else a stray file would make strangers of all the others.
        rule = depth.rule_for([])
    return Survey(rule._replace(region=region), np.reshape([shape for shape, _ in found], (-1, 2)))


def split_alpha(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    return (samples[..., :-1], samples[..., -1:]) if samples.shape[-1] in (2, 4) else (samples, None)


def is_grey(pixels: np.ndarray) -> bool:
    """By its values [H, W, C], however it was stored."""
    return bool((pixels == pixels[..., :1]).all())


def dimensions(shape: Sequence[int]) -> str:
    """A height and a width as people write them: the width first."""
    return f"{shape[1]} x {shape[0]}"


@functools.lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        shared = ImageCms.Flags.NOCACHE  # Several threads use it at once.
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=shared)
    except (OSError, ImageCms.PyCMSError):
        return None  # Viewers too pass over a profile that is broken, or is for other colours.
    # Converting from sRGB itself would only make a tagged file differ from an untagged one, by rounding.
    # Its name would not tell, since phones call theirs "P3 Gamut with sRGB Transfer".
    probe = Image.fromarray(np.random.default_rng(0).integers(32, 256, (16, 16, 3), np.uint8)).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > 2 else None


def _in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """An 8-bit grey, RGB or CMYK image under its embedded colour profile."""
    transform = profile and _to_srgb(profile, image.mode)
    return transform.apply(image) if transform else image


def _upright(stored: Stored, region: Region | None = None, profiles: bool = True) -> tuple[np.ndarray, bytes | None]:
    """As `upright_samples`, cut to the region."""
    samples, profile = stored.samples(), stored.profile if profiles else None
    if isinstance(samples, Image.Image):
        if samples.mode == "CMYK":
            samples, profile = _in_srgb(samples, profile), None
        if samples.mode not in ("L", "LA", "RGB", "RGBA") and samples.mode[0] not in "IF":
            samples = samples.convert("RGBA" if samples.has_transparency_data else "RGB")
        samples.load()  # numpy would swallow some errors from a load that it started.
    array = stored.upright(np.atleast_3d(np.asarray(samples)))
    if region:
        array = region.cropped(array)
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise Unreadable("holds NaN or infinite values")
    return array, profile


@contextlib.contextmanager
def _opened(picture: Picture, size: int = 0, region: Region | None = None) -> Iterator[Stored]:
    """With its header checked, once other threads leave enough memory. Any error within becomes an Unreadable."""
    try:
        with contextlib.ExitStack() as stack:
            stored = _stored(picture, 0 if region else size, stack)
            pixels = stored.size[0] * stored.size[1]
            if not 0 < pixels <= MAX_PIXELS:
                raise Unreadable(f"more than {MAX_PIXELS:,} pixels" if pixels else "has no pixels")
            if region and stored.shape != region.mask.shape:
                own, wanted = dimensions(stored.shape), dimensions(region.mask.shape)
                raise Unreadable(f"is {own} pixels, and the model's region is for frames of {wanted}")
            with _next_in_line:  # Two threads that each held a part of what they need would wait for ever.
                for _ in range(min(round(pixels / 1e6), MEGAPIXELS_AT_ONCE)):
                    stack.enter_context(_megapixels)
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


def _loaded(image: Image.Image) -> Image.Image:
    """From the file that it holds open. Pillow would map an uncompressed one by its name, which may lead elsewhere."""
    if getattr(image, "tile", None) and not getattr(image, "fp", None):
        raise Unreadable("was closed before it was loaded; call its load() first, or give its path")
    name = getattr(image, "filename", "")
    vars(image)["filename"] = ""
    try:
        image.load()
    finally:
        vars(image)["filename"] = name
    return image.convert("RGBA") if image.mode in ("L", "RGB") and image.has_transparency_data else image


def _stored(picture: Picture, size: int, stack: contextlib.ExitStack) -> Stored:
    if isinstance(picture, np.ndarray):
        return Stored((picture.shape[1], picture.shape[0]), picture.dtype != np.uint8, picture.view)
    if isinstance(picture, Image.Image):
        with _next_in_line:  # Another thread may hold the same image.
            return of_pillow(_loaded(picture))
    if isinstance(picture, Path) and not picture.is_file():
        raise Unreadable("not a regular file" if picture.exists() else "no such file")
    if isinstance(picture, Path) and picture.suffix.lower() in RAW_SUFFIXES:
        raise Unreadable(CAMERA_RAW)  # Many begin with a preview, which would pass for the photograph.
    stream = io.BytesIO(picture) if isinstance(picture, bytes) else picture.open("rb")
    return open_image(stack.enter_context(stream), size)
