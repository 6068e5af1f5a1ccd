"""The 1,797 handwritten digits that come with scikit-learn."""

from pathlib import Path

import numpy as np

from rotax.datasets.splits import Dataset, Split
from rotax.images.resizing import resize_all

DIGITS = tuple("0123456789")


def read_digits(directory: Path, size: int) -> Dataset:
    """Every third image of each digit is a test image. Nothing is read from `directory`."""
    from sklearn.datasets import load_digits

    bundled = load_digits()
    grey = np.rint(bundled.images * (255 / 16)).astype(np.uint8)
    images, labels = resize_all(grey[..., None].repeat(3, axis=-1), size), bundled.target
    held_out = np.zeros(len(labels), bool)
    for digit in range(len(DIGITS)):
        held_out[np.flatnonzero(labels == digit)[2::3]] = True
    train, test = (Split.whole(images[rows], labels[rows]) for rows in (~held_out, held_out))
    return Dataset("digits", DIGITS, train, test, complete=True)
