"""A run, with every setting resolved and typed. `rotax.config` makes it, and the code below takes it apart."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from rotax.methods.settings import Learning, MethodSettings
from rotax.scoring.settings import Patches
from rotax.training.settings import System

MIN_IMAGES = 8  # The fewest that anything is fitted to.


@dataclasses.dataclass(frozen=True)
class DataSettings:
    name: str
    dir: str
    classes: str
    normal: str
    outliers: str
    contamination: float
    max_train: int
    max_test: int
    image_size: int
    holdout: bool
    no_up_class: str
    no_up_share: float
    rai_labels: str


@dataclasses.dataclass(frozen=True)
class StageTwoSettings:
    transformations: str
    features: str  # "pooled" or "layout".
    views: int  # Random views of each transformed image; 0 is the image itself.
    crop_area: float
    epochs: float
    min_steps: int
    pools: int
    learning_rate: float
    whiten: bool
    shrinkage: float
    cross_fit_below: int  # A smaller set is halved, and each half is judged by stages that saw only the other.
    temperature: float  # Of the Gumbel softmax.


@dataclasses.dataclass(frozen=True)
class Estimation:
    """How to find out which transformations preserve each image."""

    source: str  # "estimator" for stages I and II, "pnda" or "truth".
    pretraining: str  # Stage I: "simclr", "supervised" or "pretrained".
    judges_negatives: bool  # Whether stage II also says which of the short recipe's negatives count.
    stage_one: Learning
    stage_two: StageTwoSettings
    settings: Mapping[str, Any] = dataclasses.field(compare=False)  # The run's, by which its stages are known.


@dataclasses.dataclass(frozen=True)
class Evaluation:
    viewpoints: tuple[str, ...]
    own_score: bool  # Whether the paper's score is measured beside another.
    by_rai: bool
    trajectory: bool


@dataclasses.dataclass(frozen=True)
class Plan:
    task: str
    budget: str
    seeds: tuple[int, ...]
    data: DataSettings
    patches: Patches
    estimation: Estimation | None  # None where nothing needs stages I and II.
    use_mask: bool  # Whether stage III trains with the estimate.
    method: MethodSettings
    evaluation: Evaluation
    system: System
    settings: Mapping[str, Any]  # The dotted keys that it was made from, for names, records and model files.
