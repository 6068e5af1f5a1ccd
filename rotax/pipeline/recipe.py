"""From what the user chose to a whole config: shared defaults, then the recipe, then the choices in order."""

from rotax.config import DEFAULTS, ENCODERS, PATHS, Config, Settings, checked, flatten, freeze
from rotax.methods import pnda, simclr, stage_one, supervised
from rotax.methods.budgets import recipe
from rotax.methods.method import Recipes
from rotax.methods.registry import entry
from rotax.networks.pretrained import fitting_size
from rotax.pipeline.consistency import check_consistent

_LEARNING = ("network.", "augment.", "train.")
_SELECTION = (
    *("task", "budget", "seeds", "data.name", "data.classes", "eval.", "system."),
    *("method.name", "method.rotation_aware", "stage2.transformations", *PATHS),
)
_STAGE_ONE: dict[str, Recipes] = {
    "simclr": simclr.RECIPES,
    "supervised": supervised.RECIPES,
    "pretrained": {
        "paper": {"network.name": "resnet18"},
        "cpu": {"network.image_size": 128},
        "smoke": {"network.image_size": 56},
    },
}


def _stage_one_recipes(chosen: Settings) -> Recipes:
    if chosen["method.mask_source"] == "pnda":
        return pnda.SAMPLER_RECIPES
    # A rotation head teaches nothing about flips or shifts, and the patches of MVTec have no "up" to learn.
    learns_up = chosen["stage2.transformations"] == "rotation" and chosen["data.name"] != "mvtec"
    if chosen["stage1.method"] == "simclr" and learns_up:
        return stage_one.RECIPES_FOR_ROTATION
    return _STAGE_ONE[chosen["stage1.method"]]


def _for_stages_one_and_two(layer: Settings) -> Settings:
    """A recipe for stage I is written as a method's is, and may also say how stage II is to read its encoder."""
    stage_two = {name: value for name, value in layer.items() if name.startswith("stage2.")}
    return stage_two | {f"stage1.{name}": value for name, value in layer.items() if name.startswith(_LEARNING)}


def _recipe_layers(chosen: Settings) -> list[Settings]:
    budget, dataset = chosen["budget"], chosen["data.name"]
    first_stages = [_for_stages_one_and_two(layer) for layer in recipe(_stage_one_recipes(chosen), budget, dataset)]
    if chosen["stage1.method"] == "pretrained":
        # Most directions of such features are about the subject, and whitening them fully amplifies noise.
        first_stages.append({"stage2.shrinkage": 0.8})
    if "flip" in chosen["stage2.transformations"]:
        first_stages.append({"stage1.augment.flip": False})  # The transformation under study must not be learnt away.
    return [*recipe(entry(chosen["method.name"]).recipes, budget, dataset), *first_stages]


def _with_fitting_sizes(config: Config) -> Config:
    networks = {"network": config.network, "stage1.network": config.stage1.network}
    sizes = {
        f"{at}.image_size": fitting_size(it.name, it.image_size) for at, it in networks.items() if it.name in ENCODERS
    }
    return freeze(flatten(config), sizes)


def _implied_networks(chosen: Settings) -> Settings:
    """A setting that only the published networks have asks for the published kind, whatever the budget's own is."""
    published = flatten(freeze(*_recipe_layers(DEFAULTS | chosen | {"budget": "paper"})))
    return {
        f"{section}.name": published[f"{section}.name"]
        for section in ("network", "stage1.network")
        if any(f"{section}.{key}" in chosen for key in ("stem", "initialiser", "dropout"))
    }


def _implied_by_short_recipe(chosen: Settings) -> Settings:
    """What a short recipe gives up where it would otherwise ignore a choice."""
    recipe_alone = freeze(*_recipe_layers(DEFAULTS | chosen))
    network = chosen.get("network.name", recipe_alone.network.name)
    implied: Settings = {}
    tunes_own_score = any(f"score.{key}" in chosen for key in ("neighbours", "views", "crop_area"))
    # The layouts of tens of thousands of patches would take many gigabytes.
    if recipe_alone.score.detector == "layout" and (tunes_own_score or chosen.get("patches.size")):
        implied["score.detector"] = "own"
    # The cpu budget brings any image down to one size. The fast one keeps a size that was asked for.
    side = chosen.get("patches.size") or chosen.get("data.image_size")
    if side and chosen.get("budget") == "fast" and network == "equivariant":
        implied["network.grid"] = side // 2
    return implied


def resolve(*choices: Settings) -> Config:
    """Later choices win. A combination that makes no sense is refused here, before any work."""
    merged = {name: checked(name, value) for choice in choices for name, value in choice.items()}
    implied = {"stage1.method": "pretrained"} if merged.get("stage1.network.name") in ENCODERS else {}
    implied |= _implied_networks(implied | merged)
    implied |= _implied_by_short_recipe(implied | merged)
    config = _with_fitting_sizes(freeze(*_recipe_layers(DEFAULTS | implied | merged), implied, *choices))
    check_consistent(config)
    return config


def overrides(config: Config) -> Settings:
    """How the config departs from its recipe, leaving out what only selects runs or hardware."""
    settings = flatten(config)
    plain = flatten(_with_fitting_sizes(freeze(*_recipe_layers(settings))))
    return {name: value for name, value in settings.items() if value != plain[name] and not name.startswith(_SELECTION)}


def stage_one_config(config: Config) -> Config:
    """The `stage1` settings as a config of their own, so that stage I is built and stored like any method."""
    own = {name: value for name, value in flatten(config.stage1).items() if name.startswith(_LEARNING)}
    return freeze(own, {"method.name": "simclr"}, flatten(config.system, "system."))
