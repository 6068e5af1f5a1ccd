"""DROC (Sohn et al., 2021): contrastive learning in which rotations are further instances, then a shallow detector.

`contrastive` is the same without the rotations.
Colour steps have one order, and clip to [0, 1]. There is no blur, which the original lists and never runs.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from rotax.methods.losses import classification
from rotax.methods.method import Method, MethodSettings
from rotax.methods.recipes import Recipes, extend
from rotax.methods.registry import CONTRAST, FITTED_SCORE, register
from rotax.networks.encoders import build_encoder
from rotax.networks.heads import Head, with_heads
from rotax.networks.layers import Outputs, unit
from rotax.scoring.detectors import feature_scorer
from rotax.scoring.extraction import Extractor
from rotax.training.phase import Example, Labels, Metrics, Moment, Phase
from rotax.transforms.sets import ROTATIONS
from rotax.transforms.views import droc_views


def loss(outputs: Outputs, labels: Labels, moment: Moment, temperature: float) -> Metrics:
    """Each first view picks its partner among the second views."""
    first, second = unit(outputs["projection"]).swapaxes(0, 1)
    return classification(first @ second.T / temperature, jnp.arange(len(first)))


def with_detector(phase: Phase, settings: MethodSettings) -> Method:
    """DROC's second stage: by default KDE, on the encoder's features of the plain images."""
    return Method((phase,), Extractor(phase.network), feature_scorer(settings.score, "kde"))


def build(settings: MethodSettings, rotations: int = 4) -> Method:
    def views(example: Example) -> tuple[Array, Labels]:
        rotation_key, view_key = jax.random.split(example.key)
        image = ROTATIONS.apply(example.input, jax.random.randint(rotation_key, (), 0, rotations))
        return droc_views(view_key, image, 2, settings.augment), {}

    head = Head(128, settings.network.head_layers, normalised=True, bias=False)
    network = with_heads(build_encoder(settings.network), projection=head)
    objective = functools.partial(loss, temperature=settings.loss.temperature)
    return with_detector(
        Phase("droc" if rotations > 1 else "contrastive", network, views, objective, settings.train), settings
    )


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
    "cpu/cats_vs_dogs": {"train.steps": 1660},
    "cpu/mvtec": {"train.steps": 950},
}
# DROC's epoch holds all four rotations of every image, and so is four of ours.
DROC = extend(CONTRASTIVE, paper={"train.epochs": 4 * 2048}, fast={"train.epochs": 800})

register("droc", build, DROC, CONTRAST | FITTED_SCORE, takes_detector=True, needs_up=True)
register(
    "contrastive", functools.partial(build, rotations=1), CONTRASTIVE, CONTRAST | FITTED_SCORE, takes_detector=True
)
