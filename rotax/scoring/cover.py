"""A bank that covers the normal patches, so that a rare one is kept and a common one is not kept a thousand times."""

import numpy as np

from rotax.system.progress import Progress

CANDIDATES_PER_PLACE = 3


def _farthest_first(patches: np.ndarray, bank: np.ndarray, count: int) -> list[int]:
    """The greedy k-centre rule: each pick is the patch least like anything in the bank or picked before it."""
    covered = (patches @ bank.T).max(axis=1, initial=-1)
    candidates = np.argsort(covered, kind="stable")[: CANDIDATES_PER_PLACE * count if len(bank) else None]
    covered, between = covered[candidates], patches[candidates] @ patches[candidates].T
    picks = []
    for _ in range(count):
        picks.append(candidates[pick := covered.argmin()])
        covered = np.maximum(covered, between[pick])
        covered[pick] = np.inf
    return picks


def cover(patches: np.ndarray, size: int, earlier: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """About `size` of the unit vectors [N, P, D] of N images, and the image that each is from.

    Each image in turn adds an equal number of its patches, those that the bank covers worst. That takes one pass, and
    can go on from an `earlier` bank.
    """
    images, per_image, width = patches.shape
    each = int(np.clip(round(size / images), 1, per_image))
    earlier = np.empty((0, width)) if earlier is None else earlier
    bank = np.concatenate([earlier, np.zeros((images * each, width), np.float32)], dtype=np.float32)
    with Progress("Choosing patches", images) as progress:
        for row, filled in enumerate(range(len(earlier), len(bank), each)):
            own = patches[row].astype(np.float32)
            bank[filled : filled + each] = own if each == per_image else own[_farthest_first(own, bank[:filled], each)]
            progress.advance()
    return bank[len(earlier) :].astype(patches.dtype), np.arange(images).repeat(each)
