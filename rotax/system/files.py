"""Local files: telling a path from a URL, locking, and writing so that a reader never sees a part of a file."""

import contextlib
import csv
import io
import itertools
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

from rotax.errors import RunError, UserError
from rotax.system.progress import say, warn

# pathlib makes one slash of the two. A scheme of a single letter is a Windows drive.
_SCHEME = re.compile(r"(\w+::)*[a-zA-Z][\w+.-]+:/")


def is_url(place: str | os.PathLike[str]) -> bool:
    return bool(_SCHEME.match(os.fspath(place).replace(os.sep, "/")))


def as_url(place: str | os.PathLike[str]) -> str:
    """With the slash put back that pathlib took. Whatever follows `file:/` is an absolute path."""
    text = os.fspath(place).replace(os.sep, "/")
    return re.sub(r":/(?!/)", ":///" if text.startswith("file:") else "://", text, count=1)


def local_path(place: str | os.PathLike[str]) -> Path:
    """The path that a user means, with ~ for their home."""
    if is_url(place):
        raise UserError(f"{as_url(place)} is a URL. Only a workdir can be one: give a local path here.")
    return Path(os.path.expanduser(place))  # noqa: PTH111 (pathlib's own raises for a file named ~draft.png)


@contextlib.contextmanager
def _naming(path: Path, scratch: Path) -> Iterator[None]:
    """Makes the system's error name the user's file. For a full disk it names none, or else the scratch file."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename in (None, str(scratch)):
            error.filename = str(path)
        raise


def _partial_name(path: Path) -> Path:
    names = (f"{path.stem}.partial{number or ''}{path.suffix}" for number in itertools.count())
    return next(path.with_name(name) for name in names if not os.path.lexists(path.with_name(name)))


@contextlib.contextmanager
def replacing(path: Path, keep_partial: bool = False) -> Iterator[Path]:
    """Yields a scratch path beside `path`, which takes its place if the block succeeds."""
    if path.exists() and not path.is_file():
        with _naming(path, path):
            yield path  # A device or a pipe, such as /dev/stdout, must be written to and not replaced.
        return
    path = Path(os.path.realpath(local_path(path)))  # A link stays a link, and its target gets the content.
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = _partial_name(path) if keep_partial else path.with_name(f".{uuid.uuid4().hex}.part")
    with _naming(path, scratch):
        scratch.touch(0o600 if path.exists() else 0o666, exist_ok=False)  # A private file is so from its first byte.
        try:
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            if path.exists():
                shutil.copymode(path, scratch)
            scratch.replace(path)
        except BaseException:
            if keep_partial:
                warn(f"{path} is unchanged. The rows so far are in {scratch}")
            else:
                scratch.unlink(missing_ok=True)
            raise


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


# A spreadsheet may split a row on semicolons or tabs, and then pays no heed to the quotes round a cell.
_CELL_START, _FORMULA = r"(?:^|(?<=[;\t\r\n]))", r"""(?=['"]*[=+\-@])"""


def as_text_cell(cell: object) -> object:
    """Puts an apostrophe before any text that a spreadsheet would run as a formula."""
    return re.sub(_CELL_START + _FORMULA, "'", cell) if isinstance(cell, str) else cell


def from_text_cell(cell: str) -> str:
    return re.sub(f"{_CELL_START}'{_FORMULA}", "", cell)


def csv_line(cells: Iterable[object]) -> str:
    line = io.StringIO()
    # The writer quotes only the characters of its line end, and a "\r" in a name must not split the row.
    csv.writer(line, lineterminator="\r\n").writerow(map(as_text_cell, cells))
    return line.getvalue().removesuffix("\r\n") + "\n"


def csv_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "".join(map(csv_line, itertools.chain([header], rows)))


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    write_text(path, csv_text(header, rows))


@contextlib.contextmanager
def growing(path: Path) -> Iterator[TextIO]:
    """A text file that takes the place of `path` once it is whole. If the work stops, it is kept beside it."""
    with (
        replacing(path, keep_partial=True) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream,
    ):
        yield stream


@contextlib.contextmanager
def holding(lock_file: Path, work: str) -> Iterator[None]:
    """Waits for any other holder. The system frees the lock of one that is killed."""
    from filelock import FileLock, Timeout  # It imports asyncio, which would double the time of `rotax --help`.

    lock_file.parent.mkdir(parents=True, exist_ok=True)
    # The marker file of a soft lock outlives a killed task, whose successor would then wait for ever.
    lock = FileLock(lock_file, fallback_to_soft=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        say(f"Waiting for another process, which is working on {work}.")
        lock.acquire()
    except OSError as error:
        raise RunError(
            f"Could not lock {lock_file}: {error.strerror}. Work on a disk that has room and supports locks; "
            "system.mirror keeps a copy of a workdir anywhere else."
        ) from error
    try:
        yield
    finally:
        lock.release()
