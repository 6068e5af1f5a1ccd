"""From a plan to the images of one run: the protocols.

Runs, `rotax evaluate` and `rotax.load_dataset` all choose their images here. A protocol must keep its random draws,
since a stored run is known by its images.
"""

import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from rotax.datasets import benchmarks, selection
from rotax.datasets.outliers import MOST_SHARED, as_outliers, read_outliers
from rotax.datasets.rai_labels import read_rai_labels
from rotax.datasets.selection import Classes
from rotax.datasets.splits import NO_CLASS, Dataset, Split
from rotax.errors import UserError
from rotax.images.depth import PixelRule
from rotax.images.sameness import are_among, are_copies
from rotax.plan import DataSettings, Plan
from rotax.system.arguments import split_list
from rotax.system.digests import digest, fingerprint
from rotax.training.loop import snapshot_steps, total_steps_for
from rotax.training.phase import Examples
from rotax.two_sides.mask import every_rotation_or_none
from rotax.two_sides.sources import Given

NO_ID = -1  # Of a training image that came from another set, and so has no position in this one.
_COPIES: dict[str, np.ndarray] = {}  # By problem. The search is slow, and each seed and setting would repeat it.


@dataclasses.dataclass(frozen=True)
class Problem:
    dataset: Dataset
    named: Classes  # From `data.classes`; none where all classes train together.
    seed: int
    train: Split
    test: Split
    subset: bool
    train_set: str = ""  # Digests of the images that `train` and `test` are drawn from, whatever the seed.
    test_set: str = ""
    label_set: str = ""  # Of the table in `data.rai_labels`.
    left_out: int = 0  # Test images that are not tested, since they are trained on.
    all_but: bool = False  # The named class is the anomaly, and the others are normal.

    @property
    def name(self) -> str:
        """Of the normal class."""
        named = self.dataset.name_of(self.named)
        return f"all but {named}" if self.all_but else named or "all"

    @functools.cached_property
    def fingerprint(self) -> str:
        train, test = self.train, self.test
        return fingerprint(train.images, train.labels, test.images, test.is_normal, train.agnostic)

    def given(self, plan: Plan) -> Given:
        """What the plan's source of the mask may know besides the normal images."""
        if plan.estimation and plan.estimation.source == "truth":
            return Given(mask=every_rotation_or_none(np.asarray(self.train.agnostic) == 1))
        if plan.estimation and plan.estimation.pretraining == "supervised":
            every = selection.subsample(self.dataset.train, plan.data.max_train * len(self.dataset.classes), self.seed)
            return Given(labelled=Examples.of(every.images, labels=every.labels))
        return Given()


def read_dataset(data: DataSettings, rule: PixelRule | None = None) -> Dataset:
    """With its outlier sets. Under `data.holdout` no test split of any of them is used."""
    needed_classes = data.classes if data.normal == "one" else "all"
    dataset = benchmarks.load(data.name, data.dir, data.image_size, needed_classes, rule)
    # A user's folder holds no benchmarks, which are then looked for in the usual place.
    directory = "" if data.name == benchmarks.FOLDER else data.dir
    outliers = [read_outliers(item, dataset, directory) for item in split_list(data.outliers)]
    if data.holdout:
        dataset, *outliers = map(selection.held_out, (dataset, *outliers))
    return dataclasses.replace(dataset, outliers=tuple(outliers))


def named_classes(plan: Plan, dataset: Dataset) -> list[Classes]:
    """What each run of a seed takes from `data.classes`."""
    if plan.task == "multi_class" or plan.data.normal == "all":
        return [()]
    return selection.class_groups(dataset.classes, plan.data.classes)


def problem_of(plan: Plan, dataset: Dataset, named: Classes, seed: int) -> Problem:
    """Refuses one on which something that the plan asks for could not be had."""
    draw = _multi_class_problem if plan.task == "multi_class" else one_class_problem
    problem = without_trained_images(draw(plan, dataset, named, seed))
    for reason in _cannot_be_had(plan, problem):
        raise UserError(reason)
    return problem


def _cannot_be_had(plan: Plan, problem: Problem) -> Iterator[str]:
    data, evaluation, count = plan.data, plan.evaluation, len(problem.train)
    if data.contamination and problem.train.is_normal.all():
        yield f"data.contamination={data.contamination} replaces none of {count} training images. Raise it, or set 0."
    if data.no_up_share and not np.any(problem.train.agnostic):
        yield f"data.no_up_share={data.no_up_share} plants nothing among {count} training images. Raise it, or set 0."
    if evaluation.by_rai and plan.estimation and plan.estimation.source == "truth" and problem.test.agnostic is None:
        yield "eval.by_rai divides the test images, and data.rai_labels has none of them. Use another mask_source."
    if evaluation.trajectory:
        train = plan.method.train
        if len(snapshot_steps(train, total_steps_for(train, count))) < 3:
            yield "eval.trajectory needs three checkpoints for a correlation. Raise train.snapshots or the steps."


