"""SimCLR and its descendants."""

from rotax.config.budgets import COARSE, LAYOUT_SCORE, NARROW, Recipes, extend, short_rotation_recipes
from rotax.config.keys import Settings
from rotax.config.methods.entry import CONTRAST, FITTED_SCORE, NEIGHBOURS, RANDOM_VIEWS, Entry, always, only_with

_LARS = {
    "train.epochs": 1000,
    "train.optimizer": "lars",
    "train.learning_rate": 1.0,
    "train.warmup": 0.01,
    "train.weight_decay": 1e-6,
}
SIMCLR: Recipes = {
    "paper": _LARS | {"train.batch_size": 512},
    "paper/tiny_imagenet": {"network.stem": "imagenet", "network.initialiser": "he_fan_out", "train.epochs": 200},
    "fast/tiny_imagenet": {"train.epochs": 20},
    "fast": {"train.epochs": 100, "train.batch_size": 256},
    "cpu": COARSE | {"train.steps": 400, "train.batch_size": 64, "train.temperature": 0.2},
    "cpu/digits": {"train.steps": 60, "train.batch_size": 32},
}
SIMCLR_ANCHOR = extend(SIMCLR, cpu=NARROW | {"train.steps": 620, "train.temperature": 0.5})
SIMCLR_PNDA = extend(
    SIMCLR,
    paper={"train.epochs": 300, "train.batch_size": 128, "train.learning_rate": 2.0, "train.warmup": 10 / 300},
    fast={"train.epochs": 30},
    cpu={"train.steps": 600, "train.batch_size": 32},
) | {
    "paper/tiny_imagenet": {
        "network.stem": "imagenet",
        "network.initialiser": "he_fan_out",
        "train.epochs": 200,
        "train.batch_size": 256,
        "train.warmup": 10 / 200,
    }
}


def _short_recipes(own: Settings) -> Recipes:
    """`fast` and `cpu` for CSI and UniCon.

    An image costs three passes: whole, in small crops, and as a negative.
    """
    loss = {"train.negative_weight": 1.0, "train.contrast_weight": 0.1, "train.temperature": 0.2}
    recipes = short_rotation_recipes(loss | {"score.detector": "adaptive"} | own)
    return extend(recipes, fast={"train.steps": 3000}, cpu={"train.steps": 1000})


CSI: Recipes = {
    "paper": _LARS | {"train.batch_size": 128},
    **_short_recipes({}),
    "cpu/digits": {"train.steps": 100, "train.batch_size": 16, "train.negative_weight": 0.0} | LAYOUT_SCORE,
}
# Digits are easy, and most of a first run goes on compiling. UniCon's own objective and score on a small ResNet
# compile soonest, and are no less accurate there.
_FIRST_RUN = {
    "network.name": "resnet",
    "augment.before_rotation": False,
    "augment.jitter": 0.4,
    "augment.grey": 0.2,
    "train.steps": 100,
    "train.optimizer": "muon",
    "train.learning_rate": 0.02,
    "train.momentum": 0.9,
    "train.weight_decay": 0.1,
    "train.contrast_weight": 1.0,
    "train.rotation_weight": 0.0,
    "train.negative_weight": 0.0,
    "train.batch_size": 16,
    "score.detector": "own",
    "score.views": 2,
}
UNICON: Recipes = {
    "paper": {
        "train.epochs": 2048,
        "train.batch_size": 32,
        "train.learning_rate": 0.01,
        "train.weight_decay": 3e-4,
    },
    **_short_recipes({"train.rotation_weight": 1.0, "score.neighbours": 5}),
    "cpu/digits": _FIRST_RUN,
}
UNICON_HA: Recipes = {
    "paper": UNICON["paper"],
    "fast": {"train.epochs": 200, "train.batch_size": 64},
    "cpu": {"train.steps": 200, "train.batch_size": 16, "train.temperature": 0.2, "score.neighbours": 5},
    "cpu/digits": {"train.steps": 100},
    "smoke": {"network.stages": 2},
}

_SHORT_RECIPE_READS = only_with("train.negative_weight", "train.crop_weight")
_ROTATION_HEAD_READS = only_with("train.rotation_weight", "train.contrast_weight")
_TEST_VIEWS = only_with("score.views", "score.crop_area")
_SIMCLR_READS = CONTRAST | _TEST_VIEWS | FITTED_SCORE
_UNICON_READS = RANDOM_VIEWS | _TEST_VIEWS | NEIGHBOURS | always("train.temperature", "augment.before_rotation")

ENTRIES = {
    "simclr": Entry(SIMCLR, _SIMCLR_READS, takes_detector=True),
    "csi": Entry(
        CSI,
        _SIMCLR_READS | always("augment.before_rotation", "train.contrast_weight") | _SHORT_RECIPE_READS,
        takes_mask=True,
        takes_any_set=True,
        needs_up=True,
        names_rotations=True,
    ),
    "unicon": Entry(
        UNICON,
        _UNICON_READS | CONTRAST | _ROTATION_HEAD_READS | _SHORT_RECIPE_READS,
        takes_mask=True,
        takes_any_set=True,
        takes_detector=True,
        needs_up=True,
    ),
    "unicon_ha": Entry(
        UNICON_HA, _UNICON_READS, networks=("resnet",), takes_mask=True, takes_detector=True, needs_up=True
    ),
    "simclr_pnda": Entry(SIMCLR_PNDA, _SIMCLR_READS, takes_mask=True, takes_detector=True, needs_up=True),
    "simclr_anchor": Entry(SIMCLR_ANCHOR, always("augment.shifts", "train.temperature", "network.head_layers")),
}
