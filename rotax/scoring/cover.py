"""Banks that cover the normal patches, so that a rare one is kept and a common one is not kept a thousand times.

Each image in turn adds the patches that a bank covers worst. That takes one pass, and can go on later. Banks
that are made of nearly the same images share many patches, so growing several together costs far less than
growing each alone.
"""

from typing import NamedTuple

import numpy as np

from rotax.system.progress import Progress

ABSENT = np.iinfo(np.int16).max  # The rank of a patch in a bank that does not hold it.
CANDIDATES_PER_PICK = 3
BLOCK = 512


class Picks(NamedTuple):
    vectors: np.ndarray  # [M, D]
    images: np.ndarray  # [M]: the image that each is from.
    ranks: np.ndarray  # [M, banks]: how many patches of that image each bank took before this one, or ABSENT.


def _coverage(patches: np.ndarray, vectors: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """[banks, P]: the cosine from each patch to its nearest in each bank, and -1 for an empty bank."""
    covered = np.full((ranks.shape[1], len(patches)), -1, np.float32)
    for start in range(0, len(vectors), BLOCK):
        cosines = vectors[start : start + BLOCK] @ patches.T
        for bank, is_held in enumerate(ranks[start : start + BLOCK].T != ABSENT):
            covered[bank] = np.maximum(covered[bank], cosines[is_held].max(axis=0, initial=-1))
    return covered


def _farthest_first(patches: np.ndarray, covered: np.ndarray, count: int) -> np.ndarray:
    """The greedy k-centre rule: each pick is the patch least like anything in the bank or picked before it."""
    candidates = np.argsort(covered, kind="stable")
    if covered.max() > -1:
        candidates = candidates[: CANDIDATES_PER_PICK * count]
    vectors, covered = patches[candidates], covered[candidates]
    between = vectors @ vectors.T
    picks = []
    for _ in range(count):
        picks.append(pick := covered.argmin())
        covered = np.maximum(covered, between[pick])
        covered[pick] = np.inf
    return candidates[picks]


def quota(size: int, images: int | np.ndarray, patches_per_image: int) -> np.ndarray:
    """How many patches each image adds to a bank of about that size."""
    return np.rint(size / np.maximum(images, 1)).clip(1, patches_per_image).astype(int)


def cover(patches: np.ndarray, quotas: np.ndarray, vectors: np.ndarray, ranks: np.ndarray) -> Picks:
    """What N images' unit vectors [N, P, D] add to banks that hold `vectors` [U, D] with `ranks` [U, banks].

    `quotas` [N, banks] is how many patches each image adds to each bank. An image has no effect on a bank for
    which its quota is 0.
    """
    per_image, width = patches.shape[1:]
    start = filled = len(vectors)
    most = start + quotas.sum(axis=1).clip(max=per_image).sum()
    all_vectors, all_ranks = np.empty((most, width), np.float32), np.empty((most, quotas.shape[1]), np.int16)
    all_vectors[:start], all_ranks[:start] = vectors, ranks
    images = np.empty(most, np.int32)

    contributing = np.flatnonzero(quotas.any(axis=1))
    for image in Progress("Choosing patches", len(contributing), of=contributing):
        own = patches[image].astype(np.float32)
        covered = _coverage(own, all_vectors[:filled], all_ranks[:filled])
        own_ranks = np.full((per_image, quotas.shape[1]), ABSENT, np.int16)
        for bank in np.flatnonzero(quotas[image]):
            count = quotas[image, bank]
            own_ranks[_farthest_first(own, covered[bank], count), bank] = np.arange(count)
        is_picked = (own_ranks != ABSENT).any(axis=1)
        added = slice(filled, filled + is_picked.sum())
        all_vectors[added], all_ranks[added], images[added] = own[is_picked], own_ranks[is_picked], image
        filled = added.stop
    return Picks(all_vectors[start:filled].astype(patches.dtype), images[start:filled], all_ranks[start:filled])


def needed_to_cover(patches: np.ndarray, bank: np.ndarray, cosine: float) -> np.ndarray:
    """Which of the patches [P, D] the bank must gain, for every one of them to be at least that near to it."""
    patches = patches.astype(np.float32)
    covered = (patches @ bank.astype(np.float32).T).max(axis=1)
    picks = []
    while covered.min() < cosine:
        picks.append(pick := covered.argmin())
        covered = np.maximum(covered, patches @ patches[pick])
        covered[pick] = np.inf
    return np.array(picks, int)
