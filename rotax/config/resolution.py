"""From what the user chose to every setting: the shared defaults, then the recipes, then the choices in order."""

import dataclasses
from collections.abc import Sequence

from rotax.config.budgets import Layer, recipe_layers
from rotax.config.catalogue import entry
from rotax.config.keys import DEFAULTS, LAYOUT_SCORES, LEARNING_SECTIONS, Role, Settings, checked, role_of
from rotax.config.methods.stage_one import stage_one_entry
from rotax.config.refusals import check_consistent
from rotax.config.usage import unused
from rotax.networks.encoders import ENCODERS, PRETRAINED

BROUGHT_BY = "brought by "  # How the origin of a setting begins that another one called for.
_NETWORKS = ("network", "stage1.network")
_OF_PUBLISHED_NETWORKS = ("stem", "initialiser", "dropout")
# Patches count, since the layouts of tens of thousands of them would take many gigabytes.
_OF_OWN_SCORE = ("score.neighbours", "score.views", "score.crop_area", "patches.size")
# The length of training has two spellings, and the one that is set last counts.
_OTHER_SPELLING = {
    f"{prefix}train.{this}": f"{prefix}train.{other}"
    for prefix in ("", "stage1.")
    for this, other in (("epochs", "steps"), ("steps", "epochs"))
}


@dataclasses.dataclass(frozen=True)
class Resolution:
    settings: Settings
    origins: dict[str, str]  # The name of the layer that gave each setting.
    ignored: dict[str, str]  # The choices that were left out because they have no effect, each with the reason.
    as_chosen: Settings  # The settings with those choices left in, by which the first release named a run.

    @property
    def brought(self) -> dict[str, str]:
        """Each setting that left the recipe because another one called for it, with its origin."""
        recipe = _recipe(self.settings)
        departing = [key for key in self.settings if self.settings[key] != recipe[key]]
        return {key: self.origins[key] for key in departing if self.origins[key].startswith(BROUGHT_BY)}


def _method_of(choices: Sequence[Layer]) -> str:
    names = [layer.settings["method.name"] for layer in choices if "method.name" in layer.settings]
    return str(names[-1]) if names else DEFAULTS["method.name"]


def merge(method: str, layers: Sequence[Layer]) -> tuple[Settings, dict[str, str]]:
    """The defaults under each layer in turn, in their keys' types, and the layer that each came from."""
    keys = entry(method).keys
    settings: Settings = {name: key.default for name, key in keys.items()}
    origins = dict.fromkeys(keys, "default")
    for layer in layers:
        for name, value in layer.settings.items():
            settings[name], origins[name] = checked(name, value, keys), layer.name
            other = _OTHER_SPELLING.get(name)
            if other and settings[name] and other not in layer.settings:
                settings[other], origins[other] = DEFAULTS[other], layer.name
    for network in _NETWORKS:
        kind, key = ENCODERS[settings[f"{network}.name"]], f"{network}.image_size"
        if kind.pretrained and settings[key] != (side := kind.fitting_side(settings[key])):
            settings[key], origins[key] = side, f"fitted to {settings[f'{network}.name']}"
    return settings, origins


def _for_stages_one_and_two(layer: Layer) -> Layer:
    of_learning = [key for key in layer.settings if key.startswith(LEARNING_SECTIONS)]
    stage_one = {f"stage1.{key}": layer.settings[key] for key in of_learning}
    stage_two = {key: value for key, value in layer.settings.items() if key.startswith("stage2.")}
    return Layer(f"stage I, {layer.name}", stage_one | stage_two)


