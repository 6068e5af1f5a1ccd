"""DROC (Sohn et al., 2021): contrastive learning in which rotations are further instances, then a shallow detector.

`contrastive` is the same without the rotations.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from rotax.methods.losses import classification
from rotax.methods.method import Method
from rotax.methods.settings import MethodSettings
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


def build_contrastive(settings: MethodSettings) -> Method:
    return build(settings, rotations=1)
