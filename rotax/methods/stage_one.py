"""Stage I of "Rotation Has Two Sides" from scratch: SimCLR, to which the short budgets add a rotation head."""

import functools

import jax.numpy as jnp

from rotax.config import Config
from rotax.methods import rotated_views, simclr
from rotax.methods.budgets import SHORT_ROTATION_TRAINING
from rotax.methods.losses import paired_contrast
from rotax.methods.method import Recipes
from rotax.networks.encoders import build_encoder
from rotax.networks.heads import Head, with_heads
from rotax.networks.layers import Outputs
from rotax.training.phase import Labels, Moment, Phase, Terms

# The head sees each image of a CIFAR-10 class only a few times. It thus learns what "up" looks like, and not which way
# each image lies. A far smaller set is learnt by heart, which empties the mask and so leaves the baseline.
_SHORT = SHORT_ROTATION_TRAINING | {
    "train.rotation_weight": 1.0,
    "train.contrast_weight": 0.3,
    "train.temperature": 0.2,
    "train.batch_size": 32,
    "stage2.features": "layout",
    "stage2.views": 0,
    "stage2.epochs": 15,
    "stage2.min_steps": 300,
}
RECIPES_FOR_ROTATION: Recipes = simclr.RECIPES | {
    "fast": _SHORT | {"network.width": 64, "train.steps": 940},
    "fast/tiny_imagenet": {"train.epochs": 6},
    "cpu": _SHORT | {"network.width": 32, "train.steps": 470},
    "cpu/digits": {"train.steps": 60},
}


def loss(
    outputs: Outputs, labels: Labels, moment: Moment, temperature: float, weights: rotated_views.LossWeights
) -> Terms:
    """SimCLR's loss on the two upright views of each image, and the cross-entropy of the rotation on all eight."""
    contrast = paired_contrast(outputs["projection"][:, ::4], temperature)
    nothing_preserves = jnp.zeros_like(labels["preserving"])
    return rotated_views.with_rotation_loss(contrast, outputs["rotation"], nothing_preserves, weights)


@functools.lru_cache(maxsize=8)
def pretraining(config: Config) -> Phase:
    """For the `stage1` settings as a config of their own. Cached, so that classes and seeds share a compilation."""
    train = config.train
    if not train.rotation_weight:
        return simclr.build(config).phases[0]
    heads = {"projection": Head(128, config.network.head_layers), "rotation": Head(4)}
    network = with_heads(build_encoder(config.network), **heads)
    weights = rotated_views.LossWeights(train.contrast_weight, train.rotation_weight)
    objective = functools.partial(loss, temperature=train.temperature, weights=weights)
    return rotated_views.on_rotated_pairs("simclr_rotation", network, objective, config)
