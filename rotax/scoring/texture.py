"""How usual an image's colours and textures are, wherever they lie: a Gaussian on the mean of an earlier map."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array

from rotax.networks.layers import unit
from rotax.scoring.detectors import fit_gaussian, score_gaussian
from rotax.scoring.extraction import Features
from rotax.scoring.scorer import Fitted, Scorer
from rotax.scoring.terms import Terms

WEIGHT = 0.4  # For a spread of one, beside a score's main term.
SHRINKAGE = 0.02


def _vectors(means: Array) -> Array:
    return unit(jnp.asarray(means).reshape(-1, means.shape[-1]))


def fit(means: Array) -> Fitted:
    """To the means [N, V, C] of V views of each normal image."""
    return fit_gaussian(np.asarray(_vectors(means)), SHRINKAGE)


def score(fitted: Fitted, means: Array) -> Array:
    """[B, V, C] -> [B]: minus the log of the squared Mahalanobis distance, averaged over the views."""
    squared_distances = -score_gaussian(fitted, _vectors(means))
    return -jnp.log(squared_distances + 1e-6).reshape(len(means), -1).mean(axis=1)


def _fit_term(features: Features) -> Fitted:
    return {"texture": fit(features["texture"])}


def _value(fitted: Fitted, features: Features) -> Array:
    return score(fitted["texture"], features["texture"])[:, None]


TERM = Terms(("texture",), _fit_term, _value, weights=(WEIGHT,))


def added_to(main: Scorer) -> Scorer:
    """A score that needs no fitting, plus that of the features' `texture` [B, V, C] divided by its spread."""

    def fit_texture(features: Features) -> Fitted:
        fitted = TERM.fit(features)
        return {"texture": fitted["texture"], "spread": fitted["spreads"].reshape(())}

    def score_both(fitted: Fitted, features: Features) -> Array:
        texture = score(fitted["texture"], features["texture"])
        return main.score({}, features) + WEIGHT * texture / fitted["spread"]

    return dataclasses.replace(main, score=score_both, fit=fit_texture)
