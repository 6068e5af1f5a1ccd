"""Anomalies from other data sets or folders, at the size of the normal images."""

import dataclasses
from pathlib import Path

import numpy as np

from rotax.datasets import benchmarks, selection
from rotax.datasets.layouts import Listed, read_split
from rotax.datasets.splits import NO_CLASS, Dataset, Split
from rotax.errors import UserError
from rotax.images.folders import find_images
from rotax.images.resizing import resize_all
from rotax.images.sameness import are_among

# A few images may be in two sets by chance, as a black frame may. A tenth of a sample is no chance.
SAMPLE_SIZE, MOST_SHARED = 200, 0.1


def read_outliers(item: str, normal: Dataset, directory: str) -> Dataset:
    """The data set of that name under `directory`, or the folder at that absolute path.

    Its images are not yet resized: a large set at the size of MVTec's images would fill the memory. `as_outliers`
    resizes those that a run uses.
    """
    side = benchmarks.STORED_SIDES.get(normal.name, normal.side)
    if benchmarks.is_name(item):
        outliers = benchmarks.load(item, directory, benchmarks.STORED_SIDES.get(item, side))
    else:
        outliers = _read_folder(Path(item), normal, side)
    _check_apart(outliers, normal)
    return outliers


def as_outliers(split: Split, outliers: Dataset, normal: Dataset) -> Split:
    """Some images of `outliers`, resized by the steps that the normal images took, and named with their set.

    A photograph beside CIFAR's enlarged images thus passes through 32 pixels too. Its sharpness alone would
    otherwise give it away.
    """
    images = resize_all(split.images, benchmarks.STORED_SIDES.get(normal.name, normal.side))
    return dataclasses.replace(
        Split.whole(resize_all(images, normal.side), np.full(len(split), NO_CLASS)),
        classes=np.array([f"{outliers.name}/{name}".rstrip("/") for name in split.classes], str),
        ids=split.ids,
        is_normal=np.zeros(len(split), bool),
        paths=split.paths,
        outlier_sets=np.full(len(split), outliers.name),
    )


def _read_folder(folder: Path, normal: Dataset, side: int) -> Dataset:
    """Every image is a test image, unless the folder is divided into train/ and test/."""

    def read(place: Path) -> Split:
        subfolders = {file: "".join(file.relative_to(place).parent.parts[:1]) for file in find_images(place)}
        listed = [Listed(file, NO_CLASS, subfolder, str(file)) for file, subfolder in subfolders.items()]
        return read_split(f"the outlier folder {place}", listed, side, normal.read_file, skips=True)

    if (folder / "train").is_dir() and (folder / "test").is_dir():
        train, test = read(folder / "train"), read(folder / "test")
    else:
        test = read(folder)
        train = test.take([])
    return Dataset(folder.name, classes=(), train=train, test=test, complete=True)


def _check_apart(outliers: Dataset, normal: Dataset) -> None:
    """Compares pixels, since one set may lie in two places or go by two names."""
    sample = as_outliers(selection.subsample(outliers.test, SAMPLE_SIZE, seed=0), outliers, normal).images
    own = (split.images[split.is_normal & (split.labels != NO_CLASS)] for split in (normal.train, normal.test))
    shared = np.any([are_among(sample, images) for images in own], axis=0).mean()
    if shared > MOST_SHARED:
        raise UserError(
            f"The outlier set {outliers.name} is the normal one, or overlaps it: about {shared:.0%} of its images "
            f"are in {normal.name} too. Give another set or folder."
        )
