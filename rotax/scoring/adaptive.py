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
from jax.scipy.special import log_ndtr

from rotax.scoring import layout, pixels, texture
from rotax.scoring.extraction import Features
from rotax.scoring.scorer import Fitted, Scorer
from rotax.system.chunks import map_chunks, take_rows

# Of the terms, in the order above.
WEIGHTS_WITH_UP = np.array([1.0, 0.5, 0.3, 0.15, 0.15], np.float32)
WEIGHTS_WITHOUT_UP = np.array([0.3, 0.0, 0.5, 0.3, 1.0], np.float32)
# The shares of held-out images found upright, of which chance gives a quarter, between which the weights blend.
NO_UP, CLEAR_UP = 0.45, 0.65
FEWEST_HELD_OUT = 8  # Fewer would give no scale, and images that were trained on then have to do.


def _fit_terms(features: Features) -> Fitted:
    return layout.fit_places(features["last"]) | {"pixels": pixels.fit(features["pixels"])}


@jax.jit
def terms(fitted: Fitted, features: Features) -> Array:
    """[B, 5], from the `last` layouts [B, M, h, h, C], `negative` logits [B, M, kinds] and `pixels` [B, 21]."""
    neighbour, upright = layout.place_terms(fitted, features["last"]).T
    logits = features["negative"]
    negative = logits[..., 0] - jax.nn.logsumexp(logits[..., 1:], axis=-1)
    norm = jnp.log(jnp.linalg.norm(features["last"].mean(axis=(2, 3)), axis=-1) + 1e-6)
    usual_pixels = pixels.score(fitted["pixels"], features["pixels"])
    return jnp.column_stack([neighbour, upright, negative.mean(axis=1), norm.mean(axis=1), usual_pixels])


@jax.jit
def is_found_upright(fitted: Fitted, last: Array) -> Array:
    """bool [B]: whether the `upright` term is higher for each image than for any turn of it."""
    turns = [layout.turned_layouts(last, quarters) for quarters in range(4)]
    by_turn = jnp.stack([layout.upright_term(fitted, turned) for turned in turns])
    return by_turn[0] > by_turn[1:].max(axis=0)


def weights_for(upright_share: float) -> np.ndarray:
    trust = float(np.interp(upright_share, (NO_UP, CLEAR_UP), (0, 1)))
    return trust * WEIGHTS_WITH_UP + (1 - trust) * WEIGHTS_WITHOUT_UP


def fit(features: Features) -> Fitted:
    """The scales and the weights come from a first fit without the `held_out` images, which the last one takes in."""
    held_out = np.asarray(features["held_out"])
    if min(held_out.sum(), (~held_out).sum()) < FEWEST_HELD_OUT:
        held_out = texture.held_out_rows(len(held_out))
    without_them = jax.device_put(_fit_terms(take_rows(features, ~held_out)))

    def judge(chunk: Features) -> tuple[Array, Array]:
        return terms(without_them, chunk), is_found_upright(without_them, chunk["last"])

    unseen, upright = map_chunks(judge, take_rows(features, held_out), layout.CHUNK)
    return _fit_terms(features) | {
        "centres": unseen.mean(axis=0),
        "spreads": unseen.std(axis=0).clip(1e-3),
        "weights": weights_for(upright.mean()),
    }


def score(fitted: Fitted, features: Features) -> Array:
    """The sum over the terms t of w_t log Phi((t - centre_t) / spread_t)."""
    standardised = (terms(fitted, features) - fitted["centres"][None]) / fitted["spreads"][None]
    return (fitted["weights"][None] * log_ndtr(standardised)).sum(axis=1)


SCORER = Scorer(score, fit)
