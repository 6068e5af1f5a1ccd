"""A data set under a protocol, as arrays for the user's own code."""

import os
from typing import Any

from rotax.config.files import with_absolute_paths
from rotax.config.keys import flatten
from rotax.config.planning import make_plan
from rotax.datasets.selection import subsample
from rotax.datasets.splits import Split
from rotax.errors import UserError
from rotax.experiments.problems import named_classes, problem_of, read_dataset


def load_dataset(
    name: str,
    classes: str | int | None = None,
    *,
    seed: int = 0,
    data_dir: str | os.PathLike[str] | None = None,
    **keys: Any,
) -> tuple[Split, Split]:
    """The training and the test images that an experiment with this seed would use.

    `classes` is one class, or several joined, as in "cat+dog". `keys` are the other `data.*` keys: `normal`,
    `outliers`, `contamination`, `holdout`, `image_size`, `max_train` and `max_test`. With no class and no protocol,
    the whole set is returned, and only MVTec's defects are not normal.

    Each split has `images`, uint8 [N, S, S, 3], and for each image `is_normal`, `labels`, `classes`, `outlier_sets`
    and `ids`. MVTec's test split has `masks` too.
    """
    chosen = {"name": name, "dir": data_dir or "", "classes": "all" if classes is None else classes} | keys
    plan = make_plan({"seeds": seed}, with_absolute_paths(flatten(chosen, "data.")))
    if plan.data.normal == "all" and plan.data.classes != "all":
        raise UserError('Under normal="all" every class is normal, so leave out `classes`.')
    dataset, data = read_dataset(plan.data), plan.data
    if classes is None and data.normal == "one" and not data.outliers and not data.contamination:
        return subsample(dataset.train, data.max_train, seed), subsample(dataset.test, data.max_test, seed)
    named, *more = named_classes(plan, dataset)
    if more:
        raise UserError(f"Give one class, or several joined by +, from: {', '.join(dataset.classes[:30])}.")
    problem = problem_of(plan, dataset, named, seed)
    return problem.train, problem.test
