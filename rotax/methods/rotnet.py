"""RotNet as DROC runs it (Sohn et al., 2021): predict the rotation through a deep head, then use a shallow detector.

The head lacks the original's last plain linear layer.
"""

import jax
import jax.numpy as jnp
from jax import Array

from rotax.methods import droc
from rotax.methods.losses import classification
from rotax.methods.method import Method, MethodSettings
from rotax.methods.recipes import extend
from rotax.methods.registry import FITTED_SCORE, RANDOM_VIEWS, always, register
from rotax.networks.encoders import build_encoder
from rotax.networks.heads import Head, with_heads
from rotax.networks.layers import Outputs
from rotax.training.phase import Example, Labels, Metrics, Moment, Phase
from rotax.transforms.sets import ROTATIONS
from rotax.transforms.views import droc_views


def loss(outputs: Outputs, labels: Labels, moment: Moment) -> Metrics:
    return classification(outputs["logits"], labels["rotation"])


def build(settings: MethodSettings) -> Method:
    def views(example: Example) -> tuple[Array, Labels]:
        rotation = jnp.arange(4)
        copies = droc_views(example.key, example.input, 4, settings.augment)
        return jax.vmap(ROTATIONS.apply)(copies, rotation), {"rotation": rotation}

    head = Head(4, settings.network.head_layers, normalised=True)
    network = with_heads(build_encoder(settings.network), logits=head)
    return droc.with_detector(Phase("rotnet", network, views, loss, settings.train), settings)


RECIPES = extend(
    droc.CONTRASTIVE,
    paper={"train.batch_size": 64, "network.head_layers": 7},
    fast={"network.head_layers": 7},
    cpu={"train.steps": 600, "train.batch_size": 32},
) | {"cpu/cats_vs_dogs": {"train.steps": 830}, "cpu/mvtec": {"train.steps": 475}}
READS = RANDOM_VIEWS | FITTED_SCORE | always("network.head_layers")

register("rotnet", build, RECIPES, READS, takes_detector=True, needs_up=True)
