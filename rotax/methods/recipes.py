"""What the smaller budgets change in every method's published recipe, and what some data sets need.

A method's own recipes are in its file. Each budget starts from `paper`, and at each step the method's settings win
over those here.
"""

from typing import Any

Settings = dict[str, Any]  # By dotted key, such as {"train.epochs": 10}.
# Settings under a budget's name, and under "<budget>/<data set>" where a data set needs its own. Under "published"
# are those of the paper that even the `paper` budget departs from.
Recipes = dict[str, Settings]


def extend(recipes: Recipes, **changes: Settings) -> Recipes:
    return recipes | {name: recipes.get(name, {}) | settings for name, settings in changes.items()}


_SHORT_TRAINING: Settings = {
    "network.dropout": 0.0,
    "network.initialiser": "uniform",
    "network.head_layers": 1,
    "train.optimizer": "muon",
    "train.learning_rate": 0.02,
    "train.momentum": 0.9,
    "train.weight_decay": 0.1,
    "train.schedule": "linear",
    "train.warmup": 0.05,
}

NARROW: Settings = {"network.width": 32, "network.depth": 1, "network.stages": 3, "network.stem": "strided"}

# For methods that learn from crops and jitter, which lose about a point by it and save a quarter of their time.
COARSE: Settings = {"network.width": 64, "network.stages": 2, "network.stem": "twice_strided"}

# For methods that predict rotations. One pass of the equivariant network gives all four, if they share a crop.
SHORT_ROTATION_TRAINING: Settings = {
    "network.name": "equivariant",
    "network.depth": 1,
    "network.stages": 3,
    "augment.before_rotation": True,
    "augment.min_area": 0.6,
    "augment.jitter": 0.1,
    "augment.grey": 0.0,
    "train.optimizer": "normalised_muon",
    "train.learning_rate": 0.004,
    "train.momentum": 0.8,
    "train.weight_decay": 0.0,
}
LAYOUT_SCORE: Settings = {"score.detector": "layout"}

WIDE_RESNET: Settings = {"network.name": "wide_resnet", "network.stages": 3, "network.initialiser": "he_fan_out"}
WIDE_RESNET_WITH_ADAM = WIDE_RESNET | {
    "network.depth": 1,
    "train.optimizer": "adam",
    "train.learning_rate": 1e-3,
    "train.schedule": "constant",
}


def short_rotation_recipes(settings: Settings) -> Recipes:
    """`fast` and `cpu` for a method that predicts rotations."""
    shared = SHORT_ROTATION_TRAINING | {"score.views": 0, "train.batch_size": 32} | settings
    return {
        "fast": shared | {"network.width": 64, "train.steps": 5400},
        "cpu": shared | {"train.steps": 1800, "data.max_test": 10_000},
    }


def for_twice_the_side(width: int) -> Recipes:
    """For Cat-vs-Dog's 64 pixels, the `cpu` network of that width gets one more stage in front, half as wide.

    Its last map then has the same 4 x 4 cells, and each sees as much of the image as at 32 pixels.
    """
    return {"cpu/cats_vs_dogs": {"network.stages": 4, "network.width": width // 2}}


SHARED: Recipes = {
    "paper/svhn": {"augment.shifts": False},
    "paper/digits": {"augment.flip": False, "augment.min_area": 0.5, "score.crop_area": 0.8},
    # Stage II's table of features would take tens of gigabytes with a view for every epoch.
    "paper/tiny_imagenet": {"stage2.views": 4},
    "paper/mvtec": {"stage2.views": 4},
    "fast": _SHORT_TRAINING | {"train.learning_rate": 0.004, "stage2.views": 4},
    "cpu": _SHORT_TRAINING
    | NARROW
    | {
        "data.max_test": 2000,
        "augment.min_area": 0.4,
        "score.views": 2,
        "score.crop_area": 0.8,
        "stage2.views": 0,
        "patches.count": 8192,
        "patches.stride": 8,
    },
    "cpu/digits": NARROW | {"network.width": 16, "network.stages": 2, "augment.min_area": 0.6},
    "smoke": _SHORT_TRAINING
    | NARROW
    | {
        "data.max_train": 32,
        "data.max_test": 60,
        "network.width": 8,
        "network.stages": 1,
        "network.grid": 4,
        "train.steps": 4,
        "train.batch_size": 8,
        "train.optimizer": "adamw",
        "train.learning_rate": 0.003,
        "score.views": 2,
        "stage2.views": 1,
        "stage2.epochs": 0,
        "stage2.min_steps": 20,
        "patches.count": 64,
        "patches.stride": 32,
    },
}
