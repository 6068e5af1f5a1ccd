"""Embedded colour profiles, which a viewer applies."""

import functools
import io

import numpy as np
from PIL import Image, ImageCms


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
    except (OSError, ImageCms.PyCMSError):  # Viewers too pass over a profile that is broken, or is for other colours.
        return None
    # Converting from sRGB itself would only make a tagged file differ from an untagged one.
    return transform if _changes_colours(transform, mode) else None


def in_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    """Of an 8-bit grey, RGB or CMYK image."""
    transform = _to_srgb(profile, image.mode)
    return transform.apply(image) if transform else image
