"""A method is its training phases plus a way to score. It knows nothing of devices, files or the loop."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from jax import Array

from rotax.config import Config, Settings
from rotax.scoring.extraction import Extractor, Features
from rotax.scoring.scorer import Scorer
from rotax.training.phase import Phase

# Settings under "paper" or another budget's name, and under "<budget>/<data set>" where a data set needs its own.
Recipes = dict[str, Settings]


class Method(NamedTuple):
    """The extractor runs with the last phase's variables, or with pretrained ones if there is no phase."""

    phases: tuple[Phase, ...]
    extractor: Extractor
    scorer: Scorer
    # For a method that predicts rotations: its features -> the logits [B, 4, 4] of each image's four rotations.
    rotation_logits: Callable[[Features], Array] | None = None


@dataclasses.dataclass(frozen=True)
class Entry:
    """A row of the registry. The flags say which settings make sense with the method."""

    build: Callable[[Config], Method]
    recipes: Recipes
    takes_mask: bool = False
    takes_detector: bool = False
    takes_margin: bool = False
    needs_up: bool = False  # It learns to tell rotations apart, which fails on images that have no "up".
    networks: tuple[str, ...] = ("resnet", "wide_resnet", "vit", "equivariant")


def extend(recipes: Recipes, **changes: Settings) -> Recipes:
    return recipes | {name: recipes.get(name, {}) | settings for name, settings in changes.items()}
