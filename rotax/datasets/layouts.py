"""Finding and decoding a publisher's files, and saying where to get them when they are not right."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rotax.datasets.downloads import Download, fetch
from rotax.datasets.splits import Split
from rotax.errors import UserError
from rotax.images.decoding import Unreadable, decode
from rotax.images.folders import listing
from rotax.system.parallel import map_counting
from rotax.system.progress import say


class Layout(NamedTuple):
    places: tuple[str, ...]  # The folders and archives that may hold a set, in order of preference.
    marks: tuple[str, ...]  # Patterns, of which such a folder matches at least one.
    source: Download | str  # An address, if users must get the set themselves.

    def find(self, directory: Path) -> Path:
        """The first of the places in `directory`, and then `directory` itself, that holds the set."""
        places = [*(directory / name for name in self.places), directory]
        for place in places:
            if place.is_file() or any(file for mark in self.marks for file in place.glob(mark)):
                return place
        for place in places:
            if place.name in self.places and os.path.lexists(place):  # A download would hide that it is not used.
                raise UserError(f"{place} holds no {' or '.join(self.marks)}. Complete it, or move it away.")
        if isinstance(self.source, Download):
            return fetch(self.source, directory)
        expected = f"{self.places[0]}/{self.marks[0]}"
        raise UserError(f"There is no {expected} in {directory}. Unpack {self.source} there, or set data.dir.")


@contextlib.contextmanager
def reading(file: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The libraries raise nearly anything on a damaged file.
        raise UserError(f"{file} is missing, truncated or damaged ({error}). Get it anew.") from error


def read_split(
    name: str,
    labelled: Sequence[tuple[Any, int]],
    size: int,
    read: Callable[[Any, int], np.ndarray] = decode,
    skip_unreadable: bool = False,
) -> Split:
    """Stacks `read(file, size)` for each file and its label. A skipped one is reported, and leaves a gap in the ids."""

    def attempt(file: object) -> np.ndarray | str:
        try:
            return read(file, size)
        except Unreadable as reason:
            return f"{file} ({reason})"

    images, ids, skipped = np.empty((len(labelled), size, size, 3), np.uint8), list[int](), []
    for position, outcome in enumerate(map_counting(attempt, [file for file, _ in labelled], f"Reading {name}")):
        if not isinstance(outcome, str):
            images[len(ids)] = outcome
            ids.append(position)
        elif skip_unreadable:
            skipped.append(outcome)
        else:
            raise UserError(f"Cannot read {outcome}. Get it anew.")
    if skipped:
        say(listing(f"Skipped {len(skipped)} of the {len(labelled)} files of {name}:", skipped))
    if not ids:
        raise UserError(f"There are no readable images in {name}.")
    return Split(images[: len(ids)], np.array([labelled[position][1] for position in ids]), np.array(ids))
