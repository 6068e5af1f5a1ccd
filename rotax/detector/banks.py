"""The banks of `knn` and `patch`: the one that scores, and one for each fold that was built without that fold.

Taking a fold's patches out of the finished bank would not do. Later images added only what earlier ones did not
cover, so that would leave holes just where the fold's own patches lie, and its scores would come out too low.
"""

from typing import NamedTuple

import numpy as np

from rotax.methods.neighbours import BANK_PATCHES
from rotax.methods.registry import METHODS
from rotax.model import Model
from rotax.networks.layers import unit
from rotax.scoring.cover import ABSENT, cover, needed_to_cover, quota
from rotax.scoring.extraction import Features
from rotax.scoring.groups import group_folds

FOLDS = 10


def has_patches(model: Model) -> bool:
    return METHODS[model.plan.method.name].compares_patches


def folds_of(model: Model, groups: np.ndarray) -> list[np.ndarray]:
    """A bool mask [N] for each fold. A bank of patches cannot forget, so there a group never changes fold."""
    if not has_patches(model):
        return group_folds(groups, FOLDS, model.seed)
    # Each round of ten starts one fold later, so that the parts from a mould of ten cavities mix too.
    fold_of_image = (groups + groups // FOLDS) % FOLDS
    return [fold_of_image == fold for fold in range(FOLDS)]


def vectors_of(model: Model, features: Features) -> np.ndarray:
    """Unit vectors [N, P, D]: each image's patches, or its one vector."""
    if not has_patches(model):
        return np.asarray(unit(features["features"]))
    patches = np.asarray(features["patches"])
    return patches.reshape(len(patches), -1, patches.shape[-1])


class Banks(NamedTuple):
    """Every vector that is in any of the banks, once."""

    vectors: np.ndarray  # [U, D]
    owners: np.ndarray  # [U]: the row, in the training record, of the image that each is from.
    copies: np.ndarray  # [U]: 0 if it is from the image itself, or else the serial number of a turned copy.
    ranks: np.ndarray  # [U, 1 + FOLDS], as in `cover`: in the bank that scores, and then in each fold's.

    @classmethod
    def of(cls, model: Model) -> "Banks":
        bank, owners = model.fitted["bank"], model.fitted["owners"].ravel()
        vectors = bank.reshape(-1, bank.shape[-1])
        if not model.history.fold_banks:
            # Format 2 kept only the bank that scores. At rank 0, none of its patches is ever dropped.
            return cls.whole(vectors, owners, np.zeros_like(owners))
        stored = cls(**model.history.fold_banks)
        return stored._replace(vectors=np.concatenate([vectors, stored.vectors]))

    @classmethod
    def whole(cls, vectors: np.ndarray, owners: np.ndarray, copies: np.ndarray) -> "Banks":
        """With every vector in every bank."""
        ranks = np.zeros((len(vectors), 1 + FOLDS), np.int16)
        return cls(vectors, owners.astype(np.int32), copies.astype(np.int32), ranks)

    def take(self, rows: np.ndarray) -> "Banks":
        return Banks(*(column[rows] for column in self))

    def joined(self, other: "Banks") -> "Banks":
        return Banks(*(np.concatenate(pair, dtype=pair[0].dtype) for pair in zip(self, other, strict=True)))

    def with_copies(self, most: int) -> "Banks":
        """With only so many of the turned copies, the earliest."""
        return self.take(np.isin(self.copies, np.unique(np.append(self.copies, 0))[: 1 + most]))

    def images_in_each(self) -> np.ndarray:
        """[1 + FOLDS], counting a turned copy as an image."""
        _, images = np.unique(np.stack([self.owners, self.copies], axis=1), axis=0, return_inverse=True)
        return np.array([len(np.unique(images.ravel()[is_held])) for is_held in self.ranks.T != ABSENT])


def _scoring_with(model: Model, vectors: np.ndarray, owners: np.ndarray) -> Model:
    if has_patches(model):
        return model.replace(fitted={"bank": vectors, "owners": owners})
    return model.replace(fitted={"bank": vectors[None], "owners": owners[None]})  # For its one view of each image.


def with_banks(model: Model, banks: Banks) -> Model:
    """The vectors of the bank that scores are stored once, and the model's `fold_banks` hold only the others."""
    banks = banks.take(np.argsort(banks.ranks[:, 0] == ABSENT, kind="stable"))
    count = (banks.ranks[:, 0] != ABSENT).sum()
    model = _scoring_with(model, banks.vectors[:count].copy(), banks.owners[:count])
    others = banks._replace(vectors=banks.vectors[count:].copy())
    return model.replace(history=model.history._replace(fold_banks=others._asdict()))


def without_fold(model: Model, banks: Banks, number: int, is_in_fold: np.ndarray) -> Model:
    """A model that never saw the images of that fold, bool [N]."""
    is_held = banks.ranks != ABSENT
    rows = np.flatnonzero(is_held[:, 1 + number] & ~is_in_fold[banks.owners])
    # Rows of zeros resemble nothing. They give every fold's bank one shape, which is compiled once.
    padding = is_held.sum(axis=0).max() - len(rows)
    vectors = np.pad(banks.vectors[rows], ((0, padding), (0, 0)))
    return _scoring_with(model, vectors, np.pad(banks.owners[rows], (0, padding)))


def grown(
    model: Model,
    earlier: Banks,
    vectors: np.ndarray,
    *,
    owners: np.ndarray,
    copies: np.ndarray,
    folds: list[np.ndarray],
    left_out: np.ndarray,
) -> Banks:
    """With the `vectors` [M, P, D] of more images and copies. The masks are over the record's rows."""
    earlier = earlier.take(~left_out[earlier.owners])
    is_used = ~left_out[owners]
    if not has_patches(model):
        return earlier.joined(Banks.whole(vectors[is_used, 0], owners[is_used], copies[is_used]))

    is_used &= np.isin(np.arange(len(owners)), model.rows_to_fit(len(owners)))
    adds_to = np.stack([is_used, *(is_used & ~fold[owners] for fold in folds)], axis=1)
    each = quota(BANK_PATCHES, earlier.images_in_each() + adds_to.sum(axis=0), vectors.shape[1])
    # Earlier images make room by giving up their last picks, so a bank keeps its size.
    ranks = np.where(earlier.ranks < each, earlier.ranks, ABSENT).astype(np.int16)
    earlier = earlier._replace(ranks=ranks).take((ranks != ABSENT).any(axis=1))
    picks = cover(vectors, adds_to * each, earlier.vectors, earlier.ranks)
    return earlier.joined(Banks(picks.vectors, owners[picks.images], copies[picks.images], picks.ranks))


def with_false_alarm(model: Model, banks: Banks, vectors: np.ndarray, owner: int) -> Banks:
    """With as little of an image's vectors [P, D] as makes it pass. Only the bank that scores gets them."""
    assert len(model.calibration.scores) and model.calibration.threshold is not None
    if has_patches(model):
        usual_score = max(float(np.median(model.calibration.scores)), model.calibration.threshold)
        vectors = vectors[needed_to_cover(vectors, banks.vectors[banks.ranks[:, 0] != ABSENT], usual_score)]
    # A score is a mean over several neighbours, and the others might be too far away.
    vectors = vectors.repeat(model.plan.method.score.neighbours, axis=0)
    added = Banks.whole(vectors, np.full(len(vectors), owner), np.zeros(len(vectors)))
    added.ranks[:, 1:] = ABSENT
    return banks.joined(added)
