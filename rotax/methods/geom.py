"""Predict which of 72 transformations was applied (Golan and El-Yaniv, 2018): GEOM, and GROC's version of it, GT.

The Dirichlet fit uses log-softmax and float64. On 64-pixel images the last map is pooled, not flattened.
"""

import functools

import jax
import numpy as np
import scipy
from jax import Array

from rotax.methods import mgt
from rotax.methods.losses import classification
from rotax.methods.method import Method, MethodSettings
from rotax.methods.recipes import WIDE_RESNET_WITH_ADAM, Recipes, extend
from rotax.methods.registry import FITTED_SCORE, always, register
from rotax.networks.encoders import build_encoder
from rotax.networks.heads import Head, with_heads
from rotax.networks.layers import Outputs
from rotax.scoring.extraction import Features
from rotax.scoring.scorer import Fitted, Scorer
from rotax.training.phase import Example, Labels, Metrics, Moment, Phase
from rotax.transforms.sets import flipped_anchors


def _inverse_digamma(y: np.ndarray) -> np.ndarray:
    x = np.where(y >= -2.22, np.exp(y) + 0.5, -1 / np.minimum(y + np.euler_gamma, -1))
    for _ in range(5):
        x -= (scipy.special.digamma(x) - y) / scipy.special.polygamma(1, x)
    return x


def fit_dirichlet(log_probabilities: np.ndarray) -> np.ndarray:
    """The maximum-likelihood alpha [..., K] for log-probability vectors [N, ..., K] (Minka, 2000)."""
    mean_log = log_probabilities.mean(axis=0, dtype=np.float64)
    mean = np.exp(log_probabilities).mean(axis=0, dtype=np.float64).clip(1e-300)
    spread = (mean * (np.log(mean) - mean_log)).sum(axis=-1, keepdims=True).clip(1e-6)
    alpha = mean * (mean.shape[-1] - 1) * np.euler_gamma / spread
    for _ in range(1000):
        before, alpha = alpha, _inverse_digamma(scipy.special.digamma(alpha.sum(axis=-1, keepdims=True)) + mean_log)
        if np.abs(alpha - before).max() < 1e-9:
            break
    return alpha.astype(np.float32)


def loss(outputs: Outputs, labels: Labels, moment: Moment) -> Metrics:
    return classification(outputs["logits"], labels["transformation"])


def probability_score(fitted: Fitted, features: Features) -> Array:
    """GROC's Equation (2): sum_t p(t | T_t x)."""
    return jax.nn.softmax(features["logits"]).trace(axis1=1, axis2=2)


def fit(features: Features) -> Fitted:
    return {"alpha": fit_dirichlet(np.asarray(jax.nn.log_softmax(features["logits"])))}


def dirichlet_score(fitted: Fitted, features: Features) -> Array:
    """mean_t sum_j (alpha_tj - 1) log p(j | T_t x)."""
    return ((fitted["alpha"][None] - 1) * jax.nn.log_softmax(features["logits"])).sum(axis=2).mean(axis=1)


def build(scorer: Scorer, settings: MethodSettings) -> Method:
    transformations = flipped_anchors(settings.augment.shifts)

    def views(example: Example) -> tuple[Array, Labels]:
        chosen = jax.random.randint(example.key, (1,), 0, len(transformations))
        return transformations.apply(example.input, chosen), {"transformation": chosen}

    network = with_heads(build_encoder(settings.network), logits=Head(len(transformations)))
    return mgt.scored_under(transformations, Phase("geom", network, views, loss, settings.train), scorer)


# At `cpu`, the steps give GEOM about 10 TFLOP, and GT the operations of MGT.
GEOM: Recipes = {
    "paper": WIDE_RESNET_WITH_ADAM
    | {"network.initialiser": "he_fan_in", "train.epochs": 216, "train.weight_decay": 5e-4},
    "paper/cats_vs_dogs": {"network.width": 128, "network.depth": 2},
    "fast": {"train.epochs": 22},
    "cpu": {"train.steps": 1000, "train.batch_size": 128, "score.max_fit": 300},
    "cpu/digits": {"train.steps": 150},
}
GT = extend(
    mgt.PUBLISHED,
    paper={"train.epochs": 720, "train.batch_size": 256},
    fast={"train.epochs": 72},
    cpu={"train.steps": 620, "train.batch_size": 128},
) | {"cpu/digits": GEOM["cpu/digits"]}

READS = always("augment.shifts")
register("geom", functools.partial(build, Scorer(dirichlet_score, fit)), GEOM, READS | FITTED_SCORE, needs_up=True)
register("gt", functools.partial(build, Scorer(probability_score)), GT, READS, needs_up=True)
