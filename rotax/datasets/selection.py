"""From a data set to a one-class problem: which classes are normal in turn, and which images are used."""

from collections.abc import Sequence

import numpy as np

from rotax.datasets.splits import Dataset, Split
from rotax.errors import UserError, unknown
from rotax.system.arguments import split_list


def select_classes(dataset: Dataset, text: str) -> list[int]:
    return class_indices(dataset.classes, text)


def class_indices(names: Sequence[str], text: str) -> list[int]:
    """`text` is `all`, or names or indices separated by commas. A name wins over an index."""
    if text.strip() == "all":
        return list(range(len(names)))
    words = split_list(text)
    if not words:
        raise UserError("No class was chosen. Set data.classes to all, or to names or indices separated by commas.")
    return list(dict.fromkeys(_class_index(names, word) for word in words))


def _class_index(names: Sequence[str], word: str) -> int:
    if word in names:
        return names.index(word)
    if not word.removeprefix("-").isdecimal():
        raise unknown("class", word, names)
    if not 0 <= int(word) < len(names):
        raise UserError(f"There is no class {word}. Give a name, or an index from 0 to {len(names) - 1}.")
    return int(word)


def one_class(
    dataset: Dataset, normal: int, max_train: int, max_test: int, seed: int
) -> tuple[Split, Split, np.ndarray]:
    """The normal class's training images, the test images, and bool is_normal [N_test]. A limit of 0 is none."""
    train, test = dataset.train, dataset.test
    subject = f"Class {dataset.classes[normal]!r} of {dataset.name}"
    train_rows = np.flatnonzero(train.labels == normal)
    if not len(train_rows):
        raise UserError(f"{subject} has no training images. Add some, or choose another class.")
    train_rows = train_rows[_stratified(train.labels[train_rows], max_train, seed)]

    if test.defective is None:
        test_rows, strata, is_normal = np.arange(len(test)), test.labels, test.labels == normal
    else:
        test_rows = np.flatnonzero(test.labels == normal)
        strata = is_normal = ~test.defective[test_rows]
    if is_normal.all() or not is_normal.any():
        lacking = "anomalous" if is_normal.any() else "normal"
        raise UserError(f"{subject} has no {lacking} test image, and an AUROC needs both kinds. Add some.")
    if max_test == 1:
        raise UserError("data.max_test=1 leaves no room for a normal and an anomalous image. Use 2 or more.")

    chosen = _stratified(strata, max_test, seed)
    if not is_normal[chosen].any():  # The limit is below the number of classes.
        chosen[0] = np.random.default_rng(seed).choice(np.flatnonzero(is_normal))
        chosen.sort()
    whole = len(chosen) == len(test)
    return train.take(train_rows), test if whole else test.take(test_rows[chosen]), is_normal[chosen]


def subsample(split: Split, limit: int, seed: int) -> Split:
    """At most `limit` images (0: all), in their order and in the labels' proportions."""
    rows = _stratified(split.labels, limit, seed)
    return split if len(rows) == len(split) else split.take(rows)


def _stratified(strata: np.ndarray, limit: int, seed: int) -> np.ndarray:
    """Ascending positions of a proportional sample that has one of every stratum, as far as `limit` allows."""
    if limit < 0:
        raise UserError(f"A limit of {limit} images makes no sense. Use a positive number, or 0 for no limit.")
    if limit == 0 or limit >= len(strata):
        return np.arange(len(strata))
    order = np.random.default_rng(seed).permutation(len(strata))
    # Sainte-Lague's apportionment: a stratum's k-th image is due at (k + 1/2) / its size, and its first at once.
    due = np.empty(len(strata))
    for stratum in np.unique(strata):
        members = np.flatnonzero(strata[order] == stratum)
        due[members] = (np.arange(len(members)) + 0.5) / len(members)
        due[members[0]] = 0
    return np.sort(order[np.argsort(due, kind="stable")[:limit]])
