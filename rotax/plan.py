"""A run, with every setting resolved and typed. `rotax.config` makes it, and the code below takes it apart."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from rotax.methods.method import Learning, MethodSettings
from rotax.scoring.patch_maps import Patches
from rotax.system.keys import Role, key, one_of
from rotax.training.settings import System
from rotax.transforms.sets import SETS

MIN_IMAGES = 8  # The fewest that anything is fitted to.


@dataclasses.dataclass(frozen=True)
class DataSettings:
    name: str = key("cifar10", role=Role.DEFINES)
    dir: str = key("", role=Role.LOCATES)
    classes: str = key("all", role=Role.SELECTS)
    normal: str = one_of("one", "all-but", "all", role=Role.DEFINES)
    outliers: str = key("", role=Role.DEFINES)
    contamination: float = key(0.0, high=1)
    max_train: int = 0
    max_test: int = 0
    image_size: int = key(0, high=1024)
    holdout: bool = False
    no_up_class: str = ""
    no_up_share: float = key(0.0, high=1)
    rai_labels: str = key("", role=Role.LOCATES)


@dataclasses.dataclass(frozen=True)
class StageTwoSettings:
    transformations: str = one_of(*SETS, role=Role.DEFINES)
    features: str = one_of("pooled", "layout")
    views: int = 50  # Random views of each transformed image; 0 is the image itself.
    crop_area: float = key(0.54, low=0.01, high=1)
    epochs: float = 50.0
    min_steps: int = key(500, low=1)
    pools: int = key(256, low=8)
    learning_rate: float = key(0.1, low=1e-12)
    whiten: bool = True
    shrinkage: float = key(0.0, high=1)
    cross_fit_below: int = 0  # A smaller set is halved, and each half is judged by stages that saw only the other.
    temperature: float = key(1.0, low=1e-3)  # Of the Gumbel softmax.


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
    viewpoints: str = key("fixed", role=Role.MEASURES)  # A list, with commas.
    own_score: bool = key(True, role=Role.MEASURES)  # Whether the paper's score is measured beside another.
    by_rai: bool = key(False, role=Role.DEFINES)
    trajectory: bool = key(False, role=Role.DEFINES)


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
