"""The adaptive score, which trusts a network's sense of "up" as far as the normal images justify.

It is in no paper. It has five terms, each the mean over an image and its mirror image:

- `neighbour` and `upright`: those of the layout score.
- `negative`: the log-odds that the image is none of the short recipe's negatives.
- `norm`: the log length of the features, which is large for what a contrastive network knows well, as in CSI.
- `pixels`: how usual its colours and textures are, under a Gaussian that needs no network.

Normal images that were kept out of training give each term its scale, and tell how much "up" the class has. The
terms' p-values are then joined by Fisher's method, with weights.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rotax.scoring import layout, pixels
from rotax.scoring.extraction import Features
from rotax.scoring.scorer import Fitted, Scorer
from rotax.scoring.terms import CHUNK, Terms, blend
from rotax.system.chunks import map_chunks

NAMES = ("neighbour", "upright", "negative", "norm", "pixels")
WEIGHTS_WITH_UP = (1.0, 0.5, 0.3, 0.15, 0.15)
WEIGHTS_WITHOUT_UP = (0.3, 0.0, 0.5, 0.3, 1.0)
# The shares of held-out images found upright, of which chance gives a quarter, between which the weights blend.
NO_UP, CLEAR_UP = 0.45, 0.65


def _fit_terms(features: Features) -> Fitted:
    return layout.fit_places(features["last"]) | {"pixels": pixels.fit(features["pixels"])}


def other_terms(fitted: Fitted, features: Features) -> Array:
    """[B, 3], from the `negative` logits [B, M, kinds], the `last` maps [B, M, h, h, C] and `pixels` [B, 21]."""
    logits = features["negative"]
    negative = logits[..., 0] - jax.nn.logsumexp(logits[..., 1:], axis=-1)
    norm = jnp.log(jnp.linalg.norm(features["last"].mean(axis=(2, 3)), axis=-1) + 1e-6)
    usual_pixels = pixels.score(fitted["pixels"], features["pixels"])
    return jnp.column_stack([negative.mean(axis=1), norm.mean(axis=1), usual_pixels])


def _values(fitted: Fitted, features: Features) -> Array:
    return jnp.column_stack([layout.place_terms(fitted, features["last"]), other_terms(fitted, features)])


@jax.jit
def is_found_upright(fitted: Fitted, last: Array) -> Array:
    """bool [B]: whether the `upright` term is higher for each image than for any turn of it."""
    turns = [layout.turned_layouts(last, quarters) for quarters in range(4)]
    by_turn = jnp.stack([layout.upright_term(fitted, turned) for turned in turns])
    return by_turn[0] > by_turn[1:].max(axis=0)


def _weights(fitted: Fitted, unseen: Features) -> np.ndarray:
    upright = map_chunks(lambda last: is_found_upright(fitted, last), unseen["last"], CHUNK)
    return blend(upright.mean(), {NO_UP: WEIGHTS_WITHOUT_UP, CLEAR_UP: WEIGHTS_WITH_UP})


TERMS = Terms(NAMES, _fit_terms, _values, _weights, by_fisher=True)
SCORER = Scorer(TERMS.score, TERMS.fit)
