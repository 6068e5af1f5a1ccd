"""GOAD (Bergman and Hoshen, 2020): gather each of 72 transformations round its own centre."""

import jax
import jax.numpy as jnp
from jax import Array

from rotax.config import Config
from rotax.methods import geom, mgt
from rotax.methods.losses import centre_triplet, classification, squared_distances
from rotax.methods.method import Method, Recipes
from rotax.networks.encoders import build_encoder
from rotax.networks.heads import Head, with_heads
from rotax.networks.layers import Outputs
from rotax.scoring.extraction import Features
from rotax.scoring.scorer import Fitted, Scorer
from rotax.training.phase import Labels, Moment, Phase, Terms
from rotax.transforms.sets import flipped_anchors

RECIPES: Recipes = {
    "paper": mgt.WIDE_RESNET | geom.ADAM | {"train.epochs": 16, "train.batch_size": 4},
    "fast": {"train.epochs": 1.6},
    "cpu": {"train.steps": 150, "score.max_fit": 200},
}


def loss(outputs: Outputs, labels: Labels, moment: Moment) -> Terms:
    """CE + 0.1 L_tri + 10 mean(z^2)."""
    terms, points = classification(outputs["logits"], labels["transformation"]), outputs["features"]
    return terms | {"loss": terms["loss"] + 0.1 * centre_triplet(points) + 10 * (points**2).mean()}


def score(fitted: Fitted, features: Features) -> Array:
    """sum_t log softmax_s(-|z(T_t x) - c_s|^2)[t]."""
    return jax.nn.log_softmax(-squared_distances(features["features"], fitted["centres"])).trace(axis1=1, axis2=2)


def build(config: Config) -> Method:
    transformations = flipped_anchors(config.augment.shifts)
    network = with_heads(build_encoder(config.network), logits=Head(len(transformations)))
    labels = {"transformation": jnp.arange(len(transformations))}
    phase = Phase("goad", network, lambda example: (transformations.apply(example.input), labels), loss, config.train)
    scorer = Scorer(score, lambda features: {"centres": features["features"].mean(axis=0)})
    return mgt.scored_under(transformations, phase, scorer, "features")
