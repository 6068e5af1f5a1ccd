"""Upright copies of the images that an audit's file marks as turned."""

import json
import os
import re
import shutil
from pathlib import Path

from rotax.auditing.turned_copies import turned_copy
from rotax.errors import RunError, UserError, unknown
from rotax.images.decoding import Unreadable
from rotax.images.folders import listing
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
        if stored["format"] == 1:
            working_folder = (audit.parent / stored["working_folder"]).resolve()
            return working_folder, working_folder / local_path(stored["audited_folder"])
    except (OSError, ValueError, KeyError, TypeError):
        remedy = f"Put {audit.name} in the folder that rotax audit wrote, or run the audit again"
        raise UserError(f"Cannot read {file}, which says where the pictures are. {remedy}.") from None
    raise UserError(f"{file} is from a newer rotax. Upgrade rotax.")


def _quarter_turns(row: dict[str, str]) -> int:
    """A row that the user marked without giving an angle takes its likeliest."""
    for cell in (row["fix_degrees"], row.get("likeliest_degrees", "")):
        if not (match := re.fullmatch(r"([-+]?\d+)([.,]0*)?°?", cell or "0")) or int(match[1]) % 90:
            raise UserError(f"cannot turn by {cell!r}. Give 90, 180 or 270 degrees, counter-clockwise.")
        if quarters := int(match[1]) % 360 // 90:
            return quarters
    raise UserError("it is marked turned, but not by how much. Set fix_degrees to 90, 180 or 270.")


def _original_and_copy(cell: str, working_folder: Path, audited_folder: Path, out: Path) -> tuple[Path, Path]:
    """The picture that a row names, and the same place below `out` as it has below the audited folder."""
    # The bytes of a name that is not UTF-8 were written as escapes.
    name = re.sub(r"\\u(dc[89a-f][0-9a-f])", lambda escape: chr(int(escape[1], 16)), from_text_cell(cell))
    file = working_folder / local_path(name)
    if not file.is_file():
        raise UserError(f"there is no file {file}. Keep the audit where it was, and save as CSV UTF-8.")
    place = Path(os.path.relpath(file, audited_folder))
    if ".." in place.parts:
        raise UserError(f"{file} is not in the audited folder, {audited_folder}. Delete the row.")
    if (out / place).resolve() == file.resolve():
        raise UserError(f"{file} is an original, which rotax never changes. Choose another --out.")
    return file, out / place


def _write_copy(original: Path, name: Path, quarters: int) -> None:
    copy, content = turned_copy(original, quarters, name)
    if not copy.exists():
        with replacing(copy) as scratch:
            scratch.touch(0o600)  # The original may be private.
            scratch.write_bytes(content)
        shutil.copymode(original, copy)
    elif copy.read_bytes() != content:
        raise Unreadable(f"{copy} is another picture, and rotax never writes over one")


def straighten(audit: Path, out: Path) -> int:
    """Returns how many copies `out` holds now. Every row is checked before anything is written."""
    rows = [(line, row) for line, row in read_table(audit, ("path", "verdict", "fix_degrees")) if row["path"]]
    origin, jobs, failures = _read_origin(audit), [], []
    for line, row in rows:
        try:
            if (verdict := row["verdict"].lower()) == "turned":
                jobs.append((*_original_and_copy(row["path"], *origin, out), _quarter_turns(row)))
            elif verdict not in ("", *VERDICTS):
                raise unknown("verdict", row["verdict"], VERDICTS)
            elif re.search("[1-9]", row["fix_degrees"]):
                warn(f"{audit}, line {line} has fix_degrees, but its verdict is not turned, so it is left as it is.")
        except UserError as error:
            raise UserError(f"{audit}, line {line}: {error}") from None
    for original, name, quarters in Progress("Straightening", len(jobs), of=jobs):
        try:
            _write_copy(original, name, quarters)
        except Unreadable as reason:
            failures.append(f"{original}: {reason}")
    if failures:
        raise RunError(listing(f"{len(jobs) - len(failures)} copies are in {out}, but not those of:", failures))
    return len(jobs)
