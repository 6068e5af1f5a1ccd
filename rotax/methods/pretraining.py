"""What stage I can be: SimCLR as in the paper, SimCLR with a rotation head, a classifier, or a pretrained encoder.

Its recipes are written as a method's are, and may also say how stage II is to read the encoder.
"""

import functools

import jax.numpy as jnp

from rotax.methods import pnda, rotated_views, simclr
from rotax.methods.losses import paired_contrast
from rotax.methods.method import Learning, LossSettings
from rotax.methods.recipes import SHORT_ROTATION_TRAINING, Recipes, Settings, extend, for_twice_the_side
from rotax.methods.registry import CONTRAST, Trainer, always, only_with
from rotax.networks.layers import Outputs
from rotax.training.phase import Labels, Metrics, Moment, Phase
from rotax.transforms.sets import ROTATIONS


def loss(outputs: Outputs, labels: Labels, moment: Moment, settings: LossSettings) -> Metrics:
    """SimCLR's loss on the two upright views of each image, and the cross-entropy of the rotation on all eight."""
    contrast = paired_contrast(outputs["projection"][:, ::4], settings.temperature)
    nothing_preserves = jnp.zeros_like(labels["preserving"])
    return rotated_views.with_rotation_loss(contrast, outputs["rotation"], nothing_preserves, settings)


@functools.lru_cache(maxsize=8)
def self_supervised_phase(settings: Learning) -> Phase:
    """Cached, so that classes and seeds share a compilation."""
    if settings.loss.objective == "own":
        return simclr.contrastive_phase(settings)
    objective = functools.partial(loss, settings=settings.loss)
    return rotated_views.on_rotated_pairs("simclr_rotation", objective, settings, ROTATIONS, has_rotation_head=True)


# The paper takes the features as they are. At its rate of 0.1, the layer then stays under-trained.
_PUBLISHED: Recipes = {"published": {"stage2.whiten": False}}
_SHORT_STAGE_TWO = {"stage2.features": "layout", "stage2.views": 0, "stage2.epochs": 15, "stage2.min_steps": 300}
# The head sees each image of a CIFAR-10 class only a few times. It thus learns what "up" looks like, and not
# which way each image lies. A far smaller set is learnt by heart, and so is cross-fitted.
_WITH_ROTATION_HEAD = {
    **SHORT_ROTATION_TRAINING,
    **_SHORT_STAGE_TWO,
    "train.objective": "rotation_head",
    "train.rotation_weight": 1.0,
    "train.contrast_weight": 0.3,
    "train.temperature": 0.2,
    "train.batch_size": 32,
    "stage2.cross_fit_below": 2000,
}
_CPU_WIDTH = 32
_FOR_ROTATIONS: Recipes = simclr.RECIPES | {
    "fast": _WITH_ROTATION_HEAD | {"network.width": 64, "train.steps": 940},
    "fast/tiny_imagenet": {"train.epochs": 6},
    "cpu": _WITH_ROTATION_HEAD | {"network.width": _CPU_WIDTH, "train.steps": 470},
    **for_twice_the_side(_CPU_WIDTH),
}
# A digit has only about 120 images. Whitening so few fully amplifies noise, which then tells the turns apart.
_PLAIN = extend(simclr.RECIPES, **{"cpu/digits": _SHORT_STAGE_TWO | {"stage2.shrinkage": 0.9}})
_SUPERVISED: Recipes = {
    "paper": {"train.epochs": 100, "train.optimizer": "nesterov", "train.weight_decay": 5e-4},
    "paper/svhn": {"augment.flip": False},
    "fast": {"train.epochs": 10},
    "cpu": {"train.steps": 400},
}
_PRETRAINED: Recipes = {
    # Most directions of such features are about the subject, and whitening them fully amplifies noise.
    "paper": {"network.name": "resnet18", "stage2.shrinkage": 0.8},
    "cpu": {"network.image_size": 128},
    "smoke": {"network.image_size": 56},
}
_OF_THE_HEAD = ("train.rotation_weight", "train.contrast_weight", "augment.before_rotation")
_SIMCLR_READS = CONTRAST | only_with("train.objective", *_OF_THE_HEAD, being=("rotation_head",))


def stage_one_of(settings: Settings) -> tuple[str, Trainer]:
    """The name and the recipes of what a run has for its stage I."""
    if settings["method.mask_source"] == "pnda":
        return "PNDA's sampler", pnda.SAMPLER
    if settings["stage1.method"] == "supervised":
        return "supervised", Trainer(_SUPERVISED | _PUBLISHED, always("augment.flip"))
    if settings["stage1.method"] == "pretrained":
        return "pretrained", Trainer(_PRETRAINED | _PUBLISHED, {}, trains=False)
    # A rotation head teaches nothing about flips or shifts. The patches of MVTec have no "up" to learn, and
    # it would learn the hundred images of a digit by heart.
    studies_rotation = settings["stage2.transformations"] == "rotation"
    learns_up = studies_rotation and settings["data.name"] not in ("mvtec", "digits")
    recipes = _FOR_ROTATIONS if learns_up else _PLAIN
    return "simclr", Trainer(recipes | _PUBLISHED, _SIMCLR_READS, objectives=("own", "rotation_head"))
