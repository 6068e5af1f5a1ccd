"""DROC and its baselines, CutPaste, Deep SVDD, and the methods that train nothing."""

from rotax.config.budgets import Recipes, extend
from rotax.config.methods.entry import CONTRAST, FITTED_SCORE, NEIGHBOURS, RANDOM_VIEWS, Entry, always
from rotax.networks.encoders import PRETRAINED

CONTRASTIVE: Recipes = {
    "paper": {
        "network.initialiser": "he_fan_out",
        "network.head_layers": 8,
        "augment.min_area": 0.25,
        "train.epochs": 2048,
        "train.batch_size": 32,
        "train.learning_rate": 0.01,
        "train.weight_decay": 3e-4,
        "train.temperature": 0.2,
    },
    "fast": {"train.epochs": 200, "network.head_layers": 8},
    "cpu": {"train.steps": 1200, "network.head_layers": 2},
    "cpu/digits": {"train.steps": 150},
    # Tables 1(c) and E set these methods beside CSI and UniCon-HA, so there they have about their operations.
    "cpu/cats_vs_dogs": {"train.steps": 2000},
    "cpu/mvtec": {"train.steps": 950},
}
# DROC's epoch holds all four rotations of every image, and so is four of ours.
DROC = extend(CONTRASTIVE, paper={"train.epochs": 4 * 2048}, fast={"train.epochs": 800})
ROTNET = extend(
    CONTRASTIVE,
    paper={"train.batch_size": 64, "network.head_layers": 7},
    fast={"network.head_layers": 7},
    cpu={"train.steps": 600, "train.batch_size": 32},
) | {"cpu/cats_vs_dogs": {"train.steps": 1000}, "cpu/mvtec": {"train.steps": 475}}
DENOISING = extend(CONTRASTIVE, cpu={"train.steps": 1150, "train.batch_size": 64})

CUTPASTE: Recipes = {
    "paper": {
        "network.stem": "imagenet",
        "network.head_layers": 2,
        "augment.jitter": 0.1,
        "train.steps": 65_536,
        "train.batch_size": 32,
        "train.learning_rate": 0.03,
        "train.weight_decay": 3e-5,
    },
    "fast": {"train.steps": 6500},
    "cpu": {"train.steps": 300, "train.batch_size": 16},
    "cpu/mvtec": {"data.image_size": 64, "network.grid": 32},
}
_SHORT_DSVDD = {"train.optimizer": "adam", "train.learning_rate": 1e-3, "train.weight_decay": 5e-7}
DSVDD: Recipes = {
    "paper": {
        "network.name": "lenet",
        "network.width": 32,
        "network.stages": 3,
        "train.epochs": 150,
        "train.batch_size": 200,
        "train.optimizer": "adam",
        "train.learning_rate": 1e-4,
        "train.schedule": "step",
        "train.weight_decay": 5e-7,
    },
    "fast": _SHORT_DSVDD | {"train.epochs": 15},
    "cpu": _SHORT_DSVDD | {"network.width": 32, "train.steps": 100, "train.batch_size": 64},
}
OCSVM: Recipes = {"paper": {"score.max_fit": 5000}, "cpu": {"score.max_fit": 2000}}
KNN: Recipes = {
    "paper": {"network.name": "dinov2-small", "score.neighbours": 2, "score.angles": 8},
    "cpu": {"data.max_train": 200, "data.max_test": 1000},
    "smoke": {"network.image_size": 56},
}
PATCH = extend(
    KNN,
    paper={"score.neighbours": 1, "score.max_fit": 1000, "score.depth": "middle"},
    cpu={"data.max_train": 0, "data.max_test": 300},
) | {
    "paper/mvtec": {"data.image_size": 448, "network.image_size": 448},
    "smoke/mvtec": {"data.image_size": 56},
}

_ROTNET_READS = RANDOM_VIEWS | FITTED_SCORE | always("network.head_layers")
_CUTPASTE_READS = FITTED_SCORE | always("augment.jitter", "network.head_layers")
_DENOISING_READS = FITTED_SCORE | always("augment.jitter", "augment.grey", "network.width", "network.stages")

ENTRIES = {
    "droc": Entry(DROC, CONTRAST | FITTED_SCORE, takes_detector=True, needs_up=True),
    "contrastive": Entry(CONTRASTIVE, CONTRAST | FITTED_SCORE, takes_detector=True),
    "rotnet": Entry(ROTNET, _ROTNET_READS, takes_detector=True, needs_up=True),
    "denoising": Entry(DENOISING, _DENOISING_READS, takes_detector=True),
    "cutpaste": Entry(CUTPASTE, _CUTPASTE_READS, takes_detector=True),
    "dsvdd": Entry(DSVDD, {}, networks=("lenet",)),
    "dsvdd_aug": Entry(DSVDD, always("augment.shifts"), networks=("lenet",)),
    "ocsvm": Entry(OCSVM, FITTED_SCORE, trains=False),
    "knn": Entry(KNN, NEIGHBOURS, trains=False, networks=PRETRAINED, takes_detector=True, has_bank=True),
    "patch": Entry(
        PATCH,
        NEIGHBOURS | always("score.depth"),
        trains=False,
        networks=PRETRAINED,
        has_bank=True,
        compares_patches=True,
    ),
}
