"""Decoding a source of images block by block, keeping track of the files that cannot be read."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from rotax.data.decoding import Unreadable
from rotax.data.sources import ImageSource
from rotax.errors import UserError
from rotax.parallel import LOOK_AHEAD
from rotax.process import release_freed_memory
from rotax.progress import Progress, say
from rotax.scoring.blocks import block_length

LISTED = 10


class Rows(NamedTuple):
    """A result for each readable image of a source."""

    values: np.ndarray  # [readable, ...]
    status: list[str]  # [N]: "ok", or why the image could not be read.

    @property
    def readable(self) -> np.ndarray:
        return np.flatnonzero([status == "ok" for status in self.status])

    def spread(self, values: np.ndarray | None = None) -> np.ndarray:
        """[N, ...]: one row for every image, NaN for the unreadable."""
        values = self.values if values is None else values
        full = np.full((len(self.status), *values.shape[1:]), np.nan)
        full[self.readable] = values
        return full

    def failures(self, source: ImageSource) -> list[tuple[str, str]]:
        return [(name, status) for name, status in zip(source.names, self.status, strict=True) if status != "ok"]


def map_images(
    function: Callable[[np.ndarray], np.ndarray],
    source: ImageSource,
    side: int,
    value_range: tuple[float, float] | None,
    description: str = "",
) -> Rows:
    """`function` of each block of uint8 images [n, side, side, 3]. Only its results are kept."""
    status: list[str] = []

    def blocks() -> Iterator[np.ndarray]:
        block = []
        for image in source.stream(side, value_range, ahead=max(block_length(side), LOOK_AHEAD)):
            status.append(str(image) if isinstance(image, Unreadable) else "ok")
            if not isinstance(image, Unreadable):
                block.append(image)
            if block and (len(block) == block_length(side) or len(status) == len(source)):
                yield np.stack(block)
                block = []

    values, filled = np.empty(0), 0
    with Progress(description, len(source)) as progress:
        for block in blocks():
            result = function(block)
            if not filled:
                values = np.empty((len(source), *result.shape[1:]), result.dtype)
            values[filled : filled + len(block)] = result
            filled += len(block)
            progress.advance(len(block))
            release_freed_memory()
    return Rows(values[:filled], status)


def say_list(heading: str, lines: list[str]) -> None:
    if lines:
        rest = [f"and {len(lines) - LISTED} more"] if len(lines) > LISTED else []
        say("\n  ".join([heading, *lines[:LISTED], *rest]))


def say_failures(source: ImageSource, rows: Rows) -> None:
    failures = rows.failures(source)
    say_list(f"Skipped {len(failures)} unreadable of {len(source)}:", [f"{name}: {why}" for name, why in failures])


def check_count(count: int, needed: int, job: str) -> None:
    if count < needed:
        raise UserError(f"{job} needs at least {needed} readable images, and has {count}. Give it more.")