def one_class_problem(plan: Plan, dataset: Dataset, named: Classes, seed: int) -> Problem:
    data, normal, source = plan.data, named, dataset
    if data.normal != "one":
        normal = tuple(label for label in range(len(dataset.classes)) if label not in named)
    if not normal:
        raise UserError("data.normal=all-but leaves no normal class if data.classes joins them all. Name fewer.")
    if data.no_up_class:
        donor, *more = selection.class_indices(dataset.classes, data.no_up_class)
        if more or donor in normal or dataset.has_defects:
            raise UserError("data.no_up_class must be one class, other than the normal ones in data.classes.")
        train = _planted(dataset.train, normal, donor, data.no_up_share, seed)
        test = _planted(dataset.test, normal, donor, data.no_up_share, seed)
        source = dataclasses.replace(dataset, train=train, test=test, complete=False)
    if data.normal != "one" or dataset.outliers:
        source = selection.without_defects(source, normal)

    if dataset.outliers:
        train, test = _against_outliers(source, normal, data, seed)
    else:
        train, test = selection.one_class(source, normal, data.max_train, data.max_test, seed)
    if data.contamination:
        train = _contaminated(train, source, normal, data.contamination, seed)
    if data.no_up_class:
        train, test = _with_planted_truth(train, dataset.train, donor), _with_planted_truth(test, dataset.test, donor)
    subset, sets = _is_subset(source, normal, len(train) + len(test)), _set_digests(dataset, normal, data)
    problem = Problem(dataset, named, seed, train, test, subset, *sets, all_but=data.normal == "all-but")
    return problem if data.no_up_class else _with_labels(plan, problem)


def _set_digests(dataset: Dataset, normal: Classes, data: DataSettings) -> tuple[str, str]:
    """The test set's goes by class names, since a new class moves the indices. Classes may share it."""
    train = dataset.train if data.contamination or data.no_up_class else dataset.train.of_classes(normal)
    test = dataset.test.of_classes(normal) if dataset.has_defects or dataset.outliers else dataset.test
    names = np.array(test.classes.tolist(), str).view(np.uint32)  # Padded to the longest of these names alone.
    train_set = fingerprint(train.images, *(each.train.images for each in dataset.outliers if data.contamination))
    return train_set, fingerprint(test.images, names, *(each.test.images for each in dataset.outliers))


def _against_outliers(dataset: Dataset, normal: Classes, data: DataSettings, seed: int) -> tuple[Split, Split]:
    """As `selection.one_class`. `data.max_test` limits the normal images and each outlier set apart."""
    train = selection.normal_images(dataset, "training", normal, data.max_train, seed)
    parts = [selection.normal_images(dataset, "test", normal, data.max_test, seed)]
    for outliers in dataset.outliers:
        parts.append(as_outliers(selection.subsample(outliers.test, data.max_test, seed), outliers, dataset))
    return train, Split.joined(parts)


def _is_subset(dataset: Dataset, normal: Classes, used: int) -> bool:
    """Whether a run that uses so many images has fewer than the publishers' sets would give it."""
    normal_train, normal_test = (np.isin(split.labels, normal).sum() for split in (dataset.train, dataset.test))
    own_test = normal_test if dataset.has_defects or dataset.outliers else len(dataset.test)
    available = normal_train + own_test + sum(len(outliers.test) for outliers in dataset.outliers)
    return bool(used < available) or not all(each.complete for each in (dataset, *dataset.outliers))


def _contaminated(train: Split, dataset: Dataset, normal: Classes, share: float, seed: int) -> Split:
    """Anomalies replace a share of the training images. A larger share keeps those of a smaller one."""
    count, rows = round(share * len(train)), np.arange(len(train))
    generator = np.random.default_rng([seed, 1])  # The subsamples draw from the seed alone.
    rows[generator.permutation(len(train))[:count]] = len(train) + np.arange(count)
    mixed = Split.joined([train, *_training_anomalies(dataset, normal, count, generator)]).take(rows)
    return dataclasses.replace(mixed, is_normal=rows < len(train))


def _training_anomalies(dataset: Dataset, normal: Classes, count: int, generator: np.random.Generator) -> list[Split]:
    """From training splits alone: those of the outlier sets, or else those of the other classes."""
    if dataset.has_defects:
        raise UserError(f"All defects of {dataset.name} are test images, so data.contamination has none to use.")
    other_classes = np.flatnonzero(~np.isin(dataset.train.labels, (*normal, NO_CLASS)))
    sizes = [len(outliers.train) for outliers in dataset.outliers] or [len(other_classes)]
    if count > sum(sizes):
        remedy = "Give the outlier folder a train/ and a test/" if dataset.outliers else "Add other classes"
        raise UserError(
            f"data.contamination needs {count} anomalies that are not test images, and there are {sum(sizes)}. "
            f"{remedy}, or lower the share."
        )
    is_drawn = generator.permutation(sum(sizes)) < count
    if not dataset.outliers:
        return [dataset.train.take(other_classes[is_drawn])]
    found = []
    for outliers, drawn in zip(dataset.outliers, np.split(is_drawn, np.cumsum(sizes)[:-1]), strict=True):
        split = as_outliers(outliers.train.take(drawn), outliers, dataset)
        found.append(dataclasses.replace(split, ids=np.full(len(split), NO_ID)))
    return found


