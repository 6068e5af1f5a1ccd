"""Cutting a set of images into blocks that are small in bytes, with all that is computed from them."""

from collections.abc import Iterator

import jax
import numpy as np

from rotax.images.resizing import resize_all
from rotax.system.parallel import map_ahead
from rotax.system.progress import Progress

RESULT_BYTES_PER_BLOCK = 2**28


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
