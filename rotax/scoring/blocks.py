"""Cutting a set of images into blocks that are small at the network's input size."""

from collections.abc import Iterator

import jax
import numpy as np

from rotax.data.resizing import resize_all
from rotax.progress import Progress


def block_length(side: int) -> int:
    """At least one whole chunk of the extractor's, which is larger on an accelerator."""
    return int(np.clip(2**20 // side**2, 1, 256)) * (1 if jax.default_backend() == "cpu" else 16)


def resized_blocks(images: np.ndarray, side: int, description: str = "") -> Iterator[np.ndarray]:
    """uint8 [N, S, S, 3] in order, at `side` pixels (0 leaves them as they are)."""
    side = side or images.shape[1]
    with Progress(description, len(images)) as progress:
        for start in range(0, len(images), block_length(side)):
            block = images[start : start + block_length(side)]
            yield resize_all(block, side)
            progress.advance(len(block))
