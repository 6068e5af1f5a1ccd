"""Decoding a source of images block by block, keeping track of the files that cannot be read."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from rotax.errors import UserError
from rotax.images.decoding import Unreadable, is_grey
from rotax.images.depth import ANOTHER_CAMERA, PixelRule
from rotax.images.folders import listing as listing
from rotax.images.framing import Shape
from rotax.images.resizing import resize_all
from rotax.images.sources import ImageSource
from rotax.system.parallel import LOOK_AHEAD, map_ahead
from rotax.system.process import check_not_forked, release_freed_memory
from rotax.system.progress import Progress, say, warn

RESULT_BYTES_PER_BLOCK = 2**28
CAVEAT = "read, but "  # This begins the status of an image that has a result, but perhaps not the right one.


def is_read(status: str) -> bool:
    return status == "ok" or status.startswith(CAVEAT)


def can_be_judged(status: str) -> bool:
    return is_read(status) and ANOTHER_CAMERA not in status


class Rows(NamedTuple):
    """A value for each readable one of some images."""

    source: ImageSource
    status: list[str]  # [N]: "ok", a caveat about the image, or why it could not be read.
    values: np.ndarray  # [readable, ...]
    shapes: Sequence[Shape]  # [readable]: their own.

    @property
    def readable(self) -> np.ndarray:
        return np.flatnonzero([is_read(status) for status in self.status])

    @property
    def failures(self) -> list[tuple[str, str]]:
        """The name and the reason for each image that could not be read."""
        return [(name, it) for name, it in zip(self.source.names, self.status, strict=True) if not is_read(it)]

    def spread(self, values: np.ndarray | None = None) -> np.ndarray:
        """[N, ...]: one row for every image, NaN for the unreadable."""
        values = self.values if values is None else values
        full = np.full((len(self.status), *values.shape[1:]), np.nan)
        full[self.readable] = values
        return full


def blocks_of(source: ImageSource, side: int, rule: PixelRule, description: str = "") -> Iterator[Rows]:
    """Whose values are uint8 [n, side, side, 3]. Decoding runs a block ahead of the consumer.

    Work that has a `description` shows its progress, and ends by naming the files that were not read well.
    """
    check_not_forked()
    length, skipped, doubtful = block_length(side), [], []
    outcomes = source.stream(side, rule, ahead=max(length, LOOK_AHEAD))
    with Progress(description, len(source)) as progress:
        for part in source.parts(length):
            status, read = [], []
            for name, outcome in zip(part.names, itertools.islice(outcomes, length), strict=True):
                if isinstance(outcome, Unreadable):
                    status.append(str(outcome))
                    skipped.append(f"{name}: {outcome}")
                    continue
                caveats = "; ".join(outcome.caveats)
                status.append(CAVEAT + caveats if caveats else "ok")
                doubtful += [f"{name}: {caveats}"] if caveats else []
                read.append(outcome)
            images = np.array([each.pixels for each in read], np.uint8).reshape(-1, side, side, 3)
            yield Rows(part, status, images, [each.shape for each in read])
            progress.advance(len(part))
            if len(source) > length:
                release_freed_memory()
    if skipped and description:
        say(listing(f"Skipped {len(skipped)} unreadable of {len(source)}:", skipped))
    if doubtful and description:
        warn(listing(f"The results for {len(doubtful)} of {len(source)} images may be wrong:", doubtful))


def map_images(
    function: Callable[[np.ndarray], np.ndarray], source: ImageSource, side: int, rule: PixelRule, description: str = ""
) -> Rows:
    """`function` of each of the `blocks_of`. Only its results are kept."""
    status, shapes, values = [], list[Shape](), np.empty(0)
    for block in blocks_of(source, side, rule, description):
        if block.shapes:
            result = function(block.values)
            if not shapes:
                values = np.empty((len(source), *result.shape[1:]), result.dtype)
            values[len(shapes) : len(shapes) + len(result)] = result
        status += block.status
        shapes += block.shapes
    return Rows(source, status, values[: len(shapes)], shapes)


def with_camera(rule: PixelRule, rows: Rows, learnt: np.ndarray) -> PixelRule:
    """The rule, with what the images in the `learnt` rows of the source have in common, to notice another camera by."""
    indices = rows.readable.searchsorted(learnt)
    shapes, greys = {rows.shapes[index] for index in indices}, {is_grey(rows.values[index]) for index in indices}
    return rule._replace(
        shape=shapes.pop() if len(shapes) == 1 else None,
        is_grey=greys.pop() if len(greys) == 1 else None,
    )


def check_same_camera(rows: Rows) -> None:
    """For images that are to change a model or its threshold."""
    pairs = zip(rows.source.names, rows.status, strict=True)
    if others := [f"{name}: {status}" for name, status in pairs if ANOTHER_CAMERA in status]:
        heading = f"{len(others)} image(s) are from another camera. Leave them out, or fit a new model:"
        raise UserError(listing(heading, others))


def check_count(count: int, needed: int, job: str) -> None:
    if count < needed:
        raise UserError(f"{job} needs at least {needed} readable images, and has {count}. Give it more.")


def block_length(side: int, result_bytes: int = 0) -> int:
    """For images that each give so many bytes. If those allow, a block holds whole chunks for every device."""
    by_pixels = int(np.clip(2**20 // side**2, 1, 256))
    if jax.default_backend() != "cpu":
        by_pixels *= 16 * jax.local_device_count()
    return int(np.clip(RESULT_BYTES_PER_BLOCK // max(result_bytes, 1), 1, by_pixels))


def resized_blocks(images: np.ndarray, side: int, description: str = "", result_bytes: int = 0) -> Iterator[np.ndarray]:
    """uint8 [N, S, S, 3] in order, at `side` pixels, or their own for 0. The next is resized meanwhile."""
    side = side or images.shape[1]
    length = block_length(side, result_bytes)
    blocks = (images[start : start + length] for start in range(0, len(images), length))
    with Progress(description, len(images)) as progress:
        for block in map_ahead(lambda block: resize_all(block, side), blocks, ahead=2):
            yield block
            progress.advance(len(block))
