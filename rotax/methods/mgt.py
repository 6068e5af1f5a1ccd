"""Predict each factor of a transformation with its own softmax (Hendrycks et al., 2019): MGT, Rot and Rot+Trans."""

import dataclasses
import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rotax.config import Config
from rotax.methods.budgets import LAYOUT_SCORE, short_rotation_recipes
from rotax.methods.losses import cross_entropy
from rotax.methods.method import Method, Recipes, extend
from rotax.networks.encoders import build_encoder
from rotax.networks.heads import Head, with_heads
from rotax.networks.layers import Outputs
from rotax.scoring.extraction import Extractor, Features
from rotax.scoring.scorer import Fitted, Scorer
from rotax.training.phase import Example, Labels, Moment, Phase, Terms
from rotax.transforms.sets import ROTATIONS, TransformationSet, anchors
from rotax.transforms.views import csi_views, random_flip, random_tilt

WIDE_RESNET = {"network.name": "wide_resnet", "network.stages": 3, "network.initialiser": "he_fan_out"}
PAPER_RECIPES: Recipes = {
    "paper": WIDE_RESNET
    | {
        "network.dropout": 0.3,
        "train.epochs": 180,
        "train.batch_size": 64,
        "train.optimizer": "nesterov",
        "train.weight_decay": 5e-4,
    },
    "paper/svhn": {"augment.flip": False},
}
_ALL_RECIPES = PAPER_RECIPES | short_rotation_recipes(1, {}) | {"cpu/digits": {"train.steps": 150}}
# A global mean can tell a shift only by its mirrored seam, which says nothing about the class. The tilt prepares the
# network for test images that lie between two anchors.
_FOR_MOVED_IMAGES = {"network.head_grid": 2, "train.shift_weight": 0.3, "augment.tilt": 45}
MOVED_RECIPES = extend(_ALL_RECIPES, fast=_FOR_MOVED_IMAGES, cpu=_FOR_MOVED_IMAGES)
RECIPES = extend(MOVED_RECIPES, fast=LAYOUT_SCORE, cpu=LAYOUT_SCORE)
_RESNET = {"network.name": "resnet", "network.stages": 4, "network.dropout": 0.0}
RESNET_RECIPES = extend(_ALL_RECIPES, paper=_RESNET, fast=LAYOUT_SCORE, cpu=LAYOUT_SCORE)


def by_factor(logits: Array, transformations: TransformationSet) -> list[Array]:
    return jnp.split(logits, np.cumsum(transformations.sizes[:-1], dtype=int), axis=-1)


def head_weights(transformations: TransformationSet, shift_weight: float) -> Array:
    """[factors]. The last factor is the rotation, and the others are shifts."""
    return jnp.array([shift_weight] * (len(transformations.sizes) - 1) + [1.0])


def views(example: Example, transformations: TransformationSet, augment: Config) -> tuple[Array, Labels]:
    """A flip that is not predicted, one shift, and all four rotations.

    Under `augment.before_rotation` the image is also cropped and jittered first, and under `augment.tilt` tilted.
    """
    flip_key, shift_key = jax.random.split(example.key)
    chosen = 4 * jax.random.randint(shift_key, (), 0, len(transformations) // 4) + jnp.arange(4)
    image, _ = random_flip(flip_key, example.input, augment)
    if augment.before_rotation:
        (image,) = csi_views(jax.random.fold_in(example.key, 2), image[None], example.batch_key, augment)
    if augment.tilt:
        image = random_tilt(jax.random.fold_in(example.key, 3), image, augment.tilt)
    return transformations.apply(image, chosen), {"factors": jnp.asarray(transformations.labels)[chosen]}


def loss(
    outputs: Outputs, labels: Labels, moment: Moment, transformations: TransformationSet, shift_weight: float = 1.0
) -> Terms:
    """The mean of the heads' cross-entropies, in which a shift counts `shift_weight` times as much as the rotation."""
    heads, factors = by_factor(outputs["logits"], transformations), labels["factors"]
    entropies = jnp.stack([cross_entropy(logits, factors[..., i]).mean() for i, logits in enumerate(heads)])
    weights = head_weights(transformations, shift_weight)
    accuracy = (heads[-1].argmax(axis=-1) == factors[..., -1]).mean()
    return {"loss": jnp.average(entropies, weights=weights), "rotation_accuracy": accuracy}


def score(fitted: Fitted, features: Features, transformations: TransformationSet) -> Array:
    """The sum, over transformations and heads, of the probability of the true label."""
    heads, everyone = by_factor(features["logits"], transformations), np.arange(len(transformations))
    truths = [
        jax.nn.softmax(head)[:, everyone, labels] for head, labels in zip(heads, transformations.labels.T, strict=True)
    ]
    return jnp.stack(truths).sum(axis=(0, 2))


def scored_under(
    transformations: TransformationSet, phase: Phase, scorer: Scorer, output: str = "logits", with_texture: bool = False
) -> Method:
    """A method whose features are one output of the network under every transformation, [B, K, ...].

    `with_texture` also keeps the mean of the earlier map, [B, K, C].
    """

    def kept(outputs: Outputs) -> Features:
        texture = {"texture": outputs["earlier_map"].mean(axis=(2, 3))} if with_texture else {}
        return {output: outputs[output]} | texture

    def turned(features: Features, quarters: int) -> Features:
        # The texture is averaged over the transformations, so its order does not matter.
        return features | {output: features[output][:, transformations.order_after_turn(quarters)]}

    def test_views(key: Array, image: Array) -> Array:
        return transformations.apply(image)

    # The rotation is the last factor of every set that is scored.
    extractor = Extractor(phase.network, test_views, kept, in_fours=True)
    return Method((phase,), extractor, dataclasses.replace(scorer, turned=turned))


def classifier(
    config: Config,
    transformations: TransformationSet,
    name: str = "mgt",
    head: nn.Module | None = None,
    objective: Callable[..., Terms] | None = None,
) -> Phase:
    """The linear head has no bias, so that the same network serves GROC-IP."""
    head = head or Head(sum(transformations.sizes), bias=False)
    network = with_heads(build_encoder(config.network), config.network.head_grid, logits=head)
    own_views = functools.partial(views, transformations=transformations, augment=config.augment)
    objective = objective or functools.partial(loss, shift_weight=config.train.shift_weight)
    own_loss = functools.partial(objective, transformations=transformations)
    return Phase(name, network, own_views, own_loss, config.train, in_fours=True)


def _build(config: Config, transformations: TransformationSet, name: str) -> Method:
    scorer = Scorer(functools.partial(score, transformations=transformations))
    method = scored_under(transformations, classifier(config, transformations, name), scorer)
    return method._replace(rotation_logits=lambda features: features["logits"][:, :4, -4:])


def build(config: Config) -> Method:
    return _build(config, anchors(config.augment.shifts), "mgt")


def build_rotations_only(config: Config) -> Method:
    return _build(config, ROTATIONS, "rot")
