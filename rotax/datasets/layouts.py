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


class Listed(NamedTuple):
    """An image file, before it is read."""

    file: Any
    label: int
    class_name: str
    path: str = ""  # By which the user knows a file of their own.


def read_split(
    name: str, listed: Sequence[Listed], size: int, read: Callable[..., np.ndarray] = decode, skips: bool = False
) -> Split:
    """Stacks `read(file, size)` for each. If it `skips` an unreadable one, it says so, and leaves a gap in the ids."""

    def attempt(image: Listed) -> np.ndarray | str:
        try:
            return read(image.file, size)
        except Unreadable as reason:
            if not skips:
                raise UserError(f"Cannot read {image.file} ({reason}). Get it anew.") from reason
            return f"{image.file} ({reason})"

    images, ids, skipped = np.empty((len(listed), size, size, 3), np.uint8), list[int](), []
    for position, outcome in enumerate(map_counting(attempt, listed, f"Reading {name}")):
        if isinstance(outcome, str):
            skipped.append(outcome)
        else:
            images[len(ids)] = outcome
            ids.append(position)
    if skipped:
        say(listing(f"Skipped {len(skipped)} of the {len(listed)} files of {name}:", skipped))
    if not ids:
        raise UserError(f"There are no readable images in {name}.")
    _, *columns = zip(*(listed[position] for position in ids), strict=True)
    labels, classes, paths = map(np.array, columns)
    is_normal, outlier_sets = np.ones(len(ids), bool), np.full(len(ids), "")
    return Split(images[: len(ids)], labels, classes, np.array(ids), is_normal, paths, outlier_sets)
