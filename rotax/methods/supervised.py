"""Phases that learn from class labels: a supervised stage I, and the linear probe."""

import functools

import flax.linen as nn
import jax
from jax import Array

from rotax.config import Config, freeze
from rotax.methods.losses import classification
from rotax.methods.method import Recipes
from rotax.networks.encoders import build_encoder
from rotax.networks.heads import Head, with_heads
from rotax.networks.layers import Outputs, Training, linear
from rotax.training.phase import Example, Labels, Moment, Phase, Terms
from rotax.transforms.geometry import padded_crop
from rotax.transforms.views import random_flip

RECIPES: Recipes = {
    "paper": {"train.epochs": 100, "train.optimizer": "nesterov", "train.weight_decay": 5e-4},
    "paper/svhn": {"augment.flip": False},
    "fast": {"train.epochs": 10},
    "cpu": {"train.steps": 400},
}
PROBE = {"train.epochs": 90, "train.momentum": 0.0, "train.schedule": "three_steps", "train.weight_decay": 1e-6}


def loss(outputs: Outputs, labels: Labels, moment: Moment) -> Terms:
    return classification(outputs["logits"][:, 0], labels["class"])


@functools.lru_cache(maxsize=8)
def classifier(config: Config, classes: int) -> Phase:
    def views(example: Example) -> tuple[Array, Labels]:
        crop_key, flip_key = jax.random.split(example.key)
        image, _ = random_flip(flip_key, padded_crop(crop_key, example.input, len(example.input) // 8), config.augment)
        return image[None], {"class": example.label}

    return Phase(
        "supervised", with_heads(build_encoder(config.network), logits=Head(classes)), views, loss, config.train
    )


class Probe(nn.Module):
    classes: int

    @nn.compact
    def __call__(self, features: Array, training: Training | None = None) -> Outputs:
        return {"logits": linear(features, self.classes, "logits")}


@functools.lru_cache(maxsize=8)
def linear_probe(classes: int) -> Phase:
    """PNDA's protocol: plain SGD on fixed features [1, D], with no augmentation. It is cheap at any budget."""
    return Phase("probe", Probe(classes), lambda row: (row.input, {"class": row.label}), loss, freeze(PROBE).train)
