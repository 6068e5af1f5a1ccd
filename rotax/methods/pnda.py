"""PNDA (Miyai et al., 2023): its sampler of rotation-agnostic images, and its SimCLR, which takes any mask."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rotax.config import Config
from rotax.methods import mgt, simclr
from rotax.methods.losses import contrastive_terms, cross_entropy
from rotax.methods.method import Method, Recipes, extend
from rotax.networks.heads import Head
from rotax.networks.layers import Outputs
from rotax.training.phase import Example, Labels, Moment, Phase, Terms
from rotax.transforms.sets import ROTATIONS
from rotax.transforms.views import csi_views, flipped_copies

SAMPLER_RECIPES: Recipes = {
    "paper": {
        "train.epochs": 210,
        "train.batch_size": 64,
        "train.optimizer": "adam",
        "train.learning_rate": 1e-3,
        "train.weight_decay": 1e-6,
        "train.separation_weight": 0.2,
    },
    "paper/tiny_imagenet": {
        "network.stem": "imagenet",
        "train.epochs": 160,
        "train.optimizer": "sgd",
        "train.learning_rate": 0.1,
        "train.separation_weight": 0.1,
    },
    "fast": {"train.epochs": 21},
    "cpu": {"train.steps": 400, "train.batch_size": 32},
}
RECIPES = extend(
    simclr.RECIPES,
    paper={"train.epochs": 300, "train.batch_size": 128, "train.learning_rate": 2.0, "train.warmup": 10 / 300},
    fast={"train.epochs": 30},
    cpu={"train.steps": 600, "train.batch_size": 32},
) | {
    "paper/tiny_imagenet": {
        "network.stem": "imagenet",
        "network.initialiser": "he_fan_out",
        "train.epochs": 200,
        "train.batch_size": 256,
        "train.warmup": 10 / 200,
    }
}
MIDDLE, MARGIN = math.log(4) / 2, 0.2


def entropy(logits: Array) -> Array:
    return -(jax.nn.softmax(logits) * jax.nn.log_softmax(logits)).sum(axis=-1)


def is_agnostic(logits: Array) -> np.ndarray:
    """bool [N], from the sampler's logits [N, 4, 4] for the four rotations."""
    return np.asarray(entropy(logits).mean(axis=1) > MIDDLE + MARGIN)


def sampler_loss(outputs: Outputs, labels: Labels, moment: Moment, plain_share: float, weight: float) -> Terms:
    """Plain CE at first; then mean(CE [H < rho - m]) - lambda ramp mean(max(|H - rho|, m))."""
    errors, doubt = cross_entropy(outputs["logits"], labels["factors"][..., 0]), entropy(outputs["logits"])
    ramp = (moment.progress - plain_share) / (1 - plain_share)
    separation = jnp.abs(doubt - MIDDLE).clip(MARGIN).mean()
    separating = (errors * (doubt < MIDDLE - MARGIN)).mean() - weight * ramp * separation
    return {"loss": jnp.where(ramp < 0, errors.mean(), separating), "entropy": doubt.mean()}


@functools.lru_cache(maxsize=8)
def sampler(config: Config) -> Method:
    """Its extractor gives `logits` [B, 4, 4]. The plain part is ten epochs, or half of a short run."""
    plain_share = 10 / max(config.train.epochs, 20)

    def loss(outputs: Outputs, labels: Labels, moment: Moment, transformations: object) -> Terms:
        return sampler_loss(outputs, labels, moment, plain_share, config.train.separation_weight)

    phase = mgt.classifier(config, ROTATIONS, "pnda sampler", Head(4), loss)
    return mgt.scored_under(ROTATIONS, phase, mgt.build_rotations_only(config).scorer)


def contrastive_loss(outputs: Outputs, labels: Labels, moment: Moment, temperature: float) -> Terms:
    """The two upright views are the anchors. An agnostic image's rotated views are positives, any other's negatives."""
    views = jnp.arange(4 * len(labels["agnostic"])).reshape(-1, 4)
    groups = jnp.where(labels["agnostic"][:, None] | (views % 4 < 2), views // 4 * 4, views)
    return {"loss": contrastive_terms(outputs["projection"], groups, temperature).reshape(-1, 4)[:, :2].mean()}


def build(config: Config) -> Method:
    def views(example: Example) -> tuple[Array, Labels]:
        flip_key, view_key = jax.random.split(example.key)
        copies, _ = flipped_copies(flip_key, example.input, config.augment)
        turns = 1 + jax.random.permutation(jax.random.fold_in(example.batch_key, 1), 3)[:2]
        images = jnp.concatenate([copies, jax.vmap(ROTATIONS.apply)(copies, turns)])
        return csi_views(view_key, images, example.batch_key, config.augment), {
            "agnostic": example.preserving[1:].any()
        }

    plain = simclr.build(config)
    loss = functools.partial(contrastive_loss, temperature=config.train.temperature)
    return plain._replace(phases=(Phase("simclr_pnda", plain.extractor.network, views, loss, config.train),))