def without_trained_images(problem: Problem) -> Problem:
    """A published set is tested as its publisher split it, so that figures can be compared with the papers'.

    A user's folders may hold copies, and two sets may share an image, as CIFAR-10 and CIFAR-100 do.
    """
    dataset, train, test, is_normal = problem.dataset, problem.train, problem.test, problem.test.is_normal
    is_trained = np.zeros(len(test), bool)
    if dataset.outliers:
        contamination = train.images[~train.is_normal]
        is_trained = np.where(is_normal, are_among(test.images, contamination), are_among(test.images, train.images))
        if is_trained.sum() > MOST_SHARED * min(len(train), is_normal.sum()):
            raise UserError(
                f"Through data.outliers, {is_trained.sum()} of the test images of {problem.name} are training images "
                "too. Give outlier sets that share no images with the normal one, or with each other."
            )
    if dataset.own_side:
        is_trained |= _copies_of_training_images(problem)
    for kind, is_of_kind in (("normal", is_normal), ("anomalous", ~is_normal)):
        if is_of_kind.any() and is_trained[is_of_kind].all():
            raise UserError(f"Every {kind} test image of {problem.name} is a training image too. Test on other images.")
    return dataclasses.replace(problem, test=test.take(~is_trained), left_out=int(is_trained.sum()))


def _copies_of_training_images(problem: Problem) -> np.ndarray:
    """bool [N_test]. An anomaly that is nearly a normal training image is no copy, but a hard case."""
    if problem.fingerprint not in _COPIES:
        train, test, side = problem.train, problem.test, problem.dataset.own_side
        is_copy = are_among(test.images, train.images)
        is_copy[test.is_normal] |= are_copies(test.images[test.is_normal], train.images, side)
        is_copy[~test.is_normal] |= are_copies(test.images[~test.is_normal], train.images[~train.is_normal], side)
        _COPIES[problem.fingerprint] = is_copy
    return _COPIES[problem.fingerprint]


def _planted(split: Split, normal: Classes, donor: int, share: float, seed: int) -> Split:
    """Replaces a share of the normal class by the donor class's images, turned at random. Drops the other donors.

    Those images are equally likely in all four poses, so they have no "up" by construction.
    """
    rng = np.random.default_rng(seed)
    own, donors = (rng.permutation(np.flatnonzero(np.isin(split.labels, labels))) for labels in (normal, donor))
    count = round(share * len(own))
    if count > len(donors):
        raise UserError(f"data.no_up_class has {len(donors)} of the {count} images needed. Lower data.no_up_share.")
    images, labels, classes = split.images.copy(), split.labels.copy(), split.classes.copy()
    for row, replaced in zip(donors[:count], own[:count], strict=True):
        images[row] = np.rot90(split.images[row], int(rng.integers(4)))
        labels[row], classes[row] = split.labels[replaced], split.classes[replaced]
    kept = ~np.isin(np.arange(len(split)), np.concatenate([own[:count], donors[count:]]))
    return dataclasses.replace(split, images=images, labels=labels, classes=classes).take(kept)


def _with_planted_truth(used: Split, whole: Split, donor: int) -> Split:
    return dataclasses.replace(used, agnostic=np.isin(used.ids, whole.ids[whole.labels == donor]).astype(int))


def _multi_class_problem(plan: Plan, dataset: Dataset, named: Classes, seed: int) -> Problem:
    classes = selection.class_indices(dataset.classes, plan.data.classes)
    if len(classes) < 2 or dataset.has_defects:
        raise UserError("task=multi_class needs two or more classes with test images. Set data.classes=all.")
    train = selection.subsample(dataset.train.of_classes(classes), plan.data.max_train, seed)
    test = selection.subsample(dataset.test.of_classes(classes), plan.data.max_test, seed)
    subset = not dataset.complete or len(train) < len(dataset.train) or len(test) < len(dataset.test)
    sets = _set_digests(dataset, tuple(classes), plan.data)
    return _with_labels(plan, Problem(dataset, named, seed, train, test, subset, *sets))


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
    train = dataclasses.replace(problem.train, agnostic=truth)
    return dataclasses.replace(problem, train=train, label_set=digest(sorted(labels.items())))
