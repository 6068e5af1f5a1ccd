"""What `--redo` moves aside, and the mark that it leaves for other machines. `set_aside/<time>` is a workdir too."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

from rotax.system.files import holding

MARK = "redone-"  # An empty file's name, followed by the time of the redo.


def no_other_copying(workdir: Path) -> contextlib.AbstractContextManager[None]:
    """A mirror that saw a folder half emptied would take the old work for the new."""
    return holding(workdir / ".mirror.lock", f"the copy of {workdir}")


def redone_at(names: Iterable[str]) -> str:
    """From the names of a run's or a stage's files; empty if it was never redone."""
    return max((name.removeprefix(MARK) for name in names if name.startswith(MARK)), default="")


def move_aside(folder: Path, destination: Path) -> None:
    """Empties a run's or a stage's folder into `destination`, which is `set_aside/<time>`, and marks it."""
    kept = destination / folder.parent.name / folder.name
    for path in list(folder.glob("[!.]*")):
        kept.mkdir(parents=True, exist_ok=True)
        path.rename(kept / path.name)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{MARK}{destination.name}").touch()


def set_aside(folder: Path, destination: Path) -> None:
    """Moves a locked folder's work aside, but only once in a redo: runs may share the stage that replaces it."""
    if not (folder / f"{MARK}{destination.name}").exists():
        with no_other_copying(folder.parents[1]):
            move_aside(folder, destination)
