"""What the catalogue knows of a method."""

import dataclasses
import math
from typing import Any

from rotax.config.budgets import Recipes
from rotax.config.keys import KEYS, Key
from rotax.networks.encoders import GENERAL

# The keys that a method's own code reads, besides those of its encoder and its optimiser. Each leads to the
# key that must be set for it to count, or to "" if it always counts.
Reads = dict[str, str]


def always(*keys: str) -> Reads:
    return dict.fromkeys(keys, "")


def only_with(switch: str, *keys: str) -> Reads:
    return always(switch) | dict.fromkeys(keys, switch)


CROPS_AND_COLOURS = ("augment.min_area", "augment.jitter", "augment.grey")
RANDOM_VIEWS = always("augment.flip", *CROPS_AND_COLOURS)
CONTRAST = RANDOM_VIEWS | always("train.temperature", "network.head_layers")
FITTED_SCORE = always("score.max_fit")
NEIGHBOURS = FITTED_SCORE | always("score.neighbours")


@dataclasses.dataclass(frozen=True)
class Entry:
    recipes: Recipes
    reads: Reads
    trains: bool = True
    networks: tuple[str, ...] = GENERAL
    takes_mask: bool = False
    takes_any_set: bool = False  # It trains on whichever set `stage2.transformations` names.
    takes_detector: bool = False  # It scores feature vectors, so any shallow detector can stand in.
    takes_margin: bool = False
    has_bank: bool = False  # It is a bank of normal features, which can grow and be exported to ONNX.
    compares_patches: bool = False  # Its bank holds patches, so it gives maps and gains from larger images.
    needs_up: bool = False  # It learns to tell rotations apart, which fails on images that have no "up".
    names_rotations: bool = False  # It has a rotation head, whose accuracy can be followed.
    options: type | None = None  # A plug-in's dataclass of hyperparameters.
    plugin: str = ""  # The name of the file that a plug-in came from.
    plugin_code: dict[str, str] = dataclasses.field(default_factory=dict)  # The digest of each of its files.

    @property
    def option_keys(self) -> dict[str, Key]:
        fields = dataclasses.fields(self.options) if self.options else ()
        defaults: dict[str, Any] = {field.name: field.default for field in fields}
        return {f"method.{name}": Key(default, low=-math.inf) for name, default in defaults.items()}

    @property
    def keys(self) -> dict[str, Key]:
        """Every key that a config of this method may set."""
        return KEYS | self.option_keys
