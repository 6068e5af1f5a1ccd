"""Groups of images that are not independent, which calibration and cross-fitting must not split."""

import numpy as np
import scipy

from rotax.system.nearest import nearest_others

ISOLATION = 0.35  # How much nearer to each other than to anything else the members of a tight cluster are.
LARGEST_CLUSTER = 64


def tight_clusters(forms: np.ndarray, largest: int) -> np.ndarray:
    """[N]: each image's group. A tight cluster is up to `largest` images with a wide gap all round them.

    Images that merely vary by degrees have no such gap, and so never chain into one group.
    """
    count, largest = len(forms), min(largest, LARGEST_CLUSTER, len(forms) - 1)
    if largest < 2:
        return np.arange(count)
    nearest, distances = nearest_others(forms, largest)
    is_gap = distances[:, :-1] < ISOLATION * distances[:, 1:]
    is_inside = np.logical_or.accumulate(is_gap[:, ::-1], axis=1)[:, ::-1]  # Up to the last gap.
    rows, places = np.nonzero(is_inside)
    claims = scipy.sparse.coo_array((np.ones(len(rows)), (rows, nearest[rows, places])), (count, count)).tocsr()
    return scipy.sparse.csgraph.connected_components(claims.multiply(claims.T), directed=False)[1]


def renumbered(labels: np.ndarray) -> np.ndarray:
    """Numbers from 0 in place of any labels, in the order of their first appearance."""
    _, first_rows, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return first_rows.argsort().argsort()[inverse]


def first_of_each(groups: np.ndarray) -> np.ndarray:
    return np.unique(groups, return_index=True)[1]


def group_folds(groups: np.ndarray, folds: int, seed: int) -> list[np.ndarray]:
    """A bool mask [N] for each of at most `folds` parts, none of which splits a group."""
    count = groups.max() + 1
    fold_of_image = (np.random.default_rng(seed).permutation(count) % folds)[groups]
    return [fold_of_image == fold for fold in range(min(folds, count))]
