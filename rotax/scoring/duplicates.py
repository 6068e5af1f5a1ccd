"""Grouping copies of one picture, which would otherwise vouch for each other during calibration."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from rotax.data.resizing import resize_all

CLOSE = 0.35
YARDSTICK_RANK = 30
BLOCK = 256


def _close_pairs(forms: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Pairs that are far closer than either is to its 30th neighbour. `forms` are equivalent vectors [N, D].

    The test is relative, since all good parts on one production line look more alike than two shots of one cat.
    """
    vectors = forms[0]
    lengths = (vectors**2).sum(axis=1)
    rank = min(YARDSTICK_RANK, len(vectors) * 2 // 3)
    yardsticks, found = np.empty(len(vectors)), []
    for start in range(0, len(vectors), BLOCK):
        rows = slice(start, start + BLOCK)
        products = np.max([form[rows] @ vectors.T for form in forms], axis=0)
        squared = (lengths[rows, None] + lengths[None] - 2 * products).clip(0)
        yardsticks[rows] = CLOSE**2 * np.partition(squared, rank, axis=1)[:, rank] + 1e-5 * lengths[rows]
        first, second = np.nonzero(squared <= yardsticks[rows, None])
        found.append((first + start, second, squared[first, second]))
    first, second, squared = map(np.concatenate, zip(*found, strict=True))
    mutual = squared <= yardsticks[second]
    return first[mutual], second[mutual]


def duplicate_groups(images: np.ndarray, descriptors: np.ndarray | None = None, turns: bool = False) -> np.ndarray:
    """[N]: a group number for each uint8 image. With `turns`, a quarter-turned copy is a copy too.

    Thumbnails find re-saved copies, whose artefacts can move features far. `descriptors` find burst shots, whose
    pixels have moved.
    """
    thumbnails = resize_all(images, 12).astype(np.float32)
    thumbnails -= thumbnails.mean((1, 2), keepdims=True)
    thumbnails = np.concatenate([thumbnails, np.broadcast_to(images.mean((1, 2), keepdims=True) / 4, thumbnails.shape)], -1)
    pairs = [_close_pairs([np.rot90(thumbnails, k, (1, 2)).reshape(len(images), -1) for k in range(4 if turns else 1)])]
    if descriptors is not None:
        pairs.append(_close_pairs([descriptors]))
    first, second = map(np.concatenate, zip(*pairs, strict=True))
    return connected_components(coo_array((np.ones(len(first)), (first, second)), (len(images),) * 2), directed=False)[1]
