"""A data set under a protocol, as arrays for the user's own code."""

import dataclasses
import os
from collections.abc import Sequence

import numpy as np

from rotax.config.files import with_absolute_paths
from rotax.config.keys import flatten
from rotax.config.planning import make_plan
from rotax.datasets import selection
from rotax.datasets.splits import Dataset, Split
from rotax.errors import UserError
from rotax.experiments.problems import named_classes, problem_of, read_dataset


@dataclasses.dataclass(frozen=True, eq=False)
class LabelledImages:
    """The N training or test images of a protocol.

    Attributes:
        images: uint8 [N, S, S, 3].
        is_normal: bool [N]. Among training images it is False only for the contamination.
        labels: int [N], the index of each image's class; -1 for an image of none of the set's classes.
        classes: str [N], the name of each image's true class.
        outlier_sets: str [N], the other set that each image came from, or "".
        ids: int [N], each image's position in its split, as in `test_scores.csv`.
        masks: bool [N, S, S], the defect masks of MVTec's test images; else None.
    """

    images: np.ndarray
    is_normal: np.ndarray
    labels: np.ndarray
    classes: np.ndarray
    outlier_sets: np.ndarray
    ids: np.ndarray
    masks: np.ndarray | None


def load_dataset(
    name: str,
    classes: str | int | None = None,
    *,
    normal: str = "one",
    outliers: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    contamination: float = 0.0,
    seed: int = 0,
    image_size: int = 0,
    max_train: int = 0,
    max_test: int = 0,
    holdout: bool = False,
    data_dir: str | os.PathLike[str] | None = None,
) -> tuple[LabelledImages, LabelledImages]:
    """The training and the test images that an experiment with these `data.*` keys and this seed would use.

    `classes` is one class, or several joined, as in "cat+dog". With no class and no protocol, the whole set is
    returned with its labels, and only MVTec's defects are not normal.
    """
    chosen = {
        "name": name,
        "dir": data_dir or "",
        "classes": "all" if classes is None else classes,
        "normal": normal,
        "outliers": outliers,
        "contamination": contamination,
        "image_size": image_size,
        "max_train": max_train,
        "max_test": max_test,
        "holdout": holdout,
    }
    plan = make_plan({"seeds": seed}, with_absolute_paths(flatten(chosen, "data.")))
    if normal == "all" and classes not in (None, "all"):
        raise UserError('Under normal="all" every class is normal, so leave out `classes`.')
    dataset, data = read_dataset(plan.data), plan.data
    if classes is None and normal == "one" and not data.outliers and not data.contamination:
        train = selection.subsample(dataset.train, data.max_train, seed)
        test = selection.subsample(dataset.test, data.max_test, seed)
        return _labelled(dataset, train, anomalous=None), _labelled(dataset, test, anomalous=test.defective)

    named, *more = named_classes(plan, dataset)
    if more:
        raise UserError(f"Give one class, or several joined by +, from: {', '.join(dataset.classes[:30])}.")
    problem = problem_of(plan, dataset, named, seed)
    return (
        _labelled(dataset, problem.train, anomalous=problem.contaminated),
        _labelled(dataset, problem.test, anomalous=~problem.is_normal),
    )


def _labelled(dataset: Dataset, split: Split, anomalous: np.ndarray | None) -> LabelledImages:
    return LabelledImages(
        images=split.images,
        is_normal=np.ones(len(split), bool) if anomalous is None else ~anomalous,
        labels=split.labels,
        classes=dataset.class_names_of(split).astype(str),
        outlier_sets=np.full(len(split), "") if split.outlier_sets is None else split.outlier_sets.astype(str),
        ids=split.ids,
        masks=split.masks,
    )
