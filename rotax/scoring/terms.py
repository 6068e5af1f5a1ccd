"""A score that is made of named terms, each of which is higher for a more normal image.

Terms have no common unit, and an image is its own nearest neighbour. So each term is standardised by its centre
and spread on normal images that a first fit left out. The score is the weighted sum of the standardised terms,
or by Fisher's method that of their log p-values, under which one low term is enough to flag an image.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special

from rotax.scoring.extraction import Features
from rotax.scoring.scorer import Fitted
from rotax.system.chunks import map_chunks, row_count, take_rows

CHUNK = 64  # Images whose features are copied to the device at once.
SMALLEST_SPREAD = 1e-3
FEWEST_HELD_OUT = 8  # Fewer would give no scale, and every fifth image then has to do.

# Outside `jit`, its two dozen operations would each be compiled for every number of images.
log_ndtr = jax.jit(special.log_ndtr)

# From the first fit and the features of the images that it left out, to the weights [T].
Rule = Callable[[Fitted, Features], np.ndarray]


def scales(unseen: np.ndarray) -> Fitted:
    """From the terms [N, T] of normal images that they were not fitted to."""
    return {"centres": unseen.mean(axis=0), "spreads": unseen.std(axis=0).clip(SMALLEST_SPREAD)}


def blend(measure: float, weights_at: Mapping[float, Sequence[float]]) -> np.ndarray:
    """Weights [T] that pass linearly between those given at ascending values of a measure of the normal images."""
    by_term = np.transpose(list(weights_at.values()))
    return np.array([np.interp(measure, list(weights_at), weights) for weights in by_term], np.float32)


def _held_out(features: Features) -> np.ndarray:
    """bool [N]. The features' own `held_out` marks the images that the network did not train on either."""
    marked = np.asarray(features.get("held_out", False))
    if min(marked.sum(), (~marked).sum()) >= FEWEST_HELD_OUT:
        return marked
    return np.arange(row_count(features)) % 5 == 0


@dataclasses.dataclass(frozen=True, eq=False)
class Terms:
    """`fit_terms` learns from normal images, and the pure `values` then gives [B, T] in the order of `names`."""

    names: tuple[str, ...]
    fit_terms: Callable[[Features], Fitted]
    values: Callable[[Fitted, Features], Array]
    weights: tuple[float, ...] | Rule
    by_fisher: bool = False

    def fit(self, features: Features) -> Fitted:
        """The scales, and a rule's weights, come from a first fit. The last one takes in every image."""
        held_out = _held_out(features)
        first, unseen = jax.device_put(self.fit_terms(take_rows(features, ~held_out))), take_rows(features, held_out)
        values = jax.jit(self.values)
        fitted = self.fit_terms(features) | scales(map_chunks(lambda chunk: values(first, chunk), unseen, CHUNK))
        if callable(self.weights):
            fitted["weights"] = self.weights(first, unseen)
        return fitted

    def parts(self, fitted: Fitted, values: Array | np.ndarray) -> Array:
        """[B, T]: what each of the `values` adds to its image's score."""
        weights = fitted["weights"] if callable(self.weights) else jnp.array(self.weights)
        standardised = (values - fitted["centres"][None]) / fitted["spreads"][None]
        return weights[None] * (log_ndtr(standardised) if self.by_fisher else standardised)

    def score(self, fitted: Fitted, features: Features) -> Array:
        return self.parts(fitted, self.values(fitted, features)).sum(axis=1)

    def blamed(self, parts: Array) -> list[str]:
        """For each image, the term that lowers its score most."""
        return [self.names[term] for term in np.asarray(parts).argmin(axis=1)]
