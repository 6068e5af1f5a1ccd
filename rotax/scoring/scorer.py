"""What turns features into normality, and its settings."""

import dataclasses
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array

from rotax.scoring.extraction import Features
from rotax.scoring.patch_maps import image_score
from rotax.system.keys import key, one_of

Fitted = dict[str, Any]  # Arrays learnt from the normal images' features. They are stored in the model file.
Values = TypeVar("Values")
SHORT_RECIPE_SCORES = ("windows", "robust", "adaptive")
LAYOUT_SCORES = ("layout", *SHORT_RECIPE_SCORES)
ADDED_SCORES = (*LAYOUT_SCORES, "margin")  # In neither paper.
INVARIANCES = ("none", "quarter-turns", "any-angle", "shifts", "shifts-and-turns")
WITH_TURNS = ("quarter-turns", "any-angle", "shifts-and-turns")
WITH_SHIFTS = ("shifts", "shifts-and-turns")


@dataclasses.dataclass(frozen=True)
class ScoreSettings:
    detector: str = one_of("own", "knn", "kde", "gaussian", "ocsvm", *ADDED_SCORES)  # "own" is the paper's.
    neighbours: int = key(1, low=1, high=1000)
    views: int = 10  # Random test views of each image; 0 is the image itself.
    crop_area: float = key(0.54, low=0.01, high=1)  # Of those views.
    max_fit: int = 0  # The most normal images that the scorer is fitted to; 0 is all.
    search: str = one_of(*INVARIANCES)  # The viewpoints of an image that are tried.
    angles: int = key(12, low=8, high=360)
    depth: str = one_of("last", "middle", "early")  # Of the layers that `patch` reads.
    smooth: bool = False  # Whether it smooths its map before it takes the worst patches.

    @property
    def searched_turns(self) -> int:
        if self.search not in WITH_TURNS:
            return 1
        return self.angles if self.search == "any-angle" else 4

    @property
    def searches_shifts(self) -> bool:
        return self.search in WITH_SHIFTS


class Details(NamedTuple, Generic[Values]):
    normality: Values  # [B]
    maps: Values  # Normality by patch [B, h, w], as it lies on the image. For a method without maps, [B] again.
    by_patch: Values  # The same, as the patches lie in the features.
    values: Values  # [B, T]: the terms, of a score that has several to show.

    @staticmethod
    def of(scores: Array) -> "Details":
        """From normality [B], or a map of it."""
        return Details(image_score(scores), scores, scores, jnp.zeros((len(scores), 0)))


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
