import numpy as np
import pytest
from numpy.testing import assert_array_equal

from rotax.datasets.selection import class_indices, one_class, subsample
from rotax.datasets.splits import Dataset, Split
from rotax.errors import UserError


def split_of(counts):
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(len(counts)), counts))
    return Split.whole(np.arange(len(labels), dtype=np.uint8).reshape(-1, 1, 1, 1), labels, ("cat", "0", "dog"))


def dataset_of(train=(30, 20, 10), test=(60, 30, 10)):
    return Dataset("toy", ("cat", "0", "dog"), split_of(train), split_of(test), complete=True)


@pytest.mark.parametrize(("text", "chosen"), [("all", [0, 1, 2]), ("dog, cat,", [2, 0]), ("0", [1]), ("2,dog", [2])])
def test_select_classes(text, chosen):
    assert class_indices(dataset_of().classes, text) == chosen


@pytest.mark.parametrize(
    ("text", "message"), [("dgo", "mean 'dog'"), ("3", "0 to 2"), ("-1", "0 to 2"), ("", "No class")]
)
def test_bad_classes(text, message):
    with pytest.raises(UserError, match=message):
        class_indices(dataset_of().classes, text)


def test_one_class_samples_in_proportion_and_alike_for_every_class():
    dataset = dataset_of()
    train, test = one_class(dataset, 1, 5, 20, seed=0)
    assert train.labels.tolist() == [1] * 5
    assert np.bincount(test.labels).tolist() == [12, 6, 2]
    assert_array_equal(test.is_normal, test.labels == 1)
    for split in (train, test):
        assert_array_equal(split.images.ravel(), np.unique(split.ids))
    assert_array_equal(one_class(dataset, 2, 5, 20, seed=0)[1].ids, test.ids)
    assert_array_equal(subsample(dataset.test, 20, seed=0).ids, test.ids)
    assert one_class(dataset, 1, 5, 20, seed=1)[1].ids.tolist() != test.ids.tolist()
    assert [len(part) for part in one_class(dataset, 1, 0, 0, seed=0)] == [20, 100]


@pytest.mark.parametrize("limit", [2, 3])
@pytest.mark.parametrize("normal", range(3))
def test_a_tiny_test_set_has_both_kinds(limit, normal):
    _, test = one_class(dataset_of(test=(98, 1, 1)), normal, 0, limit, seed=0)
    assert (len(test), test.is_normal.sum()) == (limit, 1)


@pytest.mark.parametrize(
    ("dataset", "max_test", "message"),
    [
        (dataset_of(train=(0, 5, 5)), 0, "no training images"),
        (dataset_of(test=(0, 5, 5)), 0, "no normal test image"),
        (dataset_of(test=(5, 0, 0)), 0, "no anomalous test image"),
        (dataset_of(), 1, "2 or more"),
    ],
)
def test_impossible_problems(dataset, max_test, message):
    with pytest.raises(UserError, match=message):
        one_class(dataset, 0, 0, max_test, seed=0)
