"""What `--redo` moves aside, and the mark that it leaves for other machines."""

import contextlib
import dataclasses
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


@dataclasses.dataclass
class SetAside:
    """Where work goes that is to be done again. It is laid out as a workdir, so `rotax table` can read it."""

    destination: Path
    _visited: set[Path] = dataclasses.field(default_factory=set)

    def clear(self, folder: Path) -> None:
        """Empties a locked folder, but only once: runs may share the stage that replaces it."""
        if folder not in self._visited:
            self._visited.add(folder)
            with no_other_copying(folder.parents[1]):
                move_aside(folder, self.destination)
