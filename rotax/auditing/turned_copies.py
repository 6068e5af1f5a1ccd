"""A turned copy of an image file, with its depth and its metadata."""

import contextlib
import io
import re
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from PIL import ExifTags, Image, PngImagePlugin

from rotax.images.decoding import upright_samples

JPEG_SUFFIXES, TIFF_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif"), (".tif", ".tiff")
TAG = ExifTags.Base
# A TIFF's other tags describe how the original's pixels are laid out.
TIFF_TEXT_TAGS = (TAG.Make, TAG.Model, TAG.DateTime, TAG.Artist, TAG.Copyright)
_XMP_ORIENTATION = re.compile(rb"""(tiff:Orientation(?:\s*=\s*["']|>))\d""")


def _metadata(original: Path, quarters: int) -> dict[str, Any]:
    """As Pillow's `save` takes it. It has no orientation, which the copy's pixels have had applied."""
    info: dict[Any, Any] = {}
    exif, notes = Image.Exif(), PngImagePlugin.PngInfo()
    # Pillow raises many kinds on broken metadata, which is no reason to lose the picture.
    with contextlib.suppress(Exception), Image.open(original) as image:
        for key, text in getattr(image, "text", {}).items():
            if not key.startswith(("XML:", "Raw profile type")):
                notes.add_text(key, text)
        info, found = image.info, image.getexif()
        if found.pop(TAG.Orientation, 1) in range(5, 9):
            quarters += 1
        if image.format == "TIFF":
            exif.update({tag: found[tag] for tag in TIFF_TEXT_TAGS if tag in found})
            info = {"xmp": found.get(TAG.XMLPacket), "dpi": info.get("dpi") if TAG.XResolution in found else None}
        else:
            exif.load(found.tobytes())
    if xmp := info.get("xmp") or b"":
        xmp = _XMP_ORIENTATION.sub(rb"\g<1>1", xmp.encode() if isinstance(xmp, str) else bytes(xmp))
        notes.add_itxt("XML:com.adobe.xmp", xmp)
    kept: dict[str, Any] = {"exif": exif or b"", "xmp": xmp, "pnginfo": notes}
    across, down = map(float, info.get("dpi") or (0, 0))
    if across > 0 and down > 0:
        kept["dpi"] = (down, across) if quarters % 2 else (across, down)
    return kept


def _as_tiff(samples: np.ndarray, kept: dict[str, Any]) -> bytes:
    channels, exif, xmp = np.atleast_3d(samples).shape[2], dict(kept["exif"]), kept["xmp"]
    tags: list[Any] = [(tag, "s", 0, str(exif[tag]).encode()) for tag in TIFF_TEXT_TAGS if tag in exif]
    if xmp:
        tags.append((TAG.XMLPacket, "B", len(xmp), xmp))
    tifffile.imwrite(
        content := io.BytesIO(),
        samples,
        photometric="rgb" if channels > 2 else "minisblack",
        extrasamples=["unassalpha"] if channels in (2, 4) else [],
        compression="zlib",
        iccprofile=kept["icc_profile"],
        resolution=kept.get("dpi"),
        extratags=tags,
    )
    return content.getvalue()


def _as_png(samples: np.ndarray, kept: dict[str, Any]) -> bytes:
    """Pillow cannot write 16-bit colour, nor imagecodecs any metadata. So the one's chunks join the other's."""
    Image.new("L", (1, 1)).save(content := io.BytesIO(), "PNG", **kept)
    header_length, described, pixels = 33, content.getvalue(), bytes(imagecodecs.png_encode(samples))
    chunks = described[header_length : described.rindex(b"IDAT") - 4]
    return pixels[:header_length] + chunks + pixels[header_length:]


def turned_copy(original: Path, quarters: int, name: Path) -> tuple[Path, bytes]:
    """Its name and content. JPEG stays JPEG, and TIFF stays TIFF. Anything else becomes a lossless PNG."""
    samples, profile = upright_samples(original)
    suffix, channels = name.suffix.lower(), samples.shape[2]
    kept = _metadata(original, quarters) | {"icc_profile": profile}
    samples = np.rot90(samples[..., 0] if channels == 1 else samples, quarters)
    samples = np.ascontiguousarray(samples, samples.dtype.newbyteorder("="))
    if suffix in TIFF_SUFFIXES or samples.dtype not in (np.uint8, np.uint16):
        return name if suffix in TIFF_SUFFIXES else Path(f"{name}.tif"), _as_tiff(samples, kept)
    if suffix in JPEG_SUFFIXES and samples.dtype == np.uint8 and channels in (1, 3):
        Image.fromarray(samples).save(content := io.BytesIO(), "JPEG", quality=95, subsampling=0, **kept)
        return name, content.getvalue()
    return name if suffix == ".png" else Path(f"{name}.png"), _as_png(samples, kept)
