"""Upright copies of the images that an audit's file marks as turned."""

import json
import math
import os
import re
import shutil
from pathlib import Path

from rotax.auditing.turned_copies import turned_copy
from rotax.errors import RunError, UserError, unknown
from rotax.images.decoding import Unreadable
from rotax.system.files import from_text_cell, local_path, replacing, write_json
from rotax.system.progress import Progress, warn
from rotax.system.spreadsheets import read_table

VERDICTS = ("turned", "upright", "unsure", "orientation-free")
ORIGIN_FILE = "origin.json"


def write_origin(out: Path, audited_folder: str) -> None:
    """Format 1. The working folder is relative to the audit's own, so that a project can be moved as a whole."""
    here, out = Path.cwd(), out.resolve()
    working_folder = os.path.relpath(here, out) if here.anchor == out.anchor else str(here)
    origin = {"format": 1, "working_folder": working_folder, "audited_folder": audited_folder}
    write_json(out / ORIGIN_FILE, origin)


def _read_origin(audit: Path) -> tuple[Path, Path]:
    """Where the audit ran, which its relative paths start from, and the folder that it was given."""
    file = audit.parent / ORIGIN_FILE
    try:
        stored = json.loads(file.read_bytes())
        working_folder = (audit.parent / stored["working_folder"]).resolve()
        return working_folder, working_folder / local_path(stored["audited_folder"])
    except (OSError, ValueError, KeyError, TypeError):
        raise UserError(
            f"Cannot read {file}, which says where the pictures are. Put {audit.name} in the folder that "
            "rotax audit wrote, or run the audit again."
        ) from None


def _original(cell: str, working_folder: Path, audited_folder: Path, where: str) -> tuple[Path, Path]:
    """The picture that a row names, and its place below the audited folder."""
    # The bytes of a name that is not UTF-8 were written as escapes.
    name = re.sub(r"\\u(dc[89a-f][0-9a-f])", lambda escape: chr(int(escape[1], 16)), from_text_cell(cell))
    file = working_folder / local_path(name)
    if not file.is_file():
        raise UserError(f"{where}: there is no file {file}. Keep the audit where it was, and save as CSV UTF-8.")
    place = Path(os.path.relpath(file, audited_folder))
    if ".." in place.parts:
        raise UserError(f"{where}: {file} is not in the audited folder, {audited_folder}. Delete the row.")
    return file, place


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
    origin, jobs = _read_origin(audit), []
    for line, row in rows:
        where, verdict = f"{audit}, line {line}", row["verdict"].lower()
        if verdict and verdict not in VERDICTS:
            raise UserError(f"{where}: {unknown('verdict', row['verdict'], VERDICTS)}")
        if verdict != "turned":
            if re.search("[1-9]", row["fix_degrees"]):
                warn(f"{where} has fix_degrees, but its verdict is not turned, so it is left as it is.")
            continue
        original, place = _original(row["path"], *origin, where)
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
