"""The window score of the short recipe, and the robust score, which first finds the image's pose. In no paper.

Both read an image and its mirror image, and join six terms:

- `neighbour`: the cosine from each window of the last map to the nearest window of any normal image, wherever
  that lies. One cell of the map is a quarter of the side, so this compares shifted copies with no further pass.
- `own`: UniCon's score, the cosine of the pooled features to their nearest neighbours.
- `upright`: by how much the rotation head prefers "upright" to its other labels.
- `negative`, `norm` and `pixels`: those of the adaptive score, whose rule for the weights they also follow.
"""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from rotax.networks.layers import unit
from rotax.scoring import adaptive, layout, pixels
from rotax.scoring.extraction import Features
from rotax.scoring.neighbours import nearest
from rotax.scoring.scorer import Fitted, Scorer
from rotax.scoring.terms import CHUNK, Terms, blend
from rotax.system.chunks import map_chunks

WINDOW = 3  # Cells on a side, of the map's four.
PRINCIPAL_AXES, WHITENING = 192, 0.35
OWN_NEIGHBOURS = 5
MOST_FOR_AXES = 500  # Images, of eight windows each.

NAMES = ("neighbour", "own", "upright", "negative", "norm", "pixels")
WEIGHTS_WITH_UP = (1.0, 0.4, 0.4, 0.1, 0.0, 0.1)
WEIGHTS_OF_POSED = (1.0, 0.15, 1.0, 0.2, 0.0, 0.2)
WEIGHTS_WITHOUT_UP = (0.3, 0.5, 0.0, 0.5, 0.3, 1.0)


def windows(last: Array) -> Array:
    """[B, M, h, h, C] -> [B, M x places, WINDOW, WINDOW, C]."""
    places = np.ndindex(*(side - WINDOW + 1 for side in last.shape[2:4]))
    cut = jnp.stack([last[:, :, top : top + WINDOW, left : left + WINDOW] for top, left in places], axis=2)
    return cut.reshape(len(last), -1, *cut.shape[3:])


def _pooled(last: Array) -> Array:
    return unit(last.mean(axis=(1, 2, 3)))


def _fit_terms(features: Features) -> Fitted:
    last = features["last"]
    sample = windows(last[:: math.ceil(len(last) / MOST_FOR_AXES)])
    axes = jnp.asarray(layout.principal_axes(sample, PRINCIPAL_AXES, WHITENING))
    bank = map_chunks(lambda chunk: layout.embed(axes, windows(chunk)), last, CHUNK)
    usual_pixels = pixels.fit(features["pixels"])
    return {"axes": axes, "bank": bank.reshape(-1, axes.shape[1]), "pooled": _pooled(last), "pixels": usual_pixels}


def _values(fitted: Fitted, features: Features, of_best_window: bool) -> Array:
    """[B, 6], from the `last` maps [B, M, h, h, C], `upright` [B, M], and what `adaptive.other_terms` reads."""
    last = features["last"]
    embedded = layout.embed(fitted["axes"], windows(last))
    cosines = nearest(embedded.reshape(-1, embedded.shape[-1]), fitted["bank"]).reshape(*last.shape[:2], -1)
    # Of an image that may be shifted, some windows hold what came in at the border.
    neighbour = cosines.max(axis=2) if of_best_window else cosines.mean(axis=2)
    own = nearest(_pooled(last), fitted["pooled"], OWN_NEIGHBOURS)
    upright = features["upright"].mean(axis=1)
    return jnp.column_stack([neighbour.mean(axis=1), own, upright, adaptive.other_terms(fitted, features)])


def _terms(with_up: tuple[float, ...], of_best_window: bool) -> Terms:
    def weights(fitted: Fitted, unseen: Features) -> np.ndarray:
        at_shares = {adaptive.NO_UP: WEIGHTS_WITHOUT_UP, adaptive.CLEAR_UP: with_up}
        return blend(float(unseen["is_found_upright"].mean()), at_shares)

    values = functools.partial(_values, of_best_window=of_best_window)
    return Terms(NAMES, _fit_terms, values, weights, by_fisher=True)


TERMS, ROBUST_TERMS = _terms(WEIGHTS_WITH_UP, of_best_window=False), _terms(WEIGHTS_OF_POSED, of_best_window=True)
SCORER, ROBUST_SCORER = Scorer(TERMS.score, TERMS.fit), Scorer(ROBUST_TERMS.score, ROBUST_TERMS.fit)
