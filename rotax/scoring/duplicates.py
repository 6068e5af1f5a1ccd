"""Grouping copies of one picture, which would otherwise vouch for each other in calibration and cross-fitting."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from rotax.data.resizing import resize_all

CLOSE = 0.35
YARDSTICK_RANK = 30
BLOCK = 256
THUMBNAIL_SIDE = 12


def thumbnail_vectors(images: np.ndarray, turns: int = 1) -> np.ndarray:
    """[N, turns, D]: tiny copies of uint8 images, which re-saving hardly changes, at each of `turns` quarter turns."""
    thumbnails = resize_all(images, THUMBNAIL_SIDE).astype(np.float32)
    thumbnails -= thumbnails.mean(axis=(0, 1, 2))
    return np.stack([np.rot90(thumbnails, k, (1, 2)).reshape(len(images), -1) for k in range(turns)], axis=1)


def _close_pairs(forms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs that are far closer than either is to its 30th neighbour.

    The test is relative, since all good parts on one production line look more alike than two shots of one cat.
    """
    vectors = np.ascontiguousarray(forms[:, 0])
    lengths = (vectors**2).sum(axis=1)
    rank = min(YARDSTICK_RANK, len(vectors) * 2 // 3)
    yardsticks, found = np.empty(len(vectors)), []
    for start in range(0, len(vectors), BLOCK):
        rows = slice(start, start + BLOCK)
        products = np.max([form @ vectors.T for form in forms[rows].swapaxes(0, 1)], axis=0)
        squared = (lengths[rows, None] + lengths[None] - 2 * products).clip(0)
        yardsticks[rows] = CLOSE**2 * np.partition(squared, rank, axis=1)[:, rank] + 1e-5 * lengths[rows]
        first, second = np.nonzero(squared <= yardsticks[rows, None])
        found.append((first + start, second, squared[first, second]))
    first, second, squared = map(np.concatenate, zip(*found, strict=True))
    mutual = squared <= yardsticks[second]
    return first[mutual], second[mutual]


def duplicate_groups(*descriptions: np.ndarray) -> np.ndarray:
    """[N]: a group number for each image. Images that are close under any description share a group.

    A description is [N, F, D]: F equivalent forms of each image, such as its turns, of which the first is the image.
    """
    first, second = map(np.concatenate, zip(*map(_close_pairs, descriptions), strict=True))
    count = len(descriptions[0])
    return connected_components(coo_array((np.ones(len(first)), (first, second)), (count, count)), directed=False)[1]


def group_folds(groups: np.ndarray, folds: int, seed: int) -> list[np.ndarray]:
    """A bool mask [N] for each of at most `folds` parts, none of which splits a group."""
    count = groups.max() + 1
    fold_of_image = (np.random.default_rng(seed).permutation(count) % folds)[groups]
    return [fold_of_image == fold for fold in range(min(folds, count))]
