"""A user's own benchmark, with one folder per class."""

import dataclasses
from pathlib import Path

import numpy as np

from rotax.datasets.layouts import read_split
from rotax.datasets.selection import composed
from rotax.datasets.splits import NO_CLASS, Dataset
from rotax.errors import UserError
from rotax.images.decoding import read, survey
from rotax.images.depth import PixelRule
from rotax.images.folders import find_images, subfolders
from rotax.system.progress import warn


def read_class_folders(directory: Path, size: int, rule: PixelRule | None = None) -> Dataset:
    """The classes are the folders in `train`. A test folder of any other name is anomalous for all of them."""
    train, test = (_files_by_class(directory / part) for part in ("train", "test"))
    classes = tuple(train)
    label_of = {composed(name): label for label, name in enumerate(classes)}
    surveyed = survey([file for files in train.values() for file in files])
    pixel_rule = rule or surveyed.rule

    def pixels(file: Path, size: int) -> np.ndarray:
        decoded = read(file, size, pixel_rule)
        for caveat in decoded.caveats:
            warn(f"{file}: {caveat}.")
        return decoded.pixels

    splits = []
    for part, by_class in (("train", train), ("test", test)):
        folder_of = {file: name for name, files in by_class.items() for file in files}
        labelled = [(file, label_of.get(composed(name), NO_CLASS)) for file, name in folder_of.items()]
        split = read_split(str(directory / part), labelled, size, pixels, skip_unreadable=True)
        paths = np.array([file.relative_to(directory).as_posix() for file in folder_of], object)
        class_names = np.array([*folder_of.values()], object)
        splits.append(dataclasses.replace(split, paths=paths[split.ids], class_names=class_names[split.ids]))
    dataset = Dataset("folder", classes, splits[0], splits[1], complete=True, pixel_rule=pixel_rule, read_file=pixels)
    return dataclasses.replace(dataset, own_side=int(np.median(surveyed.shapes.min(axis=1))))


def _files_by_class(folder: Path) -> dict[str, list[Path]]:
    found = {place.name: files for place in subfolders(folder) if (files := find_images(place))}
    if not found:
        raise UserError(f"{folder} has no class folders with images. data.dir needs train/<class>/ and test/<class>/.")
    return found
