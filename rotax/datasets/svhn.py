"""SVHN's cropped digits, from the publisher's MATLAB files."""

from pathlib import Path

from rotax.datasets.digits import DIGITS
from rotax.datasets.downloads import Download, fetch
from rotax.datasets.layouts import Layout, find_root
from rotax.datasets.splits import Dataset, Split
from rotax.images.resizing import resize_all

HOME = "http://ufldl.stanford.edu/housenumbers"
DOWNLOADS = (
    Download(f"{HOME}/train_32x32.mat", 182040794, "435e94d69a87fde4fd4d7f3dd208dfc32cb6ae8af2240d066de1df7508d083b8"),
    Download(f"{HOME}/test_32x32.mat", 64275384, "cdce80dfb2a2c4c6160906d0bd7c68ec5a99d7ca4831afa54f09182025b6a75b"),
)
LAYOUT = Layout("SVHN", "svhn/train_32x32.mat and svhn/test_32x32.mat", f"{HOME}/")
FULL_COUNTS = (73_257, 26_032)


def read_svhn(directory: Path, size: int) -> Dataset:
    root = find_root(directory, ("svhn",), lambda place: any((place / file.file_name).is_file() for file in DOWNLOADS))
    train, test = (_read_split(fetch(file, root or directory / "svhn"), size) for file in DOWNLOADS)
    complete = (len(train), len(test)) == FULL_COUNTS
    # A shift can bring a neighbouring digit to the centre, and the centre digit is the label.
    return Dataset("svhn", DIGITS, train, test, complete, shifts_preserve_class=False)


def _read_split(file: Path, size: int) -> Split:
    from scipy.io import loadmat

    try:
        content = loadmat(file)
        images, labels = content["X"].transpose(3, 0, 1, 2), content["y"].ravel()
        if images.shape != (len(labels), 32, 32, 3) or images.dtype != "uint8":
            raise ValueError(f"X is {images.dtype} {content['X'].shape} for {len(labels)} labels")
    except Exception as error:  # scipy raises many kinds on a damaged file.
        raise LAYOUT.error(f"{file} is truncated or damaged ({error})") from error
    return Split.whole(resize_all(images, size), labels % 10)  # The files call the digit 0 "10".
