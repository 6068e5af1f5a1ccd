"""The methods that predict a transformation.

At `cpu`, the steps give a method about the operations of those beside it in its table: CSI's, or for GT, MGT's.
"""

from rotax.config.budgets import LAYOUT_SCORE, Recipes, extend, short_rotation_recipes
from rotax.config.methods.entry import CROPS_AND_COLOURS, FITTED_SCORE, Entry, always, only_with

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
_PREDICTING = _PUBLISHED_MGT | short_rotation_recipes({}) | {"cpu/digits": {"train.steps": 150}}
# A global mean can tell a shift only by its mirrored seam, which says nothing about the class. The tilt
# prepares the network for test images that lie between two anchors.
_FOR_MOVED_IMAGES = {"network.head_grid": 2, "train.shift_weight": 0.3, "augment.tilt": 45}
_MOVED = extend(_PREDICTING, fast=_FOR_MOVED_IMAGES, cpu=_FOR_MOVED_IMAGES)
MGT = extend(_MOVED, fast=LAYOUT_SCORE, cpu=LAYOUT_SCORE)
_RESNET = {"network.name": "resnet", "network.stages": 4, "network.dropout": 0.0}
_ROTATION = extend(_PREDICTING, paper=_RESNET, fast=LAYOUT_SCORE, cpu=LAYOUT_SCORE)
ROT = extend(_ROTATION, cpu={"train.steps": 3150})
# With no published recipe to follow, its `paper` budget is that of `rot`.
UPRIGHT = extend(_ROTATION, paper=LAYOUT_SCORE | {"augment.before_rotation": True})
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
GEOM: Recipes = {
    "paper": _WIDE_RESNET_WITH_ADAM
    | {"network.initialiser": "he_fan_in", "train.epochs": 216, "train.weight_decay": 5e-4},
    "paper/cats_vs_dogs": {"network.width": 128, "network.depth": 2},
    "fast": {"train.epochs": 22},
    "cpu": {"train.steps": 1000, "train.batch_size": 128, "score.max_fit": 300},
    "cpu/digits": {"train.steps": 150},
}
GT = extend(
    _PUBLISHED_MGT,
    paper={"train.epochs": 720, "train.batch_size": 256},
    fast={"train.epochs": 72},
    cpu={"train.steps": 620, "train.batch_size": 128},
) | {"cpu/digits": GEOM["cpu/digits"]}
GOAD: Recipes = {
    "paper": _WIDE_RESNET_WITH_ADAM | {"train.epochs": 16, "train.batch_size": 4},
    "fast": {"train.epochs": 1.6},
    "cpu": {"train.steps": 450, "score.max_fit": 200},
    "cpu/digits": {"train.steps": 150},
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
    "cpu": {"train.steps": 1050, "train.batch_size": 24, "score.views": 2},
    "cpu/digits": {"train.steps": 150},
}

_UPRIGHT_READS = always("augment.flip") | only_with("augment.before_rotation", *CROPS_AND_COLOURS)
ROT_READS = _UPRIGHT_READS | always("augment.tilt", "network.head_grid")
_MGT_READS = ROT_READS | only_with("augment.shifts", "train.shift_weight")
_GROC_CL_READS = _MGT_READS | always("network.latent", "train.likelihood_weight")

ENTRIES = {
    "mgt": Entry(MGT, _MGT_READS, needs_up=True, names_rotations=True),
    "rot": Entry(ROT, ROT_READS, needs_up=True, names_rotations=True),
    "rot_trans": Entry(ROT, _MGT_READS, needs_up=True, names_rotations=True),
    "upright": Entry(UPRIGHT, _UPRIGHT_READS, takes_mask=True, needs_up=True, names_rotations=True),
    "groc_ip": Entry(GROC_IP, _MGT_READS, takes_margin=True, needs_up=True),
    "groc_cl": Entry(GROC_CL, _GROC_CL_READS, takes_margin=True, needs_up=True),
    "geom": Entry(GEOM, FITTED_SCORE | always("augment.shifts"), needs_up=True),
    "gt": Entry(GT, always("augment.shifts"), needs_up=True),
    "goad": Entry(GOAD, FITTED_SCORE | always("augment.shifts"), needs_up=True),
    "idecode": Entry(IDECODE, always("augment.flip", "score.views"), needs_up=True),
}
