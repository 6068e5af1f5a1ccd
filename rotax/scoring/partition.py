"""Dividing images into parts by their content, so that every stage agrees on an image's part."""

from typing import Any

import numpy as np

_GOLDEN_RATIO = np.uint32(0x9E3779B1)  # Multiplying by it spreads neighbouring integers evenly over 32 bits.
_HELD_OUT_ONE_IN = 8


def part_of(images: Any, parts: int) -> Any:
    """[N], from 0 to `parts` - 1, for uint8 images [N, S, S, 3] in numpy or JAX. Turned copies share one."""
    mixed = images.sum(axis=(1, 2, 3), dtype=np.uint32) * _GOLDEN_RATIO
    return (mixed >> 16) * parts >> 16


def is_held_out(images: Any) -> Any:
    """bool [N]: the images that the short recipe does not train on, so that its score can learn from unseen ones."""
    return part_of(images, _HELD_OUT_ONE_IN) == _HELD_OUT_ONE_IN - 1
