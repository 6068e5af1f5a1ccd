"""Each method's recipe at each budget. `paper` is as published, and the others are laid over it."""

from rotax.config.budgets import (
    COARSE,
    LAYOUT_SCORE,
    NARROW,
    SHORT_ROTATION_TRAINING,
    Recipes,
    extend,
    short_rotation_recipes,
)

# SimCLR and its descendants.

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

# Methods that predict a transformation.

_WIDE_RESNET = {"network.name": "wide_resnet", "network.stages": 3, "network.initialiser": "he_fan_out"}
_PUBLISHED_MGT: Recipes = {
    "paper": _WIDE_RESNET
    | {
        "network.dropout": 0.3,
        "train.epochs": 180,
        "train.batch_size": 64,
        "train.optimizer": "nesterov",
        "train.weight_decay": 5e-4,
    },
    "paper/svhn": {"augment.flip": False},
}
_PREDICTING = _PUBLISHED_MGT | short_rotation_recipes(1, {}) | {"cpu/digits": {"train.steps": 150}}
# A global mean can tell a shift only by its mirrored seam, which says nothing about the class. The tilt prepares the
# network for test images that lie between two anchors.
_FOR_MOVED_IMAGES = {"network.head_grid": 2, "train.shift_weight": 0.3, "augment.tilt": 45}
_MOVED = extend(_PREDICTING, fast=_FOR_MOVED_IMAGES, cpu=_FOR_MOVED_IMAGES)
MGT = extend(_MOVED, fast=LAYOUT_SCORE, cpu=LAYOUT_SCORE)
_RESNET = {"network.name": "resnet", "network.stages": 4, "network.dropout": 0.0}
ROT = extend(_PREDICTING, paper=_RESNET, fast=LAYOUT_SCORE, cpu=LAYOUT_SCORE)
# With no published recipe to follow, its `paper` budget is that of `rot`.
UPRIGHT = extend(ROT, paper=LAYOUT_SCORE | {"augment.before_rotation": True})
_MARGIN_SCORE = {"score.detector": "margin", "score.max_fit": 2000}
GROC_IP = extend(_MOVED, fast=_MARGIN_SCORE, cpu=_MARGIN_SCORE)
# A short run cannot make every feature Gaussian, and the distance along the others then drowns the score.
_FEW_GAUSSIAN_FEATURES = {"network.latent": 10, "train.likelihood_weight": 0.003}
GROC_CL = extend(GROC_IP, fast=_FEW_GAUSSIAN_FEATURES, cpu=_FEW_GAUSSIAN_FEATURES)

_WIDE_RESNET_WITH_ADAM = _WIDE_RESNET | {
    "network.depth": 1,
    "train.optimizer": "adam",
    "train.learning_rate": 1e-3,
    "train.schedule": "constant",
}
_CPU_GEOM = {"train.steps": 400, "train.batch_size": 128}
GEOM: Recipes = {
    "paper": _WIDE_RESNET_WITH_ADAM
    | {"network.initialiser": "he_fan_in", "train.epochs": 216, "train.weight_decay": 5e-4},
    "paper/cats_vs_dogs": {"network.width": 128, "network.depth": 2},
    "fast": {"train.epochs": 22},
    "cpu": _CPU_GEOM | {"score.max_fit": 300},
    "cpu/digits": {"train.steps": 150},
}
GT = extend(
    _PUBLISHED_MGT, paper={"train.epochs": 720, "train.batch_size": 256}, fast={"train.epochs": 72}, cpu=_CPU_GEOM
) | {"cpu/digits": GEOM["cpu/digits"]}
GOAD: Recipes = {
    "paper": _WIDE_RESNET_WITH_ADAM | {"train.epochs": 16, "train.batch_size": 4},
    "fast": {"train.epochs": 1.6},
    "cpu": {"train.steps": 150, "score.max_fit": 200},
}
IDECODE: Recipes = {
    "paper": _WIDE_RESNET_WITH_ADAM
    | {
        "network.width": 32,
        "network.depth": 6,
        "network.dropout": 0.3,
        "train.epochs": 200,
        "train.batch_size": 50,
        "train.weight_decay": 5e-4,
        "score.views": 5,
    },
    "fast": {"train.epochs": 20},
    "cpu": {"train.steps": 350, "train.batch_size": 24, "score.views": 2},
    "cpu/digits": {"train.steps": 150},
}

# DROC and its baselines.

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
    "cpu": {"train.steps": 600, "network.head_layers": 2},
    "cpu/digits": {"train.steps": 150},
}
# DROC's epoch holds all four rotations of every image, and so is four of ours.
DROC = extend(CONTRASTIVE, paper={"train.epochs": 4 * 2048}, fast={"train.epochs": 800})
ROTNET = extend(
    CONTRASTIVE,
    paper={"train.batch_size": 64, "network.head_layers": 7},
    fast={"network.head_layers": 7},
    cpu={"train.steps": 300, "train.batch_size": 32},
)
DENOISING = extend(CONTRASTIVE, cpu={"train.steps": 200, "train.batch_size": 64})

# The other methods.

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
    "cpu": _SHORT_DSVDD | {"network.width": 8, "train.steps": 100, "train.batch_size": 64},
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

# Stage I. Its recipes are written as a method's are, and may also say how stage II is to read the encoder.

# The head sees each image of a CIFAR-10 class only a few times. It thus learns what "up" looks like, and not which way
# each image lies. A far smaller set is learnt by heart, which empties the mask and so leaves the baseline.
_WITH_ROTATION_HEAD = SHORT_ROTATION_TRAINING | {
    "train.rotation_weight": 1.0,
    "train.contrast_weight": 0.3,
    "train.temperature": 0.2,
    "train.batch_size": 32,
    "stage2.features": "layout",
    "stage2.views": 0,
    "stage2.epochs": 15,
    "stage2.min_steps": 300,
}
SIMCLR_FOR_ROTATIONS: Recipes = SIMCLR | {
    "fast": _WITH_ROTATION_HEAD | {"network.width": 64, "train.steps": 940},
    "fast/tiny_imagenet": {"train.epochs": 6},
    "cpu": _WITH_ROTATION_HEAD | {"network.width": 32, "train.steps": 470},
}
SUPERVISED: Recipes = {
    "paper": {"train.epochs": 100, "train.optimizer": "nesterov", "train.weight_decay": 5e-4},
    "paper/svhn": {"augment.flip": False},
    "fast": {"train.epochs": 10},
    "cpu": {"train.steps": 400},
}
PRETRAINED: Recipes = {
    # Most directions of such features are about the subject, and whitening them fully amplifies noise.
    "paper": {"network.name": "resnet18", "stage2.shrinkage": 0.8},
    "cpu": {"network.image_size": 128},
    "smoke": {"network.image_size": 56},
}
PNDA_SAMPLER: Recipes = {
    "paper": {
        "train.epochs": 210,
        "train.batch_size": 64,
        "train.optimizer": "adam",
        "train.learning_rate": 1e-3,
        "train.weight_decay": 1e-6,
        "train.separation_weight": 0.2,
    },
    "paper/tiny_imagenet": {
        "network.stem": "imagenet",
        "train.epochs": 160,
        "train.optimizer": "sgd",
        "train.learning_rate": 0.1,
        "train.separation_weight": 0.1,
    },
    "fast": {"train.epochs": 21},
    "cpu": {"train.steps": 400, "train.batch_size": 32},
}
