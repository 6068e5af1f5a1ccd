"""RotNet as DROC runs it (Sohn et al., 2021): predict the rotation through a deep head, then use a shallow detector."""

import jax
import jax.numpy as jnp
from jax import Array

from rotax.config import Config
from rotax.methods import droc
from rotax.methods.losses import classification
from rotax.methods.method import Method, extend
from rotax.networks.encoders import build_encoder
from rotax.networks.heads import Head, with_heads
from rotax.networks.layers import Outputs
from rotax.training.phase import Example, Labels, Moment, Phase, Terms
from rotax.transforms.sets import ROTATIONS
from rotax.transforms.views import droc_views

RECIPES = extend(
    droc.CONTRASTIVE_RECIPES,
    paper={"train.batch_size": 64, "network.head_layers": 7},
    cpu={"train.steps": 300, "train.batch_size": 32},
)


def loss(outputs: Outputs, labels: Labels, moment: Moment) -> Terms:
    return classification(outputs["logits"], labels["rotation"])


def build(config: Config) -> Method:
    def views(example: Example) -> tuple[Array, Labels]:
        rotation = jnp.arange(4)
        copies = droc_views(example.key, example.input, 4, config.augment)
        return jax.vmap(ROTATIONS.apply)(copies, rotation), {"rotation": rotation}

    network = with_heads(build_encoder(config.network), logits=Head(4, config.network.head_layers, normalised=True))
    return droc.with_detector(Phase("rotnet", network, views, loss, config.train), config)
