"""Stage I. Its recipes are written as a method's are, and may also say how stage II is to read the encoder."""

from rotax.config.budgets import SHORT_ROTATION_TRAINING, Recipes, extend
from rotax.config.keys import Settings
from rotax.config.methods.contrastive import SIMCLR
from rotax.config.methods.entry import CONTRAST, Entry, always, only_with
from rotax.config.methods.predicting import ROT_READS

_SHORT_STAGE_TWO = {"stage2.features": "layout", "stage2.views": 0, "stage2.epochs": 15, "stage2.min_steps": 300}
# The head sees each image of a CIFAR-10 class only a few times. It thus learns what "up" looks like, and not
# which way each image lies. A far smaller set is learnt by heart, and so is cross-fitted.
_WITH_ROTATION_HEAD = {
    **SHORT_ROTATION_TRAINING,
    **_SHORT_STAGE_TWO,
    "train.rotation_weight": 1.0,
    "train.contrast_weight": 0.3,
    "train.temperature": 0.2,
    "train.batch_size": 32,
    "stage2.cross_fit_below": 2000,
}
SIMCLR_FOR_ROTATIONS: Recipes = SIMCLR | {
    "fast": _WITH_ROTATION_HEAD | {"network.width": 64, "train.steps": 940},
    "fast/tiny_imagenet": {"train.epochs": 6},
    "cpu": _WITH_ROTATION_HEAD | {"network.width": 32, "train.steps": 470},
}
# A digit has only about 120 images. Whitening so few fully amplifies noise, which then tells the turns apart.
PLAIN_SIMCLR = extend(SIMCLR, **{"cpu/digits": _SHORT_STAGE_TWO | {"stage2.shrinkage": 0.9}})
SUPERVISED: Recipes = {
    "paper": {"train.epochs": 100, "train.optimizer": "nesterov", "train.weight_decay": 5e-4},
    "paper/svhn": {"augment.flip": False},
    "fast": {"train.epochs": 10},
    "cpu": {"train.steps": 400},
}
PRETRAINED_ENCODER: Recipes = {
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
    # If the plain half ends with the entropy above rho, the second half drives every image to "agnostic".
    "cpu/tiny_imagenet": {"train.steps": 1600},
}

_SIMCLR_READS = CONTRAST | only_with("train.rotation_weight", "train.contrast_weight", "augment.before_rotation")


def stage_one_entry(settings: Settings) -> tuple[str, Entry]:
    """The name and the row of what a run has for its stage I."""
    if settings["method.mask_source"] == "pnda":
        return "PNDA's sampler", Entry(PNDA_SAMPLER, ROT_READS | always("train.separation_weight"))
    if settings["stage1.method"] == "supervised":
        return "supervised", Entry(SUPERVISED, always("augment.flip"))
    if settings["stage1.method"] == "pretrained":
        return "pretrained", Entry(PRETRAINED_ENCODER, {}, trains=False)
    # A rotation head teaches nothing about flips or shifts. The patches of MVTec have no "up" to learn, and
    # it would learn the hundred images of a digit by heart.
    studies_rotation = settings["stage2.transformations"] == "rotation"
    learns_up = studies_rotation and settings["data.name"] not in ("mvtec", "digits")
    return "simclr", Entry(SIMCLR_FOR_ROTATIONS if learns_up else PLAIN_SIMCLR, _SIMCLR_READS)
