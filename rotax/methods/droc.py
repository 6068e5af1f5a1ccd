"""DROC (Sohn et al., 2021): contrastive learning in which rotations are further instances, then a shallow detector.

`contrastive` is the same without the rotations.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from rotax.config import Config
from rotax.methods.losses import classification
from rotax.methods.method import Method, Recipes, extend
from rotax.networks.encoders import build_encoder
from rotax.networks.heads import Head, with_heads
from rotax.networks.layers import Outputs, unit
from rotax.scoring.detectors import feature_scorer
from rotax.scoring.extraction import Extractor
from rotax.training.phase import Example, Labels, Moment, Phase, Terms
from rotax.transforms.sets import ROTATIONS
from rotax.transforms.views import droc_views

CONTRASTIVE_RECIPES: Recipes = {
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
RECIPES = extend(CONTRASTIVE_RECIPES, paper={"train.epochs": 4 * 2048}, fast={"train.epochs": 800})


def loss(outputs: Outputs, labels: Labels, moment: Moment, temperature: float) -> Terms:
    """Each first view picks its partner among the second views."""
    first, second = unit(outputs["projection"]).swapaxes(0, 1)
    return classification(first @ second.T / temperature, jnp.arange(len(first)))


def with_detector(phase: Phase, config: Config) -> Method:
    """DROC's second stage: by default KDE, on the encoder's features of the plain images."""
    return Method((phase,), Extractor(phase.network), feature_scorer(config.score, "kde"))


def build(config: Config, rotations: int = 4) -> Method:
    def views(example: Example) -> tuple[Array, Labels]:
        rotation_key, view_key = jax.random.split(example.key)
        image = ROTATIONS.apply(example.input, jax.random.randint(rotation_key, (), 0, rotations))
        return droc_views(view_key, image, 2, config.augment), {}

    head = Head(128, config.network.head_layers, normalised=True, bias=False)
    network = with_heads(build_encoder(config.network), projection=head)
    objective = functools.partial(loss, temperature=config.train.temperature)
    return with_detector(
        Phase("droc" if rotations > 1 else "contrastive", network, views, objective, config.train), config
    )


def build_contrastive(config: Config) -> Method:
    return build(config, rotations=1)
