"""From what the user chose to every setting: the shared defaults, then the recipes, then the choices in order."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

from rotax.config.keys import DEFAULTS, KEYS, LEARNING_SECTIONS, Key, Role, Settings, checked, role_of
from rotax.config.refusals import check_consistent
from rotax.config.usage import unused
from rotax.errors import UserError
from rotax.methods.pretraining import stage_one_of
from rotax.methods.recipes import SHARED, Recipes
from rotax.methods.registry import entry
from rotax.networks.encoders import ENCODERS

# The length of training has two spellings, and the one that is set last counts.
_OTHER_SPELLING = {"train.epochs": "train.steps", "train.steps": "train.epochs"}
_OTHER_SPELLING |= {f"stage1.{this}": f"stage1.{other}" for this, other in _OTHER_SPELLING.items()}


class Layer(NamedTuple):
    """Settings from one source. A later layer wins over an earlier one."""

    name: str
    settings: Settings


@dataclasses.dataclass(frozen=True)
class Resolution:
    settings: Settings
    origins: dict[str, str]  # The name of the layer that gave each setting.
    ignored: dict[str, str]  # The choices that were left out because they have no effect, each with its warning.
    chosen: set[str]  # The keys of the other choices.


def keys_with(option_defaults: Settings) -> dict[str, Key]:
    """Every key that a config may set, for a method with those hyperparameters of its own."""
    return KEYS | {name: Key(default, low=-math.inf) for name, default in option_defaults.items()}


def merge(layers: Sequence[Layer]) -> tuple[Settings, dict[str, str]]:
    """The defaults under each layer in turn, in their keys' types, and the layer that each came from."""
    methods = [layer.settings["method.name"] for layer in layers if "method.name" in layer.settings]
    keys = keys_with(entry(str(methods[-1]) if methods else DEFAULTS["method.name"]).option_defaults)
    settings: Settings = {name: key.default for name, key in keys.items()}
    origins = dict.fromkeys(keys, "default")
    for layer in layers:
        for name, value in layer.settings.items():
            settings[name], origins[name] = checked(name, value, keys), layer.name
            other = _OTHER_SPELLING.get(name)
            if other and settings[name] and other not in layer.settings:
                settings[other], origins[other] = 0 * settings[other], layer.name
    for network in ("network", "stage1.network"):
        kind, key = ENCODERS[settings[f"{network}.name"]], f"{network}.image_size"
        if kind.pretrained and settings[key] != (side := kind.fitting_side(settings[key])):
            settings[key], origins[key] = side, f"fitted to {settings[f'{network}.name']}"
    return settings, origins


def _layers_of(owner: str, own: Recipes, budget: str, dataset: str) -> list[Layer]:
    steps = dict.fromkeys(["paper", f"paper/{dataset}", budget, f"{budget}/{dataset}"])
    return [
        Layer(f"{whose} {step}", recipes[step])
        for step in steps
        for whose, recipes in (("shared", SHARED), (owner, own))
        if step in recipes
    ]


def _for_stages_one_and_two(layer: Layer) -> Layer:
    stage_one = {f"stage1.{key}": value for key, value in layer.settings.items() if key.startswith(LEARNING_SECTIONS)}
    stage_two = {key: value for key, value in layer.settings.items() if key.startswith("stage2.")}
    return Layer(f"stage I, {layer.name}", stage_one | stage_two)


def _recipe_layers(chosen: Settings, budget: str) -> list[Layer]:
    """The recipes that the chosen method, data set and stage I have at that budget."""
    method, dataset = chosen["method.name"], chosen["data.name"]
    layers = _layers_of(method, entry(method).recipes, budget, dataset)
    name, stage_one = stage_one_of(chosen)
    layers += map(_for_stages_one_and_two, _layers_of(name, stage_one.recipes, budget, dataset))
    if "flip" in chosen["stage2.transformations"]:
        # The transformation under study must not be learnt away.
        layers.append(Layer("stage I, for a study of flips", {"stage1.augment.flip": False}))
        if chosen["task"] != "transformations":
            layers.append(Layer("training on flips", {"augment.flip": False}))
    return layers


def recipe(settings: Settings, budget: str) -> Settings:
    """What the run would have at that budget, with nothing tuned. "published" gives the papers' own values."""
    defining = Layer("", {key: value for key, value in settings.items() if role_of(key) is Role.DEFINES})
    return merge([*_recipe_layers(settings, budget), defining])[0]


def overrides(settings: Settings) -> Settings:
    """How the settings depart from their budget's recipe."""
    usual = recipe(settings, settings["budget"])
    return {key: value for key, value in settings.items() if role_of(key) is Role.TUNES and value != usual[key]}


def _over_recipes(choices: Sequence[Layer]) -> tuple[Settings, dict[str, str]]:
    chosen, _ = merge(choices)
    return merge([*_recipe_layers(chosen, chosen["budget"]), *choices])


def _check_needs_nothing_else(key: str, settings: Settings) -> None:
    """Refuses a choice that only the published network or score would read, since its user meant to try those."""
    published = recipe(settings, "published")
    for needed in ("network.name", "stage1.network.name", "score.detector"):
        if key not in unused(settings | {needed: published[needed]}):
            remedy = f"Set {needed}={published[needed]} too."
            raise UserError(f"{key} means nothing to {needed}={settings[needed]}. {remedy}")


def resolve(choices: Sequence[Layer]) -> Resolution:
    """Later choices win. A combination that makes no sense is refused here, before any work."""
    as_chosen, origins = _over_recipes(choices)
    check_consistent(as_chosen)
    chosen_keys = {name for layer in choices for name in layer.settings}
    settings, left_out = as_chosen, dict[str, str]()
    # Leaving a choice out can leave another without effect.
    while more := {key: why for key, why in unused(settings).items() if key in chosen_keys - left_out.keys()}:
        left_out |= more
        kept = [Layer(name, {key: chosen[key] for key in chosen if key not in left_out}) for name, chosen in choices]
        settings, origins = _over_recipes(kept)
    ignored = {}
    for key, why in left_out.items():
        if as_chosen[key] != settings[key]:
            _check_needs_nothing_else(key, as_chosen)
            ignored[key] = f"{key}={as_chosen[key]} has no effect, and is left out: {why}."
    return Resolution(settings, origins, ignored, chosen_keys - left_out.keys())
