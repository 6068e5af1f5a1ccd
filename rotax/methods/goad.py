"""GOAD (Bergman and Hoshen, 2020): gather each of 72 transformations round its own centre.

The original's blocks skip a batch norm and ReLU, and its batch statistics freeze after one epoch; ours do neither.
Centres come from a pass after training.
"""

import jax
import jax.numpy as jnp
from jax import Array

from rotax.methods import mgt
from rotax.methods.losses import centre_triplet, classification, squared_distances
from rotax.methods.method import Method, MethodSettings
from rotax.methods.recipes import WIDE_RESNET_WITH_ADAM, Recipes
from rotax.methods.registry import FITTED_SCORE, always, register
from rotax.networks.encoders import build_encoder
from rotax.networks.heads import Head, with_heads
from rotax.networks.layers import Outputs
from rotax.scoring.extraction import Features
from rotax.scoring.scorer import Fitted, Scorer
from rotax.training.phase import Example, Labels, Metrics, Moment, Phase
from rotax.transforms.sets import flipped_anchors


def loss(outputs: Outputs, labels: Labels, moment: Moment) -> Metrics:
    """CE + 0.1 L_tri + 10 mean(z^2)."""
    terms, points = classification(outputs["logits"], labels["transformation"]), outputs["features"]
    return terms | {"loss": terms["loss"] + 0.1 * centre_triplet(points) + 10 * (points**2).mean()}


def score(fitted: Fitted, features: Features) -> Array:
    """sum_t log softmax_s(-|z(T_t x) - c_s|^2)[t]."""
    return jax.nn.log_softmax(-squared_distances(features["features"], fitted["centres"])).trace(axis1=1, axis2=2)


def build(settings: MethodSettings) -> Method:
    transformations = flipped_anchors(settings.augment.shifts)
    network = with_heads(build_encoder(settings.network), logits=Head(len(transformations)))

    def views(example: Example) -> tuple[Array, Labels]:
        return transformations.apply(example.input), {"transformation": jnp.arange(len(transformations))}

    phase = Phase("goad", network, views, loss, settings.train)
    scorer = Scorer(score, lambda features: {"centres": features["features"].mean(axis=0)})
    return mgt.scored_under(transformations, phase, scorer, "features")


RECIPES: Recipes = {
    "paper": WIDE_RESNET_WITH_ADAM | {"train.epochs": 16, "train.batch_size": 4},
    "fast": {"train.epochs": 1.6},
    "cpu": {"train.steps": 450, "score.max_fit": 200},  # About 10 TFLOP.
    "cpu/digits": {"train.steps": 150},
}

register("goad", build, RECIPES, FITTED_SCORE | always("augment.shifts"), needs_up=True)
