"""Embedded colour profiles, which a viewer applies."""

import functools
import io

from PIL import Image, ImageCms


@functools.lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        name = ImageCms.getProfileDescription(source).lower()
        if "srgb" in name and "linear" not in name:
            return None  # Converting would only add rounding, and make a tagged file differ from an untagged one.
        shared = ImageCms.Flags.NOCACHE  # Several threads use it at once.
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=shared)
    except (OSError, ImageCms.PyCMSError):  # Viewers too pass over a profile that is broken, or is for other colours.
        return None


def in_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    """Of an 8-bit grey, RGB or CMYK image."""
    transform = _to_srgb(profile, image.mode)
    return transform.apply(image) if transform else image
