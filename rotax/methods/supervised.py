"""Phases that learn from class labels: a supervised stage I, and the linear probe."""

import functools

import flax.linen as nn
import jax
from jax import Array

from rotax.methods.losses import classification
from rotax.methods.method import Learning
from rotax.networks.encoders import build_encoder
from rotax.networks.heads import Head, with_heads
from rotax.networks.layers import Outputs, Training, linear
from rotax.training.phase import Example, Labels, Metrics, Moment, Phase
from rotax.training.settings import Optimisation
from rotax.transforms.geometry import padded_crop
from rotax.transforms.views import random_flip

# PNDA's protocol: plain SGD on fixed features, with no augmentation. It is cheap at any budget.
PROBE = Optimisation(
    epochs=90,
    steps=0,
    batch_size=128,
    optimizer="sgd",
    learning_rate=0.1,
    schedule="three_steps",
    warmup=0.0,
    momentum=0.0,
    weight_decay=1e-6,
    snapshots=2,
)


def loss(outputs: Outputs, labels: Labels, moment: Moment) -> Metrics:
    return classification(outputs["logits"][:, 0], labels["class"])


@functools.lru_cache(maxsize=8)
def classifier(settings: Learning, classes: int) -> Phase:
    def views(example: Example) -> tuple[Array, Labels]:
        crop_key, flip_key = jax.random.split(example.key)
        image, _ = random_flip(flip_key, padded_crop(crop_key, example.input), settings.augment)
        return image[None], {"class": example.label}

    network = with_heads(build_encoder(settings.network), logits=Head(classes))
    return Phase("supervised", network, views, loss, settings.train)


class Probe(nn.Module):
    classes: int

    @nn.compact
    def __call__(self, features: Array, training: Training | None = None) -> Outputs:
        return {"logits": linear(features, self.classes, "logits")}


@functools.lru_cache(maxsize=8)
def linear_probe(classes: int) -> Phase:
    """For examples whose inputs are features [1, D]."""
    return Phase("probe", Probe(classes), lambda row: (row.input, {"class": row.label}), loss, PROBE)
