"""What turns features into normality."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from rotax.scoring.extraction import Features
from rotax.scoring.patch_maps import image_score

Fitted = dict[str, Any]  # Arrays learnt from the normal images' features. They are stored in the model file.


class Details(NamedTuple):
    normality: Array  # [B]
    maps: Array  # Normality by patch [B, h, w], as it lies on the image. For a method without maps, [B] again.
    by_patch: Array  # The same, as the patches lie in the features.
    values: Array  # [B, T]: the terms, of a score that has several to show.

    @classmethod
    def of(cls, scores: Array) -> "Details":
        """From normality [B], or a map of it."""
        return cls(image_score(scores), scores, scores, jnp.zeros((len(scores), 0)))


@dataclasses.dataclass(frozen=True)
class Scorer:
    """`score` is pure, and maps features [B, ...] to normality [B], or to a map of it [B, h, w].

    `fit` is left out where the network alone gives the score. `turned` gives the features of an image after some
    quarter turns from those before, where that is only a re-indexing; viewpoint search is then nearly free.
    `explain` stands in for `score` where there is more to say. `prepare` may reshape what was fitted for either.
    """

    score: Callable[[Fitted, Features], Array]
    fit: Callable[[Features], Fitted] | None = None
    turned: Callable[[Features, int], Features] | None = None
    explain: Callable[[Fitted, Features], Details] | None = None
    prepare: Callable[[Fitted], Fitted] = dict

    def details(self, fitted: Fitted, features: Features) -> Details:
        return self.explain(fitted, features) if self.explain else Details.of(self.score(fitted, features))
