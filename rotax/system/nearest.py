"""The nearest others of each vector in a set, a block of rows at a time and so in bounded memory."""

from collections.abc import Iterator

import numpy as np

BLOCK = 512


def nearest_others(forms: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For each image, the indices of its `count` nearest other images and their distances, the nearest first.

    `forms` is [N, F, D]: F equivalent forms of each image, such as its turns, of which the first is the image.
    """
    # Near-identical vectors would lose their distances to rounding if they were not centred.
    forms = forms - forms.mean(axis=(0, 1))
    vectors, rows = np.ascontiguousarray(forms[:, 0]), np.arange(len(forms))
    lengths = (vectors**2).sum(axis=1)

    def blocks() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for block in np.split(rows, range(BLOCK, len(rows), BLOCK)):
            products = np.max([form @ vectors.T for form in forms[block].swapaxes(0, 1)], axis=0)
            squared = lengths[block, None] + lengths[None] - 2 * products
            squared[np.arange(len(block)), block] = np.inf
            nearest = np.argpartition(squared, count - 1, axis=1)[:, :count]
            found = np.take_along_axis(squared, nearest, axis=1)
            order = found.argsort(axis=1)
            yield np.take_along_axis(nearest, order, axis=1), np.take_along_axis(found, order, axis=1)

    nearest, squared = map(np.concatenate, zip(*blocks(), strict=True))
    return nearest, np.sqrt(squared.clip(1e-5 * lengths.mean()))
