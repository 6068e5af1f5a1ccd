"""The layout score, for any network that was trained to tell rotations apart. It is in neither paper.

It reads the network's layouts (see `networks/layouts.py`) of an image and of its mirror image, and adds three
terms:

- `neighbour`: how like the nearest normal image it is, place by place, in the last map.
- `upright`: how clearly it is upright, by a linear discriminant of the rotation on the last map.
- `texture`: how usual the mean of the earlier map is, under a Gaussian.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from rotax.networks.layers import unit
from rotax.networks.layouts import pool_to_grid, turn_layout
from rotax.scoring import texture
from rotax.scoring.extraction import Features
from rotax.scoring.neighbours import nearest
from rotax.scoring.scorer import Fitted, Scorer
from rotax.scoring.terms import CHUNK, Terms
from rotax.system.chunks import map_chunks

NEIGHBOUR_GRID, UPRIGHT_GRID = 4, 2
PRINCIPAL_AXES = 384
UPRIGHT_SHRINKAGE = 0.1
MOST_FOR_STATISTICS = 2000  # Images. More hardly change a covariance, and all of them still enter the bank.


def _vectors(layouts: Array) -> Array:
    """[B, M, h, h, C] -> unit vectors [B x M, h x h x C]."""
    return unit(jnp.asarray(layouts).reshape(len(layouts) * layouts.shape[1], -1))


def principal_axes(layouts: Array, count: int = PRINCIPAL_AXES, whitening: float = 0.5) -> np.ndarray:
    """The leading axes [D, A] of the uncentred layouts, each scaled so as to go that share of the way to whitening.

    The first is the mean direction. Shrinking it further than the second would forget what all normal images
    share.
    """
    from sklearn.utils.extmath import randomized_svd

    vectors = np.asarray(_vectors(layouts))
    _, singular_values, axes = randomized_svd(vectors, min(count, *vectors.shape), n_iter=1, random_state=0)
    relative = singular_values / max(singular_values[1], 1e-12)
    return axes.T * relative.clip(0.01, 1)[None] ** -whitening


@jax.jit
def embed(axes: Array, layouts: Array) -> Array:
    """[B, M, h, h, C] -> unit vectors [B, M, A] on the principal axes."""
    return unit(jnp.matmul(_vectors(layouts), axes, precision="highest")).reshape(*layouts.shape[:2], -1)


def _upright_direction(last: Array) -> np.ndarray:
    """Fisher's direction from the mean of all four rotations to that of the upright images."""
    pooled = pool_to_grid(last, UPRIGHT_GRID)
    by_rotation = np.stack([_vectors(turn_layout(pooled, quarters)) for quarters in range(4)])
    means = by_rotation.mean(axis=1)
    deviations = (by_rotation - means[:, None]).reshape(-1, means.shape[1])
    covariance = (deviations.T @ deviations).astype(np.float64) / len(deviations)
    mean_variance = max(covariance.diagonal().mean(), 1e-12)
    shrunk = (1 - UPRIGHT_SHRINKAGE) * covariance + UPRIGHT_SHRINKAGE * mean_variance * np.eye(len(covariance))
    return scipy.linalg.solve(shrunk, means[0] - means.mean(axis=0), assume_a="pos").astype(np.float32)


def fit_places(last: Array) -> Fitted:
    """For the two terms that read the last map place by place."""
    sample = last[:: math.ceil(len(last) / MOST_FOR_STATISTICS)]
    axes = principal_axes(sample)
    embedded = map_chunks(functools.partial(embed, jnp.asarray(axes)), last, CHUNK)
    return {"axes": axes, "bank": embedded.reshape(-1, axes.shape[1]), "upright": _upright_direction(sample)}


def upright_term(fitted: Fitted, last: Array) -> Array:
    by_layout = jnp.matmul(_vectors(pool_to_grid(last, UPRIGHT_GRID)), fitted["upright"], precision="highest")
    return by_layout.reshape(len(last), -1).mean(axis=1)


def place_terms(fitted: Fitted, last: Array) -> Array:
    """[B, 2]: `neighbour` and `upright`, each the mean over the image and its mirror image."""
    embedded = embed(fitted["axes"], last)
    neighbour = nearest(embedded.reshape(-1, embedded.shape[-1]), fitted["bank"])
    return jnp.column_stack([neighbour.reshape(len(last), -1).mean(axis=1), upright_term(fitted, last)])


def _fit_terms(features: Features) -> Fitted:
    return fit_places(features["last"]) | {"texture": texture.fit(features["earlier"][:, :, 0, 0])}


def _values(fitted: Fitted, features: Features) -> Array:
    usual_texture = texture.score(fitted["texture"], features["earlier"][:, :, 0, 0])
    return jnp.column_stack([place_terms(fitted, features["last"]), usual_texture])


def turned_layouts(layouts: Array, quarters: int) -> Array:
    """[B, M, h, h, C]. A turn of the image turns its mirror image the other way."""
    plain, mirrored = layouts[:, :1], layouts[:, 1:]
    return jnp.concatenate([turn_layout(plain, quarters), turn_layout(mirrored, -quarters)], axis=1)


def turned(features: Features, quarters: int) -> Features:
    return features | {name: turned_layouts(features[name], quarters) for name in ("earlier", "last")}


TERMS = Terms(("neighbour", "upright", "texture"), _fit_terms, _values, weights=(1.0, 0.7, texture.WEIGHT))
SCORER = Scorer(TERMS.score, TERMS.fit, turned)
