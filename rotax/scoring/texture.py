"""How usual an image's colours and textures are, wherever they lie: a Gaussian on the mean of an earlier map."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array

from rotax.networks.layers import unit
from rotax.scoring.detectors import score_gaussian, whitening
from rotax.scoring.extraction import Features
from rotax.scoring.scorer import Fitted, Scorer

WEIGHT = 0.4  # For a spread of one, beside a score's main term.
SHRINKAGE = 0.02
HELD_OUT_EVERY = 5


def _vectors(means: Array) -> Array:
    return unit(jnp.asarray(means).reshape(-1, means.shape[-1]))


def fit(means: Array) -> Fitted:
    """To the means [N, V, C] of V views of each normal image."""
    mean, matrix = whitening(np.asarray(_vectors(means)), SHRINKAGE)
    return {"mean": mean, "whitening": matrix}


def score(fitted: Fitted, means: Array) -> Array:
    """[B, V, C] -> [B]: minus the log of the squared Mahalanobis distance, averaged over the views."""
    squared_distances = -score_gaussian(fitted, _vectors(means))
    return -jnp.log(squared_distances + 1e-6).reshape(len(means), -1).mean(axis=1)


def held_out_rows(count: int) -> np.ndarray:
    """bool [count]: the normal images that give a term its scale, by being left out of a first fit."""
    return np.arange(count) % HELD_OUT_EVERY == 0


def added_to(main: Scorer) -> Scorer:
    """A score that needs no fitting, plus that of the features' `texture` [B, V, C] divided by its spread."""

    def fit_texture(features: Features) -> Fitted:
        means = features["texture"]
        held_out = held_out_rows(len(means))
        unseen = score(fit(means[~held_out]), means[held_out])
        return {"texture": fit(means), "spread": np.asarray(unseen.std()).clip(1e-3)}

    def score_both(fitted: Fitted, features: Features) -> Array:
        texture = score(fitted["texture"], features["texture"])
        return main.score({}, features) + WEIGHT * texture / fitted["spread"]

    return dataclasses.replace(main, score=score_both, fit=fit_texture)
