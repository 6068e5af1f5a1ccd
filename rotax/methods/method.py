"""A method is its training phases plus a way to score. It knows nothing of devices, files or the loop."""

from collections.abc import Callable
from typing import NamedTuple

from jax import Array

from rotax.scoring.extraction import Extractor, Features
from rotax.scoring.scorer import Scorer
from rotax.training.phase import Phase


class Method(NamedTuple):
    """The extractor runs with the last phase's variables, or with pretrained ones if there is no phase."""

    phases: tuple[Phase, ...]
    extractor: Extractor
    scorer: Scorer
    # For a method that predicts rotations: its features -> the logits [B, 4, 4] of each image's four rotations.
    rotation_logits: Callable[[Features], Array] | None = None
