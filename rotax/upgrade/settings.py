"""The one way from stored settings, of a model or a run, to today's keys.

To add a key, give `ADDED` the value under which the code does what it did before. To rename or remove one, or to
change what it means, add a version to `STEPS`. To change a default or a recipe, do nothing here.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rotax.errors import UserError

Settings = dict[str, Any]

LEARNING_SECTIONS = ("network.", "augment.", "train.")
# The keys of release 0.2.0, with the values that release 0.1.0 behaved by where it lacked them.
VERSION_1: Settings = json.loads(Path(__file__).with_name("version_1.json").read_text())
ADDED: Settings = {
    "score.smooth": False,
    "train.objective": "own",
    "eval.own_score": True,
    "train.contrast_crops": 1,
    "train.mask_head": False,
    "train.instance_weight": 1.0,
    "network.latent_per_factor": False,
}


def _name_the_objective(settings: Settings) -> Settings:
    """Until version 2, a weight above zero chose the objective."""
    named = {}
    if settings["train.negative_weight"]:
        named = {"train.objective": "crops", "eval.own_score": False}
    elif settings["train.rotation_weight"] and settings["method.name"] == "unicon":
        named = {"train.objective": "rotation_head"}
    if settings["stage1.train.rotation_weight"]:
        named["stage1.train.objective"] = "rotation_head"
    return settings | named


def _let_the_grid_follow(settings: Settings) -> Settings:
    """Since version 2, recipes give a grid that keeps the images' size as 0."""
    usual_side = {"cifar10": 32, "cifar100": 32, "cifar100_csi": 32, "svhn": 32, "digits": 16}
    side = settings["patches.size"] or settings["data.image_size"] or usual_side.get(settings["data.name"])
    return settings | {key: 0 for key in ("network.grid", "stage1.network.grid") if 2 * settings[key] == side}


STEPS = {2: (_name_the_objective, _let_the_grid_follow)}  # By the version that they lead to.
SETTINGS_VERSION = max(STEPS)


def stored_settings(stored: Mapping[str, Any]) -> Settings:
    """From a run's record or a model's description, which hold `config` and its `settings_version`."""
    version = stored.get("settings_version", 1)
    if version > SETTINGS_VERSION:
        raise UserError(f"This work is from a newer rotax (settings of version {version}). Upgrade rotax.")
    unstated = VERSION_1 | ADDED
    of_stage_one = {f"stage1.{key}": value for key, value in unstated.items() if key.startswith(LEARNING_SECTIONS)}
    settings = unstated | of_stage_one | stored.get("config", {})
    for later in range(version + 1, SETTINGS_VERSION + 1):
        for step in STEPS[later]:
            settings = step(settings)
    return settings
