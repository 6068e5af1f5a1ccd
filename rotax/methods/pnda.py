"""PNDA (Miyai et al., 2023): its sampler of rotation-agnostic images, and its SimCLR, which takes any mask.

The sampler runs once, with no restart and no choice among three runs, and on CIFAR-10 with CIFAR-100's settings. If a
short run calls every image agnostic, it needs more `stage1.train.steps`.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rotax.methods import mgt, simclr
from rotax.methods.losses import contrastive_terms, cross_entropy
from rotax.methods.method import Learning, Method, MethodSettings
from rotax.methods.recipes import Recipes, extend
from rotax.methods.registry import Trainer, always, register
from rotax.networks.heads import Head
from rotax.networks.layers import Outputs
from rotax.training.phase import Example, Labels, Metrics, Moment, Phase
from rotax.transforms.sets import ROTATIONS
from rotax.transforms.views import csi_views, flipped_copies

# The paper's rho, which is half the entropy of a guess, and its m.
MIDDLE, MARGIN = math.log(4) / 2, 0.2


def entropy(logits: Array) -> Array:
    return -(jax.nn.softmax(logits) * jax.nn.log_softmax(logits)).sum(axis=-1)


def is_agnostic(logits: Array) -> np.ndarray:
    """bool [N], from the sampler's logits [N, 4, 4] for the four rotations."""
    return np.asarray(entropy(logits).mean(axis=1) > MIDDLE + MARGIN)


def sampler_loss(outputs: Outputs, labels: Labels, moment: Moment, plain_share: float, weight: float) -> Metrics:
    """Plain CE at first; then mean(CE [H < rho - m]) - lambda ramp mean(max(|H - rho|, m))."""
    errors = cross_entropy(outputs["logits"], labels["factors"][..., 0])
    entropies = entropy(outputs["logits"])
    ramp = (moment.progress - plain_share) / (1 - plain_share)
    separation = jnp.abs(entropies - MIDDLE).clip(MARGIN).mean()
    separating = (errors * (entropies < MIDDLE - MARGIN)).mean() - weight * ramp * separation
    return {"loss": jnp.where(ramp < 0, errors.mean(), separating), "entropy": entropies.mean()}


@functools.lru_cache(maxsize=8)
def sampler(settings: Learning) -> Method:
    """Its extractor gives `logits` [B, 4, 4]. The plain part is ten epochs, or half of a short run."""
    plain_share = 10 / max(settings.train.epochs, 20)
    loss = functools.partial(sampler_loss, plain_share=plain_share, weight=settings.loss.separation_weight)
    return mgt.scored_by_true_labels(ROTATIONS, mgt.classifier(settings, ROTATIONS, "pnda sampler", Head(4), loss))


def contrastive_loss(outputs: Outputs, labels: Labels, moment: Moment, temperature: float) -> Metrics:
    """The two upright views are the anchors.

    An agnostic image's rotated views are positives, any other's negatives.
    """
    views = jnp.arange(4 * len(labels["agnostic"])).reshape(-1, 4)
    is_upright, first_of_image = views % 4 < 2, views // 4 * 4
    groups = jnp.where(labels["agnostic"][:, None] | is_upright, first_of_image, views)
    by_view = contrastive_terms(outputs["projection"], groups, temperature).reshape(-1, 4)
    return {"loss": by_view[:, :2].mean()}


def build(settings: MethodSettings) -> Method:
    def views(example: Example) -> tuple[Array, Labels]:
        flip_key, view_key = jax.random.split(example.key)
        copies, _ = flipped_copies(flip_key, example.input, settings.augment)
        turns = 1 + jax.random.permutation(jax.random.fold_in(example.batch_key, 1), 3)[:2]
        images = jnp.concatenate([copies, jax.vmap(ROTATIONS.apply)(copies, turns)])
        labels = {"agnostic": example.preserving[1:].any()}
        return csi_views(view_key, images, example.batch_key, settings.augment), labels

    plain = simclr.build(settings)
    loss = functools.partial(contrastive_loss, temperature=settings.loss.temperature)
    return plain._replace(phases=(Phase("simclr_pnda", plain.extractor.network, views, loss, settings.train),))


_SAMPLER_RECIPES: Recipes = {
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
    # If the plain half ends with the entropy above rho, the second half drives every image to "agnostic".
    "cpu/tiny_imagenet": {"train.steps": 1600},
}
SAMPLER = Trainer(_SAMPLER_RECIPES, mgt.ROTATION_READS | always("train.separation_weight"))

RECIPES = extend(
    simclr.RECIPES,
    paper={"train.epochs": 300, "train.batch_size": 128, "train.learning_rate": 2.0, "train.warmup": 10 / 300},
    fast={"train.epochs": 30},
    cpu={"train.steps": 600, "train.batch_size": 32},
    **{"paper/tiny_imagenet": {"train.batch_size": 256, "train.warmup": 10 / 200}},
)

register("simclr_pnda", build, RECIPES, simclr.READS, takes_mask=True, takes_detector=True, needs_up=True)
