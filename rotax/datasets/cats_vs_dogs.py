"""Cat-vs-Dog from Kaggle's or Microsoft's copy, with the split and the crop of Golan and El-Yaniv (2018)."""

import re
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

from rotax.datasets.downloads import Download
from rotax.datasets.layouts import Layout, Listed, read_split, reading
from rotax.datasets.splits import Dataset
from rotax.errors import UserError
from rotax.images.decoding import Picture, decode

CLASSES = ("cat", "dog")
KAGGLE = ("dogs-vs-cats/train", "dogs-vs-cats/train.zip", "dogs-vs-cats", "train", "train.zip")  # The published split.
MICROSOFT = ("PetImages", "kagglecatsanddogs_5340/PetImages", "kagglecatsanddogs_5340.zip")
DOWNLOAD = Download(
    "https://download.microsoft.com/download/3/E/1/3E1C3F21-ECDB-4869-8368-6DEBA77B919F/kagglecatsanddogs_5340.zip",
    "b7974bd00a84a99921f36ee4403f089853777b5ae8d151c76a86e64900334af9",
)
LAYOUT = Layout(KAGGLE + MICROSOFT, ("cat.*.jpg", "dog.*.jpg", "Cat/*.jpg", "Dog/*.jpg"), DOWNLOAD)
FULL_COUNTS = (20_000, 5_000)


def read_cats_vs_dogs(directory: Path, size: int) -> Dataset:
    place = LAYOUT.find(directory)
    with reading(place):
        archive = zipfile.ZipFile(place) if place.is_file() else None
    unpacked = (file.relative_to(place).as_posix() for mark in LAYOUT.marks for file in place.glob(mark))
    root, names = (zipfile.Path(archive), archive.namelist()) if archive else (place, list(unpacked))

    legacy_generator = np.random.RandomState(0)
    parts: dict[str, list[Listed]] = {"train": [], "test": []}
    for label, animal in enumerate(CLASSES):
        own = sorted(name for name in names if re.fullmatch(rf"(.*/)?{animal}[./]\d+\.jpg", name, re.IGNORECASE))
        if len(own) < 2:
            raise UserError(f"{place} holds {len(own)} {animal} photos, too few to split. Get it anew.")
        for rank, index in enumerate(legacy_generator.permutation(len(own))):
            parts["train" if rank < len(own) * 4 // 5 else "test"].append(Listed(root / own[index], label, animal))
    train, test = (read_split(f"Cat-vs-Dog {it}", parts[it], size, _centre, skips=True) for it in parts)
    return Dataset("cats_vs_dogs", CLASSES, train, test, (len(train), len(test)) == FULL_COUNTS, read_file=_centre)


def _centre(photo: Picture, size: int) -> np.ndarray:
    """The central square, shrunk by area averaging."""
    image = Image.fromarray(decode(photo))
    side = min(image.size)
    left, top = (image.width - side) / 2, (image.height - side) / 2
    return np.asarray(image.resize((size, size), Image.Resampling.BOX, (left, top, left + side, top + side)))
