"""Decoding a benchmark's files into one preallocated uint8 array."""

from collections.abc import Callable, Sequence

import numpy as np

from rotax.datasets.layouts import Layout
from rotax.datasets.splits import Split
from rotax.images.decoding import Unreadable, decode
from rotax.system.parallel import map_ahead
from rotax.system.progress import Progress, say

SKIPS_TO_NAME = 10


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
    """Stacks `read(file, size)`. A skipped file is reported and leaves a gap in the ids; otherwise it is an error."""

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
