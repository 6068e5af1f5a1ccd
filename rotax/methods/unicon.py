"""Basic UniCon (Wang et al., 2023): draw all inliers together, and keep each rotated image apart."""

import functools

import jax.numpy as jnp
from jax import Array

from rotax.config import Config
from rotax.methods import rotated_views
from rotax.methods.budgets import LAYOUT_SCORE, short_rotation_recipes
from rotax.methods.losses import contrastive_terms
from rotax.methods.method import Method, Recipes
from rotax.networks.encoders import build_encoder
from rotax.networks.heads import Head, with_heads
from rotax.networks.layers import Outputs
from rotax.scoring.detectors import feature_scorer
from rotax.scoring.extraction import Features
from rotax.training.phase import Labels, Moment, Phase, Terms

PAPER = {"train.epochs": 2048, "train.batch_size": 32, "train.learning_rate": 0.01, "train.weight_decay": 3e-4}
_SHORT_LOSS = {"train.rotation_weight": 1.0, "train.contrast_weight": 0.1, "train.temperature": 0.2}
RECIPES: Recipes = {
    "paper": PAPER,
    **short_rotation_recipes(2, _SHORT_LOSS | LAYOUT_SCORE | {"score.neighbours": 5}),
    "cpu/digits": {"train.steps": 100},
}


def groups(preserving: Array) -> Array:
    """[B, 8]: one group for all the inliers, which are the preserving views, and one for each other pair."""
    return jnp.where(preserving, -1, rotated_views.pair_numbers(len(preserving)))


def loss(outputs: Outputs, labels: Labels, moment: Moment, temperature: float) -> Terms:
    return {"loss": contrastive_terms(outputs["projection"], groups(labels["preserving"]), temperature).mean()}


def loss_with_rotation_head(
    outputs: Outputs, labels: Labels, moment: Moment, temperature: float, weights: rotated_views.LossWeights
) -> Terms:
    """What the short recipes train on. Contrast alone takes far longer to learn which way is up.

    The mask acts in the contrast, as in the paper. The head predicts every rotation, since the images that a brief
    stage II calls agnostic include the hard ones, from which it has most to learn.
    """
    contrast = loss(outputs, labels, moment, temperature)["loss"]
    nothing_preserves = jnp.zeros_like(labels["preserving"])
    return rotated_views.with_rotation_loss(contrast, outputs["rotation"], nothing_preserves, weights)


def features(outputs: Outputs) -> Features:
    return {"features": rotated_views.ensemble_halves(outputs["features"])}


def scored_by_encoder(phase: Phase, config: Config) -> Method:
    """The heads are discarded: the score is the nearest cosine of encoder features, averaged over the rotations."""
    extractor = rotated_views.ensemble_extractor(phase.network, features, config)
    return Method((phase,), extractor, rotated_views.on_ensemble_means(feature_scorer(config.score, "knn"), config))


def build(config: Config) -> Method:
    train, heads = config.train, {"projection": Head(128, config.network.head_layers)}
    objective = functools.partial(loss, temperature=train.temperature)
    if train.rotation_weight:
        heads["rotation"] = Head(4)
        weights = rotated_views.LossWeights(train.contrast_weight, train.rotation_weight)
        objective = functools.partial(loss_with_rotation_head, temperature=train.temperature, weights=weights)
    network = with_heads(build_encoder(config.network), **heads)
    return scored_by_encoder(rotated_views.on_rotated_pairs("unicon", network, objective, config), config)
