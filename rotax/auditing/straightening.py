"""Upright copies of the images that an audit's file marks as turned."""

import io
import math
import re
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from PIL import ExifTags, Image

from rotax.errors import RunError, UserError, unknown
from rotax.images.decoding import Unreadable, upright_samples
from rotax.images.folders import relative_names
from rotax.system.files import local_path, write_bytes
from rotax.system.progress import Progress, warn
from rotax.system.spreadsheets import read_table

VERDICTS = ("turned", "upright", "unsure", "orientation-free")
JPEG_SUFFIXES, TIFF_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif"), (".tif", ".tiff")
JPEG_QUALITY = 95


def _file_named(cell: str, audit: Path) -> Path:
    """It undoes what rotax does to keep a name as text. A relative one is from where the audit was made."""
    name = re.sub(r"\\u(dc[89a-f][0-9a-f])", lambda found: chr(int(found[1], 16)), re.sub(r"^'(?=[=+\-@])", "", cell))
    places = [folder / local_path(name) for folder in (Path(), audit.parent.absolute().parent, audit.parent)]
    return next((place for place in places if place.is_file()), places[0])


def _quarter_turns(row: dict[str, str], where: str) -> int:
    """A row that the user marked without giving an angle takes its likeliest."""
    for cell in (row["fix_degrees"], row.get("likeliest_degrees", "")):
        try:
            degrees = float(cell.replace(",", ".").rstrip("°") or 0)
        except ValueError:
            degrees = math.nan
        if degrees % 90 != 0:
            raise UserError(f"{where}: cannot turn by {cell!r}. Give 90, 180 or 270 degrees, counter-clockwise.")
        if degrees % 360:
            if cell != row["fix_degrees"]:
                warn(f"{where} is marked turned with no fix_degrees, so it takes its likeliest_degrees, {cell}.")
            return int(degrees % 360) // 90
    raise UserError(f"{where} is marked turned, but not by how much. Set fix_degrees to 90, 180 or 270.")


def _upright_exif(jpeg: Path) -> bytes:
    """Its date, place and camera, without the orientation, which the copy's pixels have had applied."""
    try:
        with Image.open(jpeg) as image:
            exif = image.getexif()
            exif.pop(ExifTags.Base.Orientation, None)
            return exif.tobytes()
    except Exception:  # Pillow raises many kinds on broken EXIF, which is no reason to lose the picture.
        return b""


def _turned_copy(original: Path, quarters: int, name: Path) -> tuple[Path, bytes]:
    """JPEG stays JPEG, and TIFF stays TIFF. Anything else becomes PNG, which loses nothing."""
    samples, profile = upright_samples(original)
    samples, content = np.ascontiguousarray(np.rot90(samples, quarters)), io.BytesIO()
    samples = samples[..., 0] if samples.shape[2:] == (1,) else samples
    samples = samples.astype(samples.dtype.newbyteorder("="), copy=False)
    suffix, channels = name.suffix.lower(), np.atleast_3d(samples).shape[2]
    if suffix in TIFF_SUFFIXES or samples.dtype not in (np.uint8, np.uint16):
        colours = {"photometric": "rgb" if channels > 2 else "minisblack", "extrasamples": [2] * (channels % 2 == 0)}
        tifffile.imwrite(content, samples, iccprofile=profile, compression="zlib", **colours)  # type: ignore[arg-type]
        return name if suffix in TIFF_SUFFIXES else Path(f"{name}.tif"), content.getvalue()
    if suffix in JPEG_SUFFIXES and samples.dtype == np.uint8 and channels in (1, 3):
        kept = {"icc_profile": profile, "exif": _upright_exif(original)}
        Image.fromarray(samples).save(content, "JPEG", quality=JPEG_QUALITY, subsampling=0, **kept)
        return name, content.getvalue()
    if samples.dtype == np.uint8:
        Image.fromarray(samples).save(content, "PNG", icc_profile=profile)
    else:
        content.write(imagecodecs.png_encode(samples))
    return name if suffix == ".png" else Path(f"{name}.png"), content.getvalue()


def straighten(audit: Path, folder: Path) -> int:
    """Returns how many copies `folder` holds now. They keep their places below the audited images' common folder."""
    rows = [(line, row) for line, row in read_table(audit, ("path", "verdict", "fix_degrees")) if row["path"]]
    files = [_file_named(row["path"], audit) for _, row in rows]
    originals, jobs = {file.resolve() for file in files}, []
    for (line, row), file, name in zip(rows, files, relative_names(files), strict=True):
        where, verdict = f"{audit}, line {line}", row["verdict"].lower()
        if verdict and verdict not in VERDICTS:
            raise UserError(f"{where}: {unknown('verdict', row['verdict'], VERDICTS)}")
        if verdict != "turned":
            if re.search("[1-9]", row["fix_degrees"]):
                warn(f"{where} has fix_degrees, but its verdict is not turned, so it is left as it is.")
            continue
        if not file.is_file():
            raise UserError(f"{where}: there is no file {file}. Run this where the audit ran, and save as CSV UTF-8.")
        if (folder / name).resolve() in originals:
            raise UserError(f"{folder / name} is an original, and rotax never changes one. Choose another --out.")
        jobs.append((file, _quarter_turns(row, where), folder / name))

    failures = 0
    with Progress("Straightening", len(jobs)) as progress:
        for file, quarters, name in jobs:
            try:
                copy, content = _turned_copy(file, quarters, name)
                if copy.exists() and copy.read_bytes() != content:
                    raise Unreadable(f"{copy} is another picture, and rotax never writes over one")
                write_bytes(copy, content)
            except Unreadable as reason:
                warn(f"Passed over {file}: {reason}.")
                failures += 1
            progress.advance()
    if failures:
        raise RunError(f"{failures} of {len(jobs)} images were not straightened. The others are in {folder}.")
    return len(jobs)
