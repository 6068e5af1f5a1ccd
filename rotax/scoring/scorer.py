"""What turns features into normality."""

import dataclasses
from collections.abc import Callable
from typing import Any

from jax import Array

from rotax.scoring.extraction import Features

Fitted = dict[str, Any]  # Arrays learnt from the normal images' features. They are stored in the model file.


@dataclasses.dataclass(frozen=True)
class Scorer:
    """`score` is pure, and maps features [B, ...] to normality [B], or to a map of it [B, h, w].

    `fit` is left out where the network alone gives the score. `turned` gives the features of an image after some
    quarter turns from those before, where that is only a re-indexing; viewpoint search is then nearly free.
    """

    score: Callable[[Fitted, Features], Array]
    fit: Callable[[Features], Fitted] | None = None
    turned: Callable[[Features, int], Features] | None = None
