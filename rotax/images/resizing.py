"""The one resize rule: stretch to a square with an antialiased bicubic filter.

The weights are whole numbers and every sum stays below 2**53, so float64 arithmetic is exact and the order of the
two passes cannot matter. That makes resizing commute with quarter turns and flips bit for bit.
"""

import functools

import numpy as np

from rotax.system.parallel import map_counting

WEIGHT_SCALE = 2**20
ROWS_PER_BAND = 16


def resize(image: np.ndarray, size: int) -> np.ndarray:
    """uint8 [H, W, C] -> uint8 [size, size, C], cropping nothing."""
    height, width = image.shape[:2]
    if height == width == size:
        return image
    # The longer axis goes first, which keeps the intermediate array small.
    wide = width > height
    halfway, first_totals = _filter_rows(image.swapaxes(0, 1) if wide else image, size)
    sums, second_totals = _filter_rows(halfway.swapaxes(0, 1), size)
    sums /= np.outer(second_totals, first_totals)[..., None]
    return np.rint(sums if wide else sums.swapaxes(0, 1)).clip(0, 255).astype(np.uint8, order="C")


def resize_all(images: np.ndarray, size: int) -> np.ndarray:
    """uint8 [N, H, W, 3] -> contiguous uint8 [N, size, size, 3]."""
    if images.shape[1:3] == (size, size):
        return np.ascontiguousarray(images)
    resized = map_counting(functools.partial(resize, size=size), images, "Resizing")
    return np.fromiter(resized, np.dtype((np.uint8, (size, size, 3))), len(images))


def _filter_rows(image: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """[H, W, C] -> the weighted sums [size, W, C], and each row's total weight [size]."""
    bands = filter_bands(len(image), size)
    rows = np.ascontiguousarray(image).reshape(len(image), -1)
    sums = np.concatenate([weights @ rows[span] for span, weights in bands])
    return sums.reshape(size, *image.shape[1:]), np.concatenate([weights.sum(axis=1) for _, weights in bands])


@functools.lru_cache(maxsize=64)
def filter_bands(length: int, size: int) -> list[tuple[slice, np.ndarray]]:
    """The [size, length] filter matrix as blocks along its diagonal, outside which it is zero."""
    stretch = max(length / size, 1.0)
    bands = []
    for first in range(0, size, ROWS_PER_BAND):
        last = min(first + ROWS_PER_BAND, size)
        start = max(int(first * length / size - 2 * stretch), 0)
        stop = min(int(last * length / size + 2 * stretch) + 1, length)
        # Whole-number offsets between pixel centres are exactly symmetric under a flip.
        offsets = (2 * np.arange(start, stop) + 1) * size - (2 * np.arange(first, last)[:, None] + 1) * length
        x = np.abs(offsets) / (2 * max(length, size))
        cubic = np.select([x < 1, x < 2], [(1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2])
        bands.append((slice(start, stop), np.rint(cubic * (WEIGHT_SCALE / stretch))))
    return bands