def _recipe_layers(chosen: Settings) -> list[Layer]:
    """The recipes that the chosen method, budget, data set and stage I call for."""
    chosen = DEFAULTS | chosen
    method, budget, dataset = chosen["method.name"], chosen["budget"], chosen["data.name"]
    layers = recipe_layers(method, entry(method).recipes, budget, dataset)
    name, stage_one = stage_one_entry(chosen)
    layers += map(_for_stages_one_and_two, recipe_layers(name, stage_one.recipes, budget, dataset))
    if "flip" in chosen["stage2.transformations"]:
        # The transformation under study must not be learnt away.
        layers.append(Layer("stage I, for a study of flips", {"stage1.augment.flip": False}))
        if chosen["task"] != "transformations":
            layers.append(Layer("training on flips", {"augment.flip": False}))
    return layers


def _recipe(chosen: Settings) -> Settings:
    return merge((DEFAULTS | chosen)["method.name"], _recipe_layers(chosen))[0]


def _brought_by(chosen: Settings) -> list[Layer]:
    """What a recipe gives up where it would otherwise ignore a choice.

    One that repeats the recipe brings nothing.
    """
    recipe = _recipe(chosen)
    published = _recipe(chosen | {"budget": "paper"})
    is_equivariant = ENCODERS[(recipe | chosen)["network.name"]].equivariant
    # The cpu budget brings any image down to one size. The fast one keeps a size that was asked for.
    side = chosen.get("patches.size") or chosen.get("data.image_size")
    keeps_size = chosen.get("budget") == "fast" and is_equivariant

    brought: dict[str, Settings] = {}
    for network in _NETWORKS:
        for key in _OF_PUBLISHED_NETWORKS:
            brought[f"{network}.{key}"] = {f"{network}.name": published[f"{network}.name"]}
    if recipe["score.detector"] in LAYOUT_SCORES:
        brought |= {key: {"score.detector": "own"} for key in _OF_OWN_SCORE}
    if recipe["score.detector"] == "adaptive" and chosen.get("train.negative_weight") == 0:
        brought["train.negative_weight"] = {"score.detector": "layout"}
    changed = [key for key in chosen if chosen[key] != recipe[key]]
    layers = [Layer(f"{BROUGHT_BY}{key}", brought[key]) for key in changed if key in brought]
    if side and keeps_size:
        layers.append(Layer(f"{BROUGHT_BY}the size of the images", {"network.grid": side // 2}))
    return layers


def _over_recipes(choices: Sequence[Layer]) -> tuple[Settings, dict[str, str]]:
    method = _method_of(choices)
    keys = entry(method).keys
    chosen = {name: checked(name, value, keys) for layer in choices for name, value in layer.settings.items()}
    brought = []
    if chosen.get("stage1.network.name") in PRETRAINED:
        brought.append(Layer(f"{BROUGHT_BY}stage1.network.name", {"stage1.method": "pretrained"}))
        chosen = brought[0].settings | chosen
    return merge(method, [*_recipe_layers(chosen), *brought, *_brought_by(chosen), *choices])


def _without(choices: Sequence[Layer], names: dict[str, str]) -> list[Layer]:
    return [Layer(name, {key: chosen[key] for key in chosen if key not in names}) for name, chosen in choices]


def resolve(choices: Sequence[Layer]) -> Resolution:
    """Later choices win. A combination that makes no sense is refused here, before any work."""
    as_chosen, origins = _over_recipes(choices)
    check_consistent(as_chosen)
    chosen_keys = {name for layer in choices for name in layer.settings}
    settings, left_out = as_chosen, dict[str, str]()
    # Leaving a choice out can undo what it implied, and so leave another without effect.
    while more := {key: why for key, why in unused(settings).items() if key in chosen_keys - left_out.keys()}:
        left_out |= more
        settings, origins = _over_recipes(_without(choices, left_out))
    reasons = left_out | unused(settings)
    ignored = {key: reasons[key] for key in left_out if as_chosen[key] != settings[key]}
    return Resolution(settings, origins, ignored, as_chosen)


def overrides(settings: Settings) -> Settings:
    """How the settings depart from their recipe."""
    recipe = _recipe(settings)
    tuning = [name for name in settings if role_of(name) is Role.TUNES]
    return {name: settings[name] for name in tuning if settings[name] != recipe[name]}
