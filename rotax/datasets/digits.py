"""Two sets of digits: the 1,797 handwritten ones that come with scikit-learn, and SVHN's MATLAB files."""

from pathlib import Path

import numpy as np
import scipy

from rotax.datasets.downloads import Download, fetch
from rotax.datasets.layouts import reading
from rotax.datasets.splits import Dataset, Split
from rotax.images.resizing import resize_all

DIGITS = tuple("0123456789")
HOME = "http://ufldl.stanford.edu/housenumbers"
DOWNLOADS = (
    Download(f"{HOME}/train_32x32.mat", "435e94d69a87fde4fd4d7f3dd208dfc32cb6ae8af2240d066de1df7508d083b8"),
    Download(f"{HOME}/test_32x32.mat", "cdce80dfb2a2c4c6160906d0bd7c68ec5a99d7ca4831afa54f09182025b6a75b"),
)
FULL_COUNTS = (73_257, 26_032)


def read_digits(directory: Path, size: int) -> Dataset:
    """Every third image of each digit is a test image. Nothing is read from `directory`."""
    from sklearn.datasets import load_digits

    bundled = load_digits()
    grey = np.rint(bundled.images * (255 / 16)).astype(np.uint8)
    images, labels = resize_all(grey[..., None].repeat(3, axis=-1), size), bundled.target
    held_out = np.zeros(len(labels), bool)
    for digit in range(len(DIGITS)):
        held_out[np.flatnonzero(labels == digit)[2::3]] = True
    train, test = (Split.whole(images[rows], labels[rows], DIGITS) for rows in (~held_out, held_out))
    return Dataset("digits", DIGITS, train, test, complete=True)


def read_svhn(directory: Path, size: int) -> Dataset:
    holders = [place for place in (directory / "svhn", directory) if any(place.glob("t*_32x32.mat"))]
    train, test = (_read_split(fetch(it, holders[0] if holders else directory / "svhn"), size) for it in DOWNLOADS)
    complete = (len(train), len(test)) == FULL_COUNTS
    # A shift can bring a neighbouring digit to the centre, and the centre digit is the label.
    return Dataset("svhn", DIGITS, train, test, complete, shifts_preserve_class=False)


def _read_split(file: Path, size: int) -> Split:
    with reading(file):
        content = scipy.io.loadmat(file)
        labels = content["y"].ravel()
        images = content["X"].transpose(3, 0, 1, 2).reshape(len(labels), 32, 32, 3)
    return Split.whole(resize_all(images, size), labels % 10, DIGITS)  # The files call the digit 0 "10".
