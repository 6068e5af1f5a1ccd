"""From a data set to a one-class problem: which classes are normal, and which images are used."""

import dataclasses
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from rotax.datasets.splits import Dataset, Split
from rotax.errors import UserError, unknown

Classes = tuple[int, ...]  # By index. Several count as one.

HOLDOUT_SHARE = 0.1


def class_groups(names: Sequence[str], text: str) -> list[Classes]:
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
    if dataset.has_defects:
        raise UserError(f"data.holdout does not apply to {dataset.name}, whose defects are all test images.")
    if not len(dataset.train):
        raise UserError(f"{dataset.name} has no training images for data.holdout to set aside. Give it a train/.")
    test = subsample(dataset.train, max(round(HOLDOUT_SHARE * len(dataset.train)), 1), 0)
    train = dataset.train.take(~np.isin(dataset.train.ids, test.ids))
    return dataclasses.replace(dataset, train=train, test=test, complete=False)


def without_defects(dataset: Dataset, normal: Classes) -> Dataset:
    """For a protocol whose anomalies are other classes or sets. A defective part is neither that nor normal."""
    test = dataset.test.take(dataset.test.is_normal | ~np.isin(dataset.test.labels, normal))
    return dataclasses.replace(dataset, test=dataclasses.replace(test, masks=None), has_defects=False)


def one_class(dataset: Dataset, normal: Classes, max_train: int, max_test: int, seed: int) -> tuple[Split, Split]:
    """The normal training images, and the test images. A limit of 0 is none."""
    train = normal_images(dataset, "training", normal, max_train, seed)
    if dataset.has_defects:
        test = dataset.test.of_classes(normal)
    else:
        test = dataclasses.replace(dataset.test, is_normal=np.isin(dataset.test.labels, normal))
    if max_test == 1:
        raise UserError("data.max_test=1 leaves no room for a normal and an anomalous image. Use 2 or more.")
    chosen = _stratified(test.is_normal if dataset.has_defects else test.labels, max_test, seed)
    for kind, is_of_kind in (("normal", test.is_normal), ("anomalous", ~test.is_normal)):
        if not is_of_kind.any():
            subject = f"Class {dataset.name_of(normal)!r} of {dataset.name}"
            raise UserError(f"{subject} has no {kind} test image, and an AUROC needs both kinds. Add some.")
        if not is_of_kind[chosen].any():  # The limit is below the number of classes.
            chosen[0] = np.random.default_rng(seed).choice(np.flatnonzero(is_of_kind))
            chosen.sort()
    return train, test.take(chosen)


def normal_images(dataset: Dataset, part: str, normal: Classes, limit: int, seed: int) -> Split:
    """At most `limit` (0: all) of the normal classes' images in the `part`, which is "training" or "test"."""
    if not len(split := (dataset.test if part == "test" else dataset.train).of_classes(normal)):
        raise UserError(f"Class {dataset.name_of(normal)!r} of {dataset.name} has no {part} images. Add some.")
    return subsample(split, limit, seed)


def subsample(split: Split, limit: int, seed: int) -> Split:
    """At most `limit` images (0: all), in their order and in the labels' proportions."""
    return split.take(_stratified(split.labels, limit, seed))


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
