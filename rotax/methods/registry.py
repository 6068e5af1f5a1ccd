"""The table from a method's name to all that is known of it. Built-in methods and plug-ins add their own rows."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from rotax.errors import UserError, unknown
from rotax.methods.layout_scored import with_adaptive_score, with_layout_score, with_window_score
from rotax.methods.method import Method, MethodSettings
from rotax.methods.recipes import Recipes
from rotax.networks.encoders import GENERAL
from rotax.system.digests import digest

Builder = Callable[[MethodSettings], Method]


class Condition(NamedTuple):
    """That a setting has one of some values; or, if none are listed, that it is neither 0 nor False."""

    key: str
    values: tuple[str, ...] = ()

    def holds(self, settings: Mapping[str, Any]) -> bool:
        return settings[self.key] in self.values if self.values else bool(settings[self.key])


# The keys that a method's own code reads, besides those of its encoder and its optimiser, and when it reads each.
Reads = dict[str, Condition | None]


def always(*keys: str) -> Reads:
    return dict.fromkeys(keys)


def only_with(switch: str, *keys: str, being: tuple[str, ...] = ()) -> Reads:
    return always(switch) | dict.fromkeys(keys, Condition(switch, being))


CROPS_AND_COLOURS = ("augment.min_area", "augment.jitter", "augment.grey")
RANDOM_VIEWS = always("augment.flip", *CROPS_AND_COLOURS)
CONTRAST = RANDOM_VIEWS | always("train.temperature", "network.head_layers")
TEST_VIEWS = only_with("score.views", "score.crop_area")
FITTED_SCORE = always("score.max_fit")
NEIGHBOURS = FITTED_SCORE | always("score.neighbours")


@dataclasses.dataclass(frozen=True)
class Trainer:
    """How a method, or a stage I, is configured."""

    recipes: Recipes
    reads: Reads
    trains: bool = True
    objectives: tuple[str, ...] = ("own",)  # The values of `train.objective` that it knows.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Entry(Trainer):
    build: Builder
    networks: tuple[str, ...] = GENERAL
    takes_mask: bool = False
    takes_any_set: bool = False  # It trains on whichever set `stage2.transformations` names.
    takes_detector: bool = False  # It scores feature vectors, so any shallow detector can stand in.
    takes_margin: bool = False
    has_bank: bool = False  # It is a bank of normal features, which can grow and be exported to ONNX.
    compares_patches: bool = False  # Its bank holds patches, so it gives maps and gains from larger images.
    needs_up: bool = False  # It learns to tell rotations apart, which fails on images that have no "up".
    names_rotations: bool = False  # It has a rotation head, whose accuracy can be followed.
    names_negatives: bool = False  # Under the objective "crops" it has the heads that the window score reads.
    options: type | None = None  # A plug-in's dataclass of hyperparameters.
    plugin: str = ""  # The name of the file that a plug-in came from.
    plugin_code: dict[str, str] = dataclasses.field(default_factory=dict)  # The digest of each of its files.

    @property
    def code(self) -> str:
        """One digest of a plug-in's files; empty for a built-in method."""
        return digest(self.plugin_code) if self.plugin else ""

    @property
    def option_defaults(self) -> dict[str, Any]:
        """By dotted key."""
        fields = dataclasses.fields(self.options) if self.options else ()
        return {f"method.{field.name}": field.default for field in fields}


METHODS: dict[str, Entry] = {}


@functools.lru_cache(maxsize=16)
def build_method(settings: MethodSettings) -> Method:
    """Cached, since compiled code is looked up by the method's functions: classes and seeds then share it."""
    if settings.code not in ("", METHODS[settings.name].code):
        raise UserError(f"{settings.name} was edited after this model was fitted. Undo the edit, or fit again.")
    if settings.score.detector == "layout":
        return with_layout_score(build_method(settings.with_own_score()), settings)
    if settings.score.detector == "adaptive":
        return with_adaptive_score(build_method(settings.with_own_score()), settings)
    if settings.score.detector in ("windows", "robust"):
        return with_window_score(build_method(settings.with_own_score()), settings)
    return METHODS[settings.name].build(settings)


def register(name: str, build: Builder, recipes: Recipes, reads: Reads, **abilities: Any) -> None:
    """`abilities` are the other fields of `Entry`."""
    METHODS[name] = Entry(recipes, reads, build=build, **abilities)
    build_method.cache_clear()


def entry(name: str) -> Entry:
    if name not in METHODS:
        raise UserError(f"{unknown('method', name, METHODS)} A method of your own needs its --plugin.")
    return METHODS[name]


def check_plugin_loaded(method: str, plugin: str, subject: object) -> None:
    """Stored work only names the plug-in that it needs. Reading a file must never run code."""
    if plugin and not (method in METHODS and METHODS[method].plugin):
        raise UserError(
            f"{subject} needs the plug-in {plugin}, which defines the method {method}. "
            f"Pass that file as --plugin, or in Python import it first."
        )
