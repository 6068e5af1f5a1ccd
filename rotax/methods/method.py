"""What a method is built from, and what it is: phases of training and a way to score. It knows of no device or file."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array

from rotax.networks.encoders import NetworkSettings
from rotax.scoring.extraction import Extractor, Features
from rotax.scoring.scorer import Scorer, ScoreSettings
from rotax.system.keys import key, one_of
from rotax.training.phase import Phase
from rotax.training.settings import Optimisation
from rotax.transforms.views import Augmentation


@dataclasses.dataclass(frozen=True)
class LossSettings:
    objective: str = one_of("own", "rotation_head", "crops", "turned_crops")  # "own" is the loss of the paper.
    temperature: float = key(0.5, low=1e-3)
    contrast_weight: float = 1.0
    contrast_crops: int = key(4, low=1, high=4)  # How many of the small crops enter the method's own contrast.
    mask_head: bool = True  # UniCon's rotation head does not predict a preserving rotation.
    rotation_weight: float = 0.0
    negative_weight: float = 0.0
    crop_weight: float = 0.5
    instance_weight: float = 0.0  # Of a contrast of instances, among the crops' losses.
    shift_weight: float = 1.0  # Of MGT's shift heads, beside its rotation head.
    likelihood_weight: float = 1e-4  # GROC-CL's nu.
    separation_weight: float = 0.0  # PNDA's lambda.


@dataclasses.dataclass(frozen=True)
class Learning:
    """What decides a trained network. Stage I has one of these, and so has every method."""

    network: NetworkSettings
    augment: Augmentation
    train: Optimisation
    loss: LossSettings


@dataclasses.dataclass(frozen=True)
class MethodSettings(Learning):
    name: str
    score: ScoreSettings
    options: Any  # An instance of a plug-in's own dataclass of hyperparameters, or None.
    transformations: str = "rotation"  # The name of the set whose columns an example's mask has.
    code: str = ""  # The digest of a plug-in's files when these settings were made.

    def with_own_score(self) -> "MethodSettings":
        """The same training, scored as the method's paper does."""
        return dataclasses.replace(self, score=dataclasses.replace(self.score, detector="own"))


class Method(NamedTuple):
    """The extractor runs with the last phase's variables, or with pretrained ones if there is no phase."""

    phases: tuple[Phase, ...]
    extractor: Extractor
    scorer: Scorer
    # For a method that predicts rotations: its features -> the logits [B, 4, 4] of each image's four rotations.
    rotation_logits: Callable[[Features], Array] | None = None
