"""SimCLR and its descendants."""

from rotax.config.budgets import COARSE, LAYOUT_SCORE, NARROW, Recipes, extend, short_rotation_recipes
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
SIMCLR_ANCHOR = extend(SIMCLR, cpu=NARROW | {"train.steps": 200, "train.temperature": 0.5})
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
CSI: Recipes = {
    "paper": _LARS | {"train.batch_size": 128},
    **short_rotation_recipes(2, LAYOUT_SCORE | {"train.contrast_weight": 0.1, "train.temperature": 0.2}),
    "cpu/digits": {"train.steps": 100},
}
_SHORT_UNICON_LOSS = {"train.rotation_weight": 1.0, "train.contrast_weight": 0.1, "train.temperature": 0.2}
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
    "score.detector": "own",
    "score.views": 2,
}
UNICON: Recipes = {
    "paper": {"train.epochs": 2048, "train.batch_size": 32, "train.learning_rate": 0.01, "train.weight_decay": 3e-4},
    **short_rotation_recipes(2, _SHORT_UNICON_LOSS | LAYOUT_SCORE | {"score.neighbours": 5}),
    "cpu/digits": _FIRST_RUN,
}
UNICON_HA: Recipes = {
    "paper": UNICON["paper"],
    "fast": {"train.epochs": 200, "train.batch_size": 64},
    "cpu": {"train.steps": 200, "train.batch_size": 16, "train.temperature": 0.2, "score.neighbours": 5},
    "cpu/digits": {"train.steps": 100},
    "smoke": {"network.stages": 2},
}

_TEST_VIEWS = only_with("score.views", "score.crop_area")
_SIMCLR_READS = CONTRAST | _TEST_VIEWS | FITTED_SCORE
_UNICON_READS = RANDOM_VIEWS | _TEST_VIEWS | NEIGHBOURS | always("train.temperature", "augment.before_rotation")

ENTRIES = {
    "simclr": Entry(SIMCLR, _SIMCLR_READS, takes_detector=True),
    "csi": Entry(
        CSI,
        _SIMCLR_READS | always("augment.before_rotation", "train.contrast_weight"),
        takes_mask=True,
        needs_up=True,
        names_rotations=True,
    ),
    "unicon": Entry(
        UNICON,
        _UNICON_READS | CONTRAST | only_with("train.rotation_weight", "train.contrast_weight"),
        takes_mask=True,
        takes_detector=True,
        needs_up=True,
    ),
    "unicon_ha": Entry(
        UNICON_HA, _UNICON_READS, networks=("resnet",), takes_mask=True, takes_detector=True, needs_up=True
    ),
    "simclr_pnda": Entry(SIMCLR_PNDA, _SIMCLR_READS, takes_mask=True, takes_detector=True, needs_up=True),
    "simclr_anchor": Entry(SIMCLR_ANCHOR, always("augment.shifts", "train.temperature", "network.head_layers")),
}
