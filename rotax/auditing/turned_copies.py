"""A turned copy of an image file, with its depth and its metadata."""

import contextlib
import io
import re
from pathlib import Path
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
import tifffile
from PIL import ExifTags, Image, PngImagePlugin

from rotax.images.decoding import upright_samples

JPEG_SUFFIXES, TIFF_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif"), (".tif", ".tiff")
JPEG_QUALITY = 95
TAG = ExifTags.Base
# A TIFF's other tags describe how the original's pixels are laid out.
TIFF_TEXT_TAGS = (TAG.Make, TAG.Model, TAG.DateTime, TAG.Artist, TAG.Copyright)
_XMP_ORIENTATION = re.compile(rb"""(tiff:Orientation(?:\s*=\s*["']|>))\d""")


class Metadata(NamedTuple):
    """Without any orientation, which the copy's pixels have had applied."""

    profile: bytes | None
    exif: Image.Exif
    xmp: bytes
    dpi: tuple[float, float] | None
    texts: dict[str, str]  # A PNG's.


def _metadata(original: Path, profile: bytes | None, quarters: int) -> Metadata:
    info: dict[Any, Any] = {}
    texts: dict[str, str] = {}
    exif = Image.Exif()
    # Pillow raises many kinds on broken metadata, which is no reason to lose the picture.
    with contextlib.suppress(Exception), Image.open(original) as image:
        info, texts = image.info, getattr(image, "text", {})
        found = image.getexif()
        if found.pop(TAG.Orientation, 1) in range(5, 9):
            quarters += 1
        if image.format == "TIFF":
            exif.update({tag: found[tag] for tag in TIFF_TEXT_TAGS if tag in found})
            info = {"xmp": found.get(TAG.XMLPacket), "dpi": info.get("dpi") if TAG.XResolution in found else None}
        else:
            exif.load(found.tobytes())
    xmp = info.get("xmp") or b""
    across, down = map(float, info.get("dpi") or (0, 0))
    dpi = (down, across) if quarters % 2 else (across, down)
    return Metadata(
        profile=profile,
        exif=exif,
        xmp=_XMP_ORIENTATION.sub(rb"\g<1>1", xmp.encode() if isinstance(xmp, str) else bytes(xmp)),
        dpi=dpi if across > 0 and down > 0 else None,
        texts={key: text for key, text in texts.items() if not key.startswith(("XML:", "Raw profile type"))},
    )


def _as_tiff(samples: np.ndarray, kept: Metadata) -> bytes:
    channels = np.atleast_3d(samples).shape[2]
    tags: list[Any] = [(tag, "s", 0, str(kept.exif[tag]).encode()) for tag in TIFF_TEXT_TAGS if tag in kept.exif]
    if kept.xmp:
        tags.append((TAG.XMLPacket, "B", len(kept.xmp), kept.xmp))
    tifffile.imwrite(
        content := io.BytesIO(),
        samples,
        photometric="rgb" if channels > 2 else "minisblack",
        extrasamples=["unassalpha"] if channels in (2, 4) else [],
        compression="zlib",
        iccprofile=kept.profile,
        resolution=kept.dpi,
        extratags=tags,
    )
    return content.getvalue()


def _as_jpeg(samples: np.ndarray, kept: Metadata) -> bytes:
    facts = {"icc_profile": kept.profile, "exif": kept.exif, "xmp": kept.xmp, "dpi": kept.dpi or (0, 0)}
    Image.fromarray(samples).save(content := io.BytesIO(), "JPEG", quality=JPEG_QUALITY, subsampling=0, **facts)
    return content.getvalue()


def _as_png(samples: np.ndarray, kept: Metadata) -> bytes:
    """Pillow cannot write 16-bit colour, nor imagecodecs any metadata. So the one's chunks join the other's."""
    notes = PngImagePlugin.PngInfo()
    for key, text in kept.texts.items():
        notes.add_text(key, text)
    if kept.xmp:
        notes.add_itxt("XML:com.adobe.xmp", kept.xmp)
    facts = {"icc_profile": kept.profile, "exif": kept.exif or None, "dpi": kept.dpi, "pnginfo": notes}
    Image.new("L", (1, 1)).save(content := io.BytesIO(), "PNG", **facts)
    header_length, described, pixels = 33, content.getvalue(), bytes(imagecodecs.png_encode(samples))
    chunks = described[header_length : described.rindex(b"IDAT") - 4]
    return pixels[:header_length] + chunks + pixels[header_length:]


def turned_copy(original: Path, quarters: int, name: Path) -> tuple[Path, bytes]:
    """Its name and content. JPEG stays JPEG, and TIFF stays TIFF. Anything else becomes a lossless PNG."""
    samples, profile = upright_samples(original)
    suffix, channels, kept = name.suffix.lower(), samples.shape[2], _metadata(original, profile, quarters)
    samples = np.rot90(samples[..., 0] if channels == 1 else samples, quarters)
    samples = np.ascontiguousarray(samples, samples.dtype.newbyteorder("="))
    if suffix in TIFF_SUFFIXES:
        return name, _as_tiff(samples, kept)
    if samples.dtype not in (np.uint8, np.uint16):
        return Path(f"{name}.tif"), _as_tiff(samples, kept)
    if suffix in JPEG_SUFFIXES and samples.dtype == np.uint8 and channels in (1, 3):
        return name, _as_jpeg(samples, kept)
    return name if suffix == ".png" else Path(f"{name}.png"), _as_png(samples, kept)
