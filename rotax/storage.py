"""Writing files so that a reader sees the old content or the new, never a part."""

import contextlib
import csv
import json
import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rotax.errors import UserError
from rotax.locations import local_path


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path beside `path`, which takes its place if the block succeeds."""
    if path.exists() and not path.is_file():
        yield path  # A device or a pipe, such as /dev/stdout, must be written to and not replaced.
        return
    path = Path(os.path.realpath(path))  # A link stays a link, and its target gets the content.
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def check_writable(path: Path, *, folder: bool = False) -> None:
    """Refuses, before any long work, an output file or folder that could not be written afterwards."""
    path = local_path(path)
    if path.exists() and path.is_dir() != folder:
        found, wanted = ("file", "folder") if folder else ("folder", "file")
        raise UserError(f"{path} is a {found}. Give the name of a {wanted} to write.")
    existing = next(place for place in (path, *path.absolute().parents) if place.exists())
    if existing == path and path.is_file():
        existing = Path(os.path.realpath(path)).parent
    if (existing != path and not existing.is_dir()) or not os.access(existing, os.W_OK):
        raise UserError(f"Cannot write {path}: {existing} is not writable as a folder. Choose another place.")


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode("utf-8", "backslashreplace"))


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, allow_nan=False) + "\n")


def as_text_cell(cell: object) -> object:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def write_rows(stream: Any, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(as_text_cell, header))
    writer.writerows(map(as_text_cell, row) for row in rows)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        write_rows(file, header, rows)
