"""Decoding a source of images block by block, keeping track of the files that cannot be read."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from rotax.errors import UserError
from rotax.images.decoding import Unreadable, is_grey
from rotax.images.depth import Caveat, PixelRule
from rotax.images.folders import listing as listing
from rotax.images.resizing import resize_all
from rotax.images.sources import ImageSource
from rotax.system.parallel import LOOK_AHEAD, map_ahead
from rotax.system.process import check_not_forked, release_freed_memory
from rotax.system.progress import Progress, say, warn

RESULT_BYTES_PER_BLOCK = 2**28
CAVEAT = "read, but "  # This begins the status of an image that has a result, but perhaps not the right one.
ANOTHER_CAMERA = CAVEAT + "from another camera, so it gets no verdict: "


def _status(caveats: list[Caveat]) -> str:
    start = ANOTHER_CAMERA if any(caveat.is_another_camera for caveat in caveats) else CAVEAT
    return start + "; ".join(caveat.text for caveat in caveats) if caveats else "ok"


def can_be_judged(status: str) -> bool:
    return is_read(status) and not status.startswith(ANOTHER_CAMERA)


def is_read(status: str) -> bool:
    return status == "ok" or status.startswith(CAVEAT)


class Block(NamedTuple):
    """Some consecutive images of a source."""

    rows: range
    status: list[str]  # For each of the rows.
    images: np.ndarray  # uint8 [n, side, side, 3], of those that were read.
    shapes: list[tuple[int, int]]  # Their own heights and widths.


class Rows(NamedTuple):
    """A result for each readable image of a source."""

    values: np.ndarray  # [readable, ...]
    status: list[str]  # [N]: "ok", a caveat about the image, or why it could not be read.
    shapes: Sequence[tuple[int, int]] = ()  # [readable]: their own heights and widths.

    @property
    def readable(self) -> np.ndarray:
        return np.flatnonzero([is_read(status) for status in self.status])

    def spread(self, values: np.ndarray | None = None) -> np.ndarray:
        """[N, ...]: one row for every image, NaN for the unreadable."""
        values = self.values if values is None else values
        full = np.full((len(self.status), *values.shape[1:]), np.nan)
        full[self.readable] = values
        return full

    def failures(self, source: ImageSource) -> list[tuple[str, str]]:
        return failures(source.names, self.status)


def failures(names: Sequence[str], statuses: Sequence[str]) -> list[tuple[str, str]]:
    """The name and the reason for each image that could not be read."""
    return [(name, status) for name, status in zip(names, statuses, strict=True) if not is_read(status)]


def caveats(names: Sequence[str], statuses: Sequence[str]) -> list[tuple[str, str]]:
    """The name and the caveat for each image that has one."""
    pairs = zip(names, statuses, strict=True)
    return [(name, status.removeprefix(CAVEAT)) for name, status in pairs if status.startswith(CAVEAT)]


def blocks_of(source: ImageSource, side: int, rule: PixelRule, description: str = "") -> Iterator[Block]:
    """Decoding runs a block ahead of the consumer."""
    check_not_forked()
    length = block_length(side)
    outcomes = source.stream(side, rule, ahead=max(length, LOOK_AHEAD))
    with Progress(description, len(source)) as progress:
        for start in range(0, len(source), length):
            rows = range(start, min(start + length, len(source)))
            status, read = [], []
            for _, outcome in zip(rows, outcomes, strict=False):
                if isinstance(outcome, Unreadable):
                    status.append(str(outcome))
                else:
                    status.append(_status(outcome.caveats))
                    read.append(outcome)
            images = np.array([each.pixels for each in read], np.uint8).reshape(-1, side, side, 3)
            yield Block(rows, status, images, [each.shape for each in read])
            progress.advance(len(rows))
            if len(source) > length:
                release_freed_memory()


def map_images(
    function: Callable[[np.ndarray], np.ndarray],
    source: ImageSource,
    side: int,
    rule: PixelRule,
    description: str = "",
) -> Rows:
    """`function` of each block of uint8 images [n, side, side, 3]. Only its results are kept."""
    status, shapes, values, filled = [], [], np.empty(0), 0
    for block in blocks_of(source, side, rule, description):
        status += block.status
        shapes += block.shapes
        if len(block.images):
            result = function(block.images)
            if not filled:
                values = np.empty((len(source), *result.shape[1:]), result.dtype)
            values[filled : filled + len(result)] = result
            filled += len(result)
    return Rows(values[:filled], status, shapes)


def with_camera(rule: PixelRule, rows: Rows) -> PixelRule:
    """The rule, with what all the training images in `rows` have in common, to notice another camera by."""
    shapes, greys = set(rows.shapes), {is_grey(image) for image in rows.values}
    return rule._replace(
        shape=shapes.pop() if len(shapes) == 1 else None,
        is_grey=greys.pop() if len(greys) == 1 else None,
    )


def check_same_camera(source: ImageSource, rows: Rows) -> None:
    """For images that are to change a model or its threshold."""
    pairs = zip(source.names, rows.status, strict=True)
    others = [f"{name}: {it.removeprefix(ANOTHER_CAMERA)}" for name, it in pairs if it.startswith(ANOTHER_CAMERA)]
    if others:
        heading = f"{len(others)} image(s) are from another camera. Leave them out, or fit a new model:"
        raise UserError(listing(heading, others))


def say_failures(source: ImageSource, rows: Rows) -> None:
    if skipped := [f"{name}: {reason}" for name, reason in rows.failures(source)]:
        say(listing(f"Skipped {len(skipped)} unreadable of {len(source)}:", skipped))
    if lines := [f"{name}: {caveat}" for name, caveat in caveats(source.names, rows.status)]:
        warn(listing(f"The results for {len(lines)} of {len(source)} images may be wrong:", lines))


def check_count(count: int, needed: int, job: str) -> None:
    if count < needed:
        raise UserError(f"{job} needs at least {needed} readable images, and has {count}. Give it more.")


def block_length(side: int, result_bytes: int = 0) -> int:
    """For images that each give so many bytes. If those allow, a block holds whole chunks for every device."""
    by_pixels = int(np.clip(2**20 // side**2, 1, 256))
    if jax.default_backend() != "cpu":
        by_pixels *= 16 * jax.local_device_count()
    return int(np.clip(RESULT_BYTES_PER_BLOCK // max(result_bytes, 1), 1, by_pixels))


def resized_blocks(
    images: np.ndarray,
    side: int,
    description: str = "",
    result_bytes: int = 0,
) -> Iterator[np.ndarray]:
    """uint8 [N, S, S, 3] in order, at `side` pixels, or their own for 0. The next is resized meanwhile."""
    side = side or images.shape[1]
    length = block_length(side, result_bytes)
    blocks = (images[start : start + length] for start in range(0, len(images), length))
    with Progress(description, len(images)) as progress:
        for block in map_ahead(lambda block: resize_all(block, side), blocks, ahead=2):
            yield block
            progress.advance(len(block))
