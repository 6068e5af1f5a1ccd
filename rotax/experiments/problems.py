"""From a plan to the images of one run."""

import dataclasses
from pathlib import Path

import numpy as np

from rotax.datasets import benchmarks, selection
from rotax.datasets.rai_labels import read_rai_labels
from rotax.datasets.splits import Dataset, Split
from rotax.errors import UserError
from rotax.images.depth import PixelRule
from rotax.plan import DataSettings, Plan
from rotax.system.digests import fingerprint
from rotax.training.phase import Examples
from rotax.two_sides.mask import every_rotation_or_none
from rotax.two_sides.sources import Known

HOLDOUT_SHARE = 0.1


@dataclasses.dataclass(frozen=True)
class Problem:
    dataset: Dataset
    normal: int | None  # None where all classes train together.
    seed: int
    train: Split
    test: Split
    is_normal: np.ndarray
    subset: bool
    agnostic_train: np.ndarray | None = None  # The truth, where it is known: 1, 0, or -1 for an unlabelled image.
    agnostic_test: np.ndarray | None = None

    @property
    def name(self) -> str:
        return "all" if self.normal is None else self.dataset.classes[self.normal]

    @property
    def fingerprint(self) -> str:
        truth = [] if self.agnostic_train is None else [self.agnostic_train]
        return fingerprint(self.train.images, self.train.labels, self.test.images, self.is_normal, *truth)

    def labelled(self, plan: Plan) -> Examples | None:
        """Every class's training images, if stage I is to learn from their labels."""
        if plan.estimation is None or plan.estimation.pretraining != "supervised":
            return None
        every = selection.subsample(self.dataset.train, plan.data.max_train * len(self.dataset.classes), self.seed)
        return Examples.of(every.images, labels=every.labels)

    def known(self, plan: Plan) -> Known:
        """What the plan's source of the mask may know besides the normal images."""
        if plan.estimation and plan.estimation.source == "truth":
            return Known(mask=every_rotation_or_none(np.asarray(self.agnostic_train) == 1))
        return Known(labelled=self.labelled(plan))


def load_dataset(data: DataSettings, rule: PixelRule | None = None) -> Dataset:
    """With `data.holdout`, a fixed tenth of the training split stands in for the test split, for tuning."""
    dataset = benchmarks.load(data.name, data.dir, data.image_size, data.classes, rule)
    if not data.holdout:
        return dataset
    if dataset.test.defective is not None:
        raise UserError(f"{dataset.name} has no anomalies among its training images, so data.holdout cannot apply.")
    held_out = selection.subsample(dataset.train, max(round(HOLDOUT_SHARE * len(dataset.train)), 1), 0)
    rest = dataset.train.take(~np.isin(dataset.train.ids, held_out.ids))
    return dataclasses.replace(dataset, train=rest, test=held_out, complete=False)


def _planted(split: Split, normal: int, donor: int, share: float, seed: int) -> Split:
    """Replaces a share of the normal class by the donor class's images, each turned at random; drops the other donors.

    Those images are equally likely in all four poses, so they have no "up" by construction.
    """
    rng = np.random.default_rng(seed)
    own, donors = (rng.permutation(np.flatnonzero(split.labels == label)) for label in (normal, donor))
    count = round(share * len(own))
    if count > len(donors):
        raise UserError(f"data.no_up_class has {len(donors)} images, and {count} are needed. Lower data.no_up_share.")
    images, labels = split.images.copy(), split.labels.copy()
    for row in donors[:count]:
        images[row], labels[row] = np.rot90(split.images[row], int(rng.integers(4))), normal
    kept = ~np.isin(np.arange(len(split)), np.concatenate([own[:count], donors[count:]]))
    return dataclasses.replace(split, images=images, labels=labels).take(kept)


def one_class_problem(plan: Plan, dataset: Dataset, normal: int, seed: int) -> Problem:
    source, donor = dataset, None
    if plan.data.no_up_class:
        donor, *more = selection.class_indices(dataset.classes, plan.data.no_up_class)
        if more or donor == normal or dataset.test.defective is not None:
            raise UserError("data.no_up_class must be one class, other than the normal ones in data.classes.")
        train, test = (_planted(it, normal, donor, plan.data.no_up_share, seed) for it in (dataset.train, dataset.test))
        source = dataclasses.replace(dataset, train=train, test=test, complete=False)
    train, test, is_normal = selection.one_class(source, normal, plan.data.max_train, plan.data.max_test, seed)
    test_count = len(source.test) if source.test.defective is None else (source.test.labels == normal).sum()
    subset = not source.complete or len(train) < (source.train.labels == normal).sum() or len(test) < test_count
    problem = Problem(dataset, normal, seed, train, test, is_normal, bool(subset))
    if donor is not None:
        pairs = ((train, dataset.train), (test, dataset.test))
        truths = [np.isin(used.ids, whole.ids[whole.labels == donor]).astype(int) for used, whole in pairs]
        return dataclasses.replace(problem, agnostic_train=truths[0], agnostic_test=truths[1])
    return _with_labels(plan, problem)


def multi_class_problem(plan: Plan, dataset: Dataset, seed: int) -> Problem:
    classes = selection.select_classes(dataset, plan.data.classes)
    if len(classes) < 2 or dataset.test.defective is not None:
        raise UserError("task=multi_class needs at least two classes with labelled test images. Set data.classes=all.")
    splits = []
    for split, limit in ((dataset.train, plan.data.max_train), (dataset.test, plan.data.max_test)):
        chosen = np.isin(split.labels, classes)
        splits.append(selection.subsample(split if chosen.all() else split.take(chosen), limit, seed))
    train, test = splits
    subset = not dataset.complete or len(train) < len(dataset.train) or len(test) < len(dataset.test)
    return _with_labels(plan, Problem(dataset, None, seed, train, test, np.ones(len(test), bool), subset))


def _with_labels(plan: Plan, problem: Problem) -> Problem:
    if not plan.data.rai_labels:
        return problem
    labels = read_rai_labels(Path(plan.data.rai_labels))
    truth = np.array([labels.get(int(image_id), -1) for image_id in problem.train.ids], int)
    needs_every_label = plan.estimation is not None and plan.estimation.source == "truth"
    if (truth < 0).all() or (needs_every_label and (truth < 0).any()):
        raise UserError(
            f"{plan.data.rai_labels} has no label for {(truth < 0).sum()} of the {len(truth)} training images of "
            f"{problem.name}. Its ids are positions in the training split."
        )
    return dataclasses.replace(problem, agnostic_train=truth)
