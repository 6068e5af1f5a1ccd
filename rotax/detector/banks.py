"""The banks of a detector: the one that scores, and one for each fold that was built without that fold.

Taking a fold's patches out of the finished bank would not do. Later images added only what earlier ones did not
cover, so that would leave holes just where the fold's own patches lie, and its scores would come out too low.

A model has banks of PATCHES, of IMAGES, or for `auto` of both. There an image's vector has its texture at its end.
"""

from typing import Any, NamedTuple

import numpy as np

from rotax.methods import auto
from rotax.methods.neighbours import BANK_PATCHES
from rotax.methods.registry import METHODS
from rotax.model import Model
from rotax.networks.layers import unit
from rotax.scoring.cover import ABSENT, cover, needed_to_cover, quota
from rotax.scoring.extraction import Features
from rotax.scoring.groups import group_folds

FOLDS = 10
PATCHES, IMAGES = "patches", "images"

Vectors = dict[str, np.ndarray]  # By kind of bank, [N, P, D]: each image's patches, or its one vector.


def is_auto(model: Model) -> bool:
    return model.plan.method.name == "auto"


def folds_of(model: Model, groups: np.ndarray) -> list[np.ndarray]:
    """A bool mask [N] for each fold. A bank of patches cannot forget, so there a group never changes fold."""
    if not METHODS[model.plan.method.name].compares_patches:
        return group_folds(groups, FOLDS, model.seed)
    # Each round of ten starts one fold later, so that the parts from a mould of ten cavities mix too.
    fold_of_image = (groups + groups // FOLDS) % FOLDS
    return [fold_of_image == fold for fold in range(FOLDS)]


def vectors_of(features: Features) -> Vectors:
    vectors = {}
    if "patches" in features:
        patches = np.asarray(features["patches"])
        vectors[PATCHES] = patches.reshape(len(patches), -1, patches.shape[-1])
    if "features" in features:
        textures = [features["texture"][:, None]] if "texture" in features else []
        vectors[IMAGES] = np.concatenate([unit(features["features"]), *textures], axis=-1)
    return vectors


def image_features(model: Model, vectors: np.ndarray) -> dict[str, Any]:
    """Back from the rows [N, D] of a bank of IMAGES."""
    wholes, textures = np.split(vectors, [model.descriptor_width], axis=1)
    return {"features": wholes[:, None], "texture": textures}


class Banks(NamedTuple):
    """Every vector that is in any of the banks, once."""

    vectors: np.ndarray  # [U, D]
    owners: np.ndarray  # [U]: the row, in the training record, of the image that each is from.
    copies: np.ndarray  # [U]: 0 if it is from the image itself, or else the serial number of a turned copy.
    ranks: np.ndarray  # [U, 1 + FOLDS], as in `cover`: in the bank that scores, and then in each fold's.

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


Memory = dict[str, Banks]  # By kind.


def memory_of(model: Model) -> Memory:
    memory = {kind: Banks(**columns) for kind, columns in (model.history.banks or {}).items()}
    if stored := memory.get(PATCHES):
        memory[PATCHES] = stored._replace(vectors=np.concatenate([model.fitted["bank"], stored.vectors]))
    return memory


def without(memory: Memory, is_left_out: np.ndarray) -> Memory:
    """Without the vectors of some of the record's images, bool [N]."""
    return {kind: banks.take(~is_left_out[banks.owners]) for kind, banks in memory.items()}


def _scoring_with(model: Model, memory: Memory, column: int) -> Model:
    held = {kind: banks.take(banks.ranks[:, column] != ABSENT) for kind, banks in memory.items()}
    if PATCHES not in held:
        return model.replace(fitted={"bank": held[IMAGES].vectors[None]})  # For its one view of each image.
    fitted = {"bank": held[PATCHES].vectors}
    if IMAGES in held:
        features = image_features(model, held[IMAGES].vectors)
        wholes = np.ascontiguousarray(features["features"][:, 0])
        # The weights and the scales are those of the last calibration, if there was one.
        unscaled = auto.scales(wholes[:0]) | {"weights": auto.weights(model.plan.method.network.name, wholes)}
        fitted = unscaled | model.fitted | fitted | auto.fit_images(wholes, features["texture"])
    return model.replace(fitted=fitted)


def with_memory(model: Model, memory: Memory) -> Model:
    """The patches of the bank that scores are stored once, and the model's history holds only the others."""
    stored = dict(memory)
    if patches := memory.get(PATCHES):
        is_other = patches.ranks[:, 0] == ABSENT
        stored[PATCHES] = patches.take(np.argsort(is_other, kind="stable"))._replace(vectors=patches.vectors[is_other])
    history = model.history._replace(banks={kind: banks._asdict() for kind, banks in stored.items()})
    return _scoring_with(model, memory, 0).replace(history=history)


def without_fold(model: Model, memory: Memory, number: int, is_in_fold: np.ndarray) -> Model:
    """A model that never saw the images of that fold, bool [N]."""
    return _scoring_with(model, without(memory, is_in_fold), 1 + number)


def grown(
    model: Model, earlier: Memory, vectors: Vectors, *, owners: np.ndarray, copies: np.ndarray, folds: list[np.ndarray]
) -> Memory:
    """With the `vectors` of M more images and copies. The masks of the folds are over the record's rows."""
    memory = {kind: Banks.whole(new[:0, 0], owners[:0], copies[:0]) for kind, new in vectors.items()} | earlier
    if IMAGES in vectors:
        memory[IMAGES] = memory[IMAGES].joined(Banks.whole(vectors[IMAGES][:, 0], owners, copies))
    if PATCHES in vectors:
        banks, size = memory[PATCHES], auto.BANK_PATCHES if is_auto(model) else BANK_PATCHES
        is_used = np.isin(np.arange(len(owners)), model.rows_to_fit(len(owners)))
        adds_to = np.stack([is_used, *(is_used & ~fold[owners] for fold in folds)], axis=1)
        each = quota(size, banks.images_in_each() + adds_to.sum(axis=0), vectors[PATCHES].shape[1])
        # Earlier images make room by giving up their last picks, so a bank keeps its size.
        ranks = np.where(banks.ranks < each, banks.ranks, ABSENT).astype(np.int16)
        banks = banks._replace(ranks=ranks).take((ranks != ABSENT).any(axis=1))
        picks = cover(vectors[PATCHES], adds_to * each, banks.vectors, banks.ranks)
        memory[PATCHES] = banks.joined(Banks(picks.vectors, owners[picks.images], copies[picks.images], picks.ranks))
    return memory


def _usual_cosine(model: Model) -> float:
    """Of the worst patches of a typical good image."""
    if is_auto(model):
        return 1 + auto.FLOOR - float(np.exp(-model.fitted["centres"][auto.NAMES.index(auto.PATCHES)]))
    assert model.calibration.threshold is not None
    return max(float(np.median(model.calibration.scores)), model.calibration.threshold)


def with_false_alarm(model: Model, memory: Memory, vectors: Vectors, owner: int) -> Memory:
    """With as little of one image's vectors [P, D] as makes it pass. Only the bank that scores gets them."""
    larger = {}
    for kind, banks in memory.items():
        own = vectors[kind]
        if kind == IMAGES:
            # A score is a mean over several neighbours, and the others might be too far away.
            own = own.repeat(model.plan.method.score.neighbours, axis=0)
        else:
            own = own[needed_to_cover(own, banks.vectors[banks.ranks[:, 0] != ABSENT], _usual_cosine(model))]
        added = Banks.whole(own, np.full(len(own), owner), np.zeros(len(own)))
        added.ranks[:, 1:] = ABSENT
        larger[kind] = banks.joined(added)
    return larger
