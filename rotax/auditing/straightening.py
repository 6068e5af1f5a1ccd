"""Upright copies of the images that an audit's file marks as turned."""

import filecmp
import json
import math
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rotax.auditing.turned_copies import turned_copy
from rotax.errors import RunError, UserError, unknown
from rotax.images.decoding import Unreadable
from rotax.images.folders import relative_names
from rotax.system.files import local_path, replacing, write_json
from rotax.system.progress import Progress, warn
from rotax.system.spreadsheets import read_table

VERDICTS = ("turned", "upright", "unsure", "orientation-free")
ORIGIN_FILE = "origin.json"


class Origin(NamedTuple):
    """Where an audit ran, which its relative paths start from, and the folder that it was given."""

    working_folder: Path
    audited_folder: Path


def write_origin(out: Path, audited_folder: str) -> None:
    """The working folder is relative to the audit's own, so that a project can be moved as a whole."""
    here, out = Path.cwd(), out.resolve()
    working_folder = os.path.relpath(here, out) if here.anchor == out.anchor else str(here)
    origin = {"format": 1, "working_folder": working_folder, "audited_folder": audited_folder}
    write_json(out / ORIGIN_FILE, origin)


def _read_origin(audit: Path) -> Origin | None:
    """None if the audit's file was made by hand or by the first releases, or has been taken from its project."""
    try:
        stored = json.loads((audit.parent / ORIGIN_FILE).read_bytes())
        working_folder = (audit.parent / stored["working_folder"]).resolve()
        audited_folder = working_folder / local_path(stored["audited_folder"])
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return Origin(working_folder, audited_folder) if audited_folder.exists() else None


def _path_in(cell: str) -> Path:
    """It undoes what rotax does to keep a name as text: an apostrophe before a formula, and escaped bytes."""
    name = re.sub(r"^'(?=[=+\-@])", "", cell)
    return local_path(re.sub(r"\\u(dc[89a-f][0-9a-f])", lambda escape: chr(int(escape[1], 16)), name))


def _original(path: Path, audit: Path, origin: Origin | None, where: str) -> Path:
    """The picture that was audited. Without an origin it may be in several places, which must then agree."""
    folders = [origin.working_folder] if origin else [Path(), audit.parent.resolve().parent, audit.parent]
    files = [folder / path for folder in folders if (folder / path).is_file()]
    if not files:
        missing = folders[0] / path
        raise UserError(f"{where}: there is no file {missing}. Run where the audit ran; save as CSV UTF-8.")
    for other in files[1:]:
        if not filecmp.cmp(files[0], other, shallow=False):
            raise UserError(
                f"{where}: both {files[0].absolute()} and {other.absolute()} could be the audited picture. "
                "Run this where the audit ran, or give whole paths."
            )
    return files[0]


def _places(paths: Sequence[Path], origin: Origin | None) -> list[Path]:
    """Each picture's place below the audited folder. Where that is known, deleting other rows changes nothing."""
    places, first_folders = [], {path.parts[0] for path in paths if path.parts}
    for path, below_common_folder in zip(paths, relative_names(paths), strict=True):
        place = below_common_folder
        if origin:
            if origin.audited_folder in (whole := origin.working_folder / path).parents:
                place = whole.relative_to(origin.audited_folder)
        elif not path.is_absolute() and len(first_folders) == 1:
            place = Path(*path.parts[1:] or path.parts)  # The first folder is taken for the audited one.
        places.append(below_common_folder if ".." in place.parts else place)
    return places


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


def _write_copy(original: Path, quarters: int, name: Path) -> None:
    copy, content = turned_copy(original, quarters, name)
    if copy.exists():
        if copy.read_bytes() != content:
            raise Unreadable(f"{copy} is another picture, and rotax never writes over one")
        return
    with replacing(copy) as scratch:
        scratch.touch(0o600)  # The original may be private.
        scratch.write_bytes(content)
    shutil.copymode(original, copy)


def straighten(audit: Path, folder: Path) -> int:
    """Returns how many copies `folder` holds now. Every row is checked before anything is written."""
    rows = [(line, row) for line, row in read_table(audit, ("path", "verdict", "fix_degrees")) if row["path"]]
    paths, origin, jobs = [_path_in(row["path"]) for _, row in rows], _read_origin(audit), []
    for (line, row), path, place in zip(rows, paths, _places(paths, origin), strict=True):
        where, verdict = f"{audit}, line {line}", row["verdict"].lower()
        if verdict and verdict not in VERDICTS:
            raise UserError(f"{where}: {unknown('verdict', row['verdict'], VERDICTS)}")
        if verdict != "turned":
            if re.search("[1-9]", row["fix_degrees"]):
                warn(f"{where} has fix_degrees, but its verdict is not turned, so it is left as it is.")
            continue
        original = _original(path, audit, origin, where)
        if (folder / place).resolve() == original.resolve():
            raise UserError(f"{folder / place} is an original, which rotax never changes. Choose another --out.")
        jobs.append((original, _quarter_turns(row, where), folder / place))

    failures = 0
    with Progress("Straightening", len(jobs)) as progress:
        for original, quarters, name in jobs:
            try:
                _write_copy(original, quarters, name)
            except Unreadable as reason:
                warn(f"Passed over {original}: {reason}.")
                failures += 1
            progress.advance()
    if failures:
        raise RunError(f"{failures} of {len(jobs)} images were not straightened. The others are in {folder}.")
    return len(jobs)
