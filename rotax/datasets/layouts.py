"""Finding and decoding a publisher's files, and saying what was expected when they are not right."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rotax.datasets.splits import Split
from rotax.errors import UserError
from rotax.images.decoding import Unreadable, decode
from rotax.system.parallel import map_ahead
from rotax.system.progress import Progress, say

SKIPS_TO_NAME = 10


@dataclass(frozen=True)
class Layout:
    title: str
    expected: str = ""
    source: str = ""

    def error(self, problem: str) -> UserError:
        expected = f" Expected under data.dir: {self.expected}." if self.expected else ""
        where = f" Get it from {self.source}" if self.source else ""
        return UserError(f"{self.title}: {problem}.{expected}{where}")


def find_root(directory: Path, names: tuple[str, ...], holds_data: Callable[[Path], bool]) -> Path | None:
    """The first of `directory/name`, and then `directory` itself, that holds the data."""
    return next(filter(holds_data, (*(directory / name for name in names), directory)), None)


def read_split(
    layout: Layout,
    part: str,
    files: Sequence[object],
    labels: Sequence[int],
    size: int,
    *,
    read: Callable[..., np.ndarray] = decode,
    skip_unreadable: bool = False,
) -> Split:
    """Stacks `read(file, size)`. A skipped file is reported, and leaves a gap in the ids."""

    def attempt(file: object) -> np.ndarray | str:
        try:
            return read(file, size)
        except Unreadable as reason:
            return f"{file} ({reason})"

    images = np.empty((len(files), size, size, 3), np.uint8)
    ids: list[int] = []
    skipped = []
    with Progress(f"Reading {layout.title} {part}", len(files)) as progress:
        for position, outcome in enumerate(map_ahead(attempt, files)):
            if not isinstance(outcome, str):
                images[len(ids)] = outcome
                ids.append(position)
            elif skip_unreadable:
                skipped.append(outcome)
            else:
                raise layout.error(f"cannot read {outcome}")
            progress.advance()
    if skipped:
        named = "; ".join(skipped[:SKIPS_TO_NAME]) + ("; ..." if len(skipped) > SKIPS_TO_NAME else "")
        say(f"{layout.title}: skipped {len(skipped)} of {len(files)} {part} files: {named}")
    if not ids:
        raise layout.error(f"there are no readable {part} images")
    return Split(images[: len(ids)], np.asarray(labels, np.int64)[ids], np.array(ids))
