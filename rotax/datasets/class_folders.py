"""A user's own benchmark, with one folder per class."""

from pathlib import Path

import numpy as np

from rotax.datasets.layouts import Listed, read_split
from rotax.datasets.selection import composed
from rotax.datasets.splits import NO_CLASS, Dataset, Split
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

    def split(part: str, by_class: dict[str, list[Path]]) -> Split:
        listed = [
            Listed(file, label_of.get(composed(name), NO_CLASS), name, file.relative_to(directory).as_posix())
            for name, files in by_class.items()
            for file in files
        ]
        return read_split(str(directory / part), listed, size, pixels, skips=True)

    splits, side = (split("train", train), split("test", test)), int(np.median(surveyed.shapes.min(axis=1)))
    return Dataset("folder", classes, *splits, complete=True, pixel_rule=pixel_rule, read_file=pixels, own_side=side)


def _files_by_class(folder: Path) -> dict[str, list[Path]]:
    found = {place.name: files for place in subfolders(folder) if (files := find_images(place))}
    if not found:
        raise UserError(f"{folder} has no class folders with images. data.dir needs train/<class>/ and test/<class>/.")
    return found
