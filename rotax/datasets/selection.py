"""From a data set to a one-class problem: which classes are normal, and which images are used."""

import dataclasses
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from rotax.datasets.splits import Dataset, Split
from rotax.errors import UserError, unknown

Classes = int | tuple[int, ...]  # One class's index, or those of several classes that count as one.

HOLDOUT_SHARE = 0.1


def members(classes: Classes) -> tuple[int, ...]:
    return classes if isinstance(classes, tuple) else (classes,)


def class_groups(names: Sequence[str], text: str) -> list[tuple[int, ...]]:
    """`text` is `all`, or names or indices separated by commas, where `cat+dog` joins two classes.

    The longest name is matched first, so a name may itself hold a comma or a plus. A name wins over an index.
    """
    if text.strip() == "all":
        return [(index,) for index in range(len(names))]
    spelt = [composed(name) for name in names]
    any_name = "|".join(map(re.escape, sorted(spelt, key=len, reverse=True)))
    groups: list[set[int]] = [set()]
    for word, separator in re.findall(rf"\s*?({any_name}|(?!\s)[^,+]*?)\s*([,+]|$)", composed(text)):
        if word:
            groups[-1].add(_class_index(spelt, word))
        if separator != "+":
            groups.append(set())
    if not any(groups):
        raise UserError("No class was chosen. Set data.classes to all, or to names or indices with commas.")
    return list(dict.fromkeys(tuple(sorted(group)) for group in groups if group))


def class_indices(names: Sequence[str], text: str) -> list[int]:
    """As `class_groups`, where classes cannot be joined."""
    groups = class_groups(names, text)
    if any(len(group) > 1 for group in groups):
        raise UserError(f"Classes cannot be joined here. Separate them by commas, and not as in {text!r}.")
    return [index for (index,) in groups]


def composed(name: str) -> str:
    """macOS stores an accent apart from its letter, and a keyboard gives both as one character."""
    return unicodedata.normalize("NFC", name)


def _class_index(names: Sequence[str], word: str) -> int:
    if word not in names and not (word.isdecimal() and int(word) < len(names)):
        raise UserError(f"{unknown('class', word, names)} Or give an index from 0 to {len(names) - 1}.")
    return names.index(word) if word in names else int(word)


def held_out(dataset: Dataset) -> Dataset:
    """For tuning: a fixed tenth of the training split stands in for the test split."""
    if dataset.test.defective is not None:
        raise UserError(f"data.holdout does not apply to {dataset.name}, whose defects are all test images.")
    if not len(dataset.train):
        raise UserError(f"{dataset.name} has no training images for data.holdout to set aside. Give it a train/.")
    test = subsample(dataset.train, max(round(HOLDOUT_SHARE * len(dataset.train)), 1), 0)
    train = dataset.train.take(~np.isin(dataset.train.ids, test.ids))
    return dataclasses.replace(dataset, train=train, test=test, complete=False)


def without_defects(dataset: Dataset, normal: Classes) -> Dataset:
    """For a protocol whose anomalies are other classes or sets. A defective part is neither that nor normal."""
    test = dataset.test
    if test.defective is None:
        return dataset
    left_out = test.defective & np.isin(test.labels, normal)
    test = dataclasses.replace(test, defective=None, masks=None).take(~left_out)
    return dataclasses.replace(dataset, test=test)


def one_class(
    dataset: Dataset, normal: Classes, max_train: int, max_test: int, seed: int
) -> tuple[Split, Split, np.ndarray]:
    """The normal training images, the test images, and bool is_normal [N_test]. A limit of 0 is none."""
    train, test = normal_images(dataset, "train", normal, max_train, seed), dataset.test
    if test.defective is None:
        test_rows, strata, is_normal = np.arange(len(test)), test.labels, np.isin(test.labels, normal)
    else:
        test_rows = np.flatnonzero(np.isin(test.labels, normal))
        strata = is_normal = ~test.defective[test_rows]
    if is_normal.all() or not is_normal.any():
        lacking = "anomalous" if is_normal.any() else "normal"
        subject = _subject(dataset, normal)
        raise UserError(f"{subject} has no {lacking} test image, and an AUROC needs both kinds. Add some.")
    if max_test == 1:
        raise UserError("data.max_test=1 leaves no room for a normal and an anomalous image. Use 2 or more.")

    chosen = _stratified(strata, max_test, seed)
    for kind in (is_normal, ~is_normal):
        if not kind[chosen].any():  # The limit is below the number of classes.
            chosen[0] = np.random.default_rng(seed).choice(np.flatnonzero(kind))
            chosen.sort()
    whole = len(chosen) == len(test)
    return train, test if whole else test.take(test_rows[chosen]), is_normal[chosen]


def normal_images(dataset: Dataset, part: str, normal: Classes, limit: int, seed: int) -> Split:
    """At most `limit` (0: all) of the normal classes' images in the `part`, which is "train" or "test"."""
    split = dataset.train if part == "train" else dataset.test
    rows = np.flatnonzero(np.isin(split.labels, normal))
    if not len(rows):
        kind = "training" if part == "train" else "test"
        raise UserError(f"{_subject(dataset, normal)} has no {kind} images. Add some, or choose another class.")
    return split.take(rows[_stratified(split.labels[rows], limit, seed)])


def _subject(dataset: Dataset, normal: Classes) -> str:
    return f"Class {dataset.name_of(members(normal))!r} of {dataset.name}"


def subsample(split: Split, limit: int, seed: int) -> Split:
    """At most `limit` images (0: all), in their order and in the labels' proportions."""
    rows = _stratified(split.labels, limit, seed)
    return split if len(rows) == len(split) else split.take(rows)


def _stratified(strata: np.ndarray, limit: int, seed: int) -> np.ndarray:
    """Ascending positions of a proportional sample that has one of every stratum, as far as `limit` allows."""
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
