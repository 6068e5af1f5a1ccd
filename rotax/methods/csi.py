"""CSI (Tack et al., 2020): contrast with rotations as negatives, and predict the rotation."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from rotax.methods import rotated_views
from rotax.methods.losses import contrastive_terms
from rotax.methods.method import Method
from rotax.methods.settings import MethodSettings
from rotax.networks.encoders import build_encoder
from rotax.networks.heads import Head, with_heads
from rotax.networks.layers import Outputs, unit
from rotax.scoring.extraction import Features
from rotax.scoring.neighbours import nearest
from rotax.scoring.scorer import Fitted, Scorer
from rotax.training.phase import Labels, Metrics, Moment

SMALLEST_LOGIT_SCALE = 0.1  # A barely trained network's mean logit can be zero or negative.


def loss(outputs: Outputs, labels: Labels, moment: Moment, temperature: float, contrast_weight: float = 1.0) -> Metrics:
    """L_con + L_shift. An image's preserving views are all positives, and their rotation is not predicted."""
    preserving = labels["preserving"]
    pairs = rotated_views.pair_numbers(len(preserving))
    upright_pairs = pairs - pairs % 4
    groups = jnp.where(preserving, upright_pairs, pairs)
    contrast = contrastive_terms(outputs["projection"], groups, temperature).mean()
    weights = rotated_views.LossWeights(contrast_weight, rotation=1.0)
    return rotated_views.with_rotation_loss(contrast, outputs["rotation"], preserving, weights)


def features(outputs: Outputs) -> Features:
    return {name: rotated_views.ensemble_halves(outputs[name]) for name in ("projection", "rotation")}


def fit(means: Features) -> Fitted:
    """For each rotation k: the bank, the mean norm A_k and the mean logit C_k."""
    return {
        "banks": unit(means["projection"]).swapaxes(0, 1),
        "norms": jnp.linalg.norm(means["projection"], axis=2).mean(axis=0),
        "logits": means["rotation"].mean(axis=0).diagonal().clip(SMALLEST_LOGIT_SCALE),
    }


def score(fitted: Fitted, means: Features) -> Array:
    """The mean over k of max_v (z_k . v) / A_k + l_k / C_k. The query keeps its norm."""
    similarity = jax.lax.map(lambda pair: nearest(*pair), (means["projection"].swapaxes(0, 1), fitted["banks"])).T
    logits = means["rotation"].diagonal(axis1=1, axis2=2)
    return (similarity / fitted["norms"][None] + logits / fitted["logits"][None]).mean(axis=1)


def build(settings: MethodSettings) -> Method:
    network = with_heads(
        build_encoder(settings.network), projection=Head(128, settings.network.head_layers), rotation=Head(4)
    )
    objective = functools.partial(
        loss, temperature=settings.loss.temperature, contrast_weight=settings.loss.contrast_weight
    )
    phase = rotated_views.on_rotated_pairs("csi", network, objective, settings)
    extractor = rotated_views.ensemble_extractor(network, features, settings)
    scorer = rotated_views.on_ensemble_means(Scorer(score, fit), settings)
    return Method((phase,), extractor, scorer, lambda features: features["rotation"].sum(axis=1))
