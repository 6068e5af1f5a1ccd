"""The benchmark data sets, by name."""

import functools
import os
from collections.abc import Callable
from pathlib import Path

import platformdirs

from rotax.datasets import prepared
from rotax.datasets.cats_vs_dogs import read_cats_vs_dogs
from rotax.datasets.cifar import read_cifar
from rotax.datasets.class_folders import read_class_folders
from rotax.datasets.digits import read_digits, read_svhn
from rotax.datasets.mvtec import read_mvtec
from rotax.datasets.splits import Dataset
from rotax.datasets.tiny_imagenet import read_tiny_imagenet
from rotax.errors import unknown
from rotax.images.depth import PixelRule

# Each set's reader and usual image size.
_READERS: dict[str, tuple[Callable[[Path, int], Dataset], int]] = {
    "digits": (read_digits, 16),
    **{name: (functools.partial(read_cifar, name), 32) for name in ("cifar10", "cifar100", "cifar100_csi")},
    "svhn": (read_svhn, 32),
    "cats_vs_dogs": (read_cats_vs_dogs, 64),
    "tiny_imagenet": (read_tiny_imagenet, 64),
    "mvtec": (read_mvtec, 256),
    "folder": (read_class_folders, 64),
}
NAMES = tuple(_READERS)
FOLDER = "folder"
PUBLISHED = tuple(name for name in NAMES if name != FOLDER)
# Of the sets whose publishers store every image at one size.
STORED_SIDES = {"digits": 8, "cifar10": 32, "cifar100": 32, "cifar100_csi": 32, "svhn": 32, "tiny_imagenet": 64}


def is_name(name: str) -> bool:
    return name in NAMES or (name.startswith(prepared.PREFIX) and name != prepared.PREFIX)


def usual_side(name: str) -> int:
    return _READERS[name][1]


def check_name(name: str) -> None:
    if not is_name(name):
        raise unknown("data set", name, (*NAMES, f"{prepared.PREFIX}<name>"))


def default_directory() -> Path:
    return Path(os.environ.get("ROTAX_DATA_DIR") or platformdirs.user_cache_dir("rotax")).expanduser()


def load(
    name: str, directory: str = "", image_size: int = 0, classes: str = "all", rule: PixelRule | None = None
) -> Dataset:
    """Reads a data set from the publisher's folder, or from the folder above it.

    An `image_size` of 0 is the set's usual one. `classes` spares MVTec from reading the other categories' images.
    A user's folder is read by the `rule` of an earlier run, if one is given.
    """
    check_name(name)
    place = Path(directory).expanduser() if directory else default_directory()
    if name.startswith(prepared.PREFIX):
        of_tfds = Path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets").expanduser()
        places = [place] if directory else [place, of_tfds]
        return prepared.read_prepared(name.removeprefix(prepared.PREFIX), places, image_size)
    read, usual_size = _READERS[name]
    if name == "mvtec":
        return read_mvtec(place, image_size or usual_size, classes)
    if name == FOLDER:
        return read_class_folders(place, image_size or usual_size, rule)
    return read(place, image_size or usual_size)
