"""Cat-vs-Dog from Kaggle's or Microsoft's copy, with the split and the crop of Golan and El-Yaniv (2018)."""

import contextlib
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from rotax.datasets.downloads import Download, fetch
from rotax.datasets.layouts import Layout, find_root, read_split
from rotax.datasets.splits import Dataset, Split
from rotax.images.decoding import Picture, decode

CLASSES = ("cat", "dog")
DOWNLOAD = Download(
    "https://download.microsoft.com/download/3/E/1/3E1C3F21-ECDB-4869-8368-6DEBA77B919F/kagglecatsanddogs_5340.zip",
    824887076,
    "b7974bd00a84a99921f36ee4403f089853777b5ae8d151c76a86e64900334af9",
)
LAYOUT = Layout(
    "Cat-vs-Dog",
    f"dogs-vs-cats/train/cat.N.jpg and dog.N.jpg; or PetImages/Cat/N.jpg and Dog/N.jpg; or {DOWNLOAD.file_name}",
    f"https://www.kaggle.com/c/dogs-vs-cats/data or {DOWNLOAD.url}",
)
# In order of preference: only Kaggle's copy gives the published split.
PLACES = (
    "dogs-vs-cats/train",
    "dogs-vs-cats/train.zip",
    "train",
    "train.zip",
    "PetImages",
    "kagglecatsanddogs_5340/PetImages",
    DOWNLOAD.file_name,
)
PHOTO_NAME = re.compile(r"(?:.*/)?(cat|dog)[./]\d+\.jpg", re.IGNORECASE)
FULL_COUNTS = (20_000, 5_000)


def read_cats_vs_dogs(directory: Path, size: int) -> Dataset:
    place = find_root(directory, PLACES, _holds_photos)
    if place is None and (directory / "dogs-vs-cats").exists():
        raise LAYOUT.error(f"{directory / 'dogs-vs-cats'} holds no training photos")
    place = place or fetch(DOWNLOAD, directory)
    try:
        with zipfile.ZipFile(place) if place.is_file() else contextlib.nullcontext() as archive:
            root = zipfile.Path(archive) if archive else place
            train, test = _read_splits(root, archive.namelist() if archive else _names_in(place), size)
    except zipfile.BadZipFile as error:
        raise LAYOUT.error(f"{place} is truncated or not a zip archive; replace it") from error
    complete = (len(train), len(test)) == FULL_COUNTS
    return Dataset("cats_vs_dogs", CLASSES, train, test, complete, read_file=_centre)


def _holds_photos(place: Path) -> bool:
    return place.is_file() or any(map(PHOTO_NAME.fullmatch, _names_in(place)))


def _names_in(folder: Path) -> Iterable[str]:
    files = (file for pattern in ("*.jpg", "Cat/*.jpg", "Dog/*.jpg") for file in folder.glob(pattern))
    return (file.relative_to(folder).as_posix() for file in files)


def _read_splits(root: Path | zipfile.Path, names: Iterable[str], size: int) -> list[Split]:
    photos = [match for name in sorted(names) if (match := PHOTO_NAME.fullmatch(name))]
    legacy_generator = np.random.RandomState(0)
    parts: dict[str, dict[str, int]] = {"train": {}, "test": {}}
    for label, animal in enumerate(CLASSES):
        own = [photo.string for photo in photos if photo[1].lower() == animal]
        if len(own) < 2:
            raise LAYOUT.error(f"{root} holds {len(own)} {animal} photos, too few to split")
        for rank, index in enumerate(legacy_generator.permutation(len(own))):
            parts["train" if rank < len(own) * 4 // 5 else "test"][own[index]] = label
    return [
        read_split(
            LAYOUT, part, [root / name for name in labels], [*labels.values()], size, read=_centre, skip_unreadable=True
        )
        for part, labels in parts.items()
    ]


def _centre(photo: Picture, size: int) -> np.ndarray:
    """The central square, shrunk by area averaging."""
    image = Image.fromarray(decode(photo))
    side = min(image.size)
    left, top = (image.width - side) / 2, (image.height - side) / 2
    return np.asarray(image.resize((size, size), Image.Resampling.BOX, (left, top, left + side, top + side)))
