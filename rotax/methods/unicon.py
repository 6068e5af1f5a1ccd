"""Basic UniCon (Wang et al., 2023): draw all inliers together, and keep each rotated image apart."""

import functools

import jax.numpy as jnp
from jax import Array

from rotax.methods import rotated_views
from rotax.methods.losses import contrastive_terms
from rotax.methods.method import Method
from rotax.methods.settings import MethodSettings
from rotax.networks.encoders import build_encoder
from rotax.networks.heads import Head, WithHeads
from rotax.networks.layers import Outputs
from rotax.scoring.detectors import feature_scorer
from rotax.scoring.extraction import Features
from rotax.training.phase import Labels, Metrics, Moment, Phase


def groups(preserving: Array) -> Array:
    """[B, 8]: one group for all the inliers, which are the preserving views, and one for each other pair."""
    return jnp.where(preserving, -1, rotated_views.pair_numbers(len(preserving)))


def loss(outputs: Outputs, labels: Labels, moment: Moment, temperature: float) -> Metrics:
    return {"loss": contrastive_terms(outputs["projection"], groups(labels["preserving"]), temperature).mean()}


def loss_with_rotation_head(
    outputs: Outputs, labels: Labels, moment: Moment, temperature: float, weights: rotated_views.LossWeights
) -> Metrics:
    """What the short recipes train on. Contrast alone takes far longer to learn which way is up.

    The mask acts in the contrast, as in the paper. The head predicts every rotation, since the images that a brief
    stage II calls agnostic include the hard ones, from which it has most to learn.
    """
    contrast = loss(outputs, labels, moment, temperature)["loss"]
    nothing_preserves = jnp.zeros_like(labels["preserving"])
    return rotated_views.with_rotation_loss(contrast, outputs["rotation"], nothing_preserves, weights)


def features(outputs: Outputs) -> Features:
    return {"features": rotated_views.ensemble_halves(outputs["features"])}


def scored_by_encoder(phase: Phase, settings: MethodSettings) -> Method:
    """The heads are discarded: the score is the nearest cosine of encoder features, averaged over the rotations."""
    extractor = rotated_views.ensemble_extractor(phase.network, features, settings)
    return Method((phase,), extractor, rotated_views.on_ensemble_means(feature_scorer(settings.score, "knn"), settings))


def build(settings: MethodSettings) -> Method:
    temperature = settings.loss.temperature
    heads = {"projection": Head(128, settings.network.head_layers)}
    objective = functools.partial(loss, temperature=temperature)
    if settings.loss.rotation_weight:
        heads["rotation"] = Head(4)
        weights = rotated_views.LossWeights(settings.loss.contrast_weight, settings.loss.rotation_weight)
        objective = functools.partial(loss_with_rotation_head, temperature=temperature, weights=weights)
    network = WithHeads(build_encoder(settings.network), tuple(heads.items()))
    return scored_by_encoder(rotated_views.on_rotated_pairs("unicon", network, objective, settings), settings)
