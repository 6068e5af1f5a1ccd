"""Predict each factor of a transformation separately (Hendrycks et al., 2019): MGT, Rot and Rot+Trans.

Two Sides quotes ResNet-18 re-runs of Rot and Rot+Trans with no recipe. We use MGT's.
"""

import dataclasses
import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rotax.methods import short_recipe
from rotax.methods.losses import cross_entropy
from rotax.methods.method import Learning, Method, MethodSettings
from rotax.methods.recipes import LAYOUT_SCORE, WIDE_RESNET, Recipes, extend, short_rotation_recipes
from rotax.methods.registry import CROPS_AND_COLOURS, always, only_with, register
from rotax.networks.encoders import build_encoder
from rotax.networks.heads import Head, with_heads
from rotax.networks.layers import Outputs
from rotax.scoring.extraction import Extractor, Features
from rotax.scoring.scorer import Fitted, Scorer
from rotax.training.phase import Example, Labels, Loss, Metrics, Moment, Phase
from rotax.transforms.sets import ROTATIONS, TransformationSet, anchors
from rotax.transforms.views import Augmentation, csi_views, random_flip, random_tilt


def by_factor(logits: Array, transformations: TransformationSet) -> list[Array]:
    return jnp.split(logits, np.cumsum(transformations.sizes[:-1], dtype=int), axis=-1)


def head_weights(transformations: TransformationSet, shift_weight: float) -> Array:
    """[factors]. The last factor is the rotation, and the others are shifts."""
    return jnp.array([shift_weight] * (len(transformations.sizes) - 1) + [1.0])


def views(example: Example, transformations: TransformationSet, augment: Augmentation) -> tuple[Array, Labels]:
    """A flip that is not predicted, one shift, and all four rotations.

    Under `augment.before_rotation` the image is also cropped and jittered first, and under `augment.tilt` tilted.
    """
    flip_key, shift_key = jax.random.split(example.key)
    shift = jax.random.randint(shift_key, (), 0, len(transformations) // 4)
    chosen = 4 * shift + jnp.arange(4)  # The rotation is the last factor, so a shift's four are neighbours.
    image, _ = random_flip(flip_key, example.input, augment)
    if augment.before_rotation:
        (image,) = csi_views(jax.random.fold_in(example.key, 2), image[None], example.batch_key, augment)
    if augment.tilt:
        image = random_tilt(jax.random.fold_in(example.key, 3), image, augment.tilt)
    return transformations.apply(image, chosen), {"factors": jnp.asarray(transformations.labels)[chosen]}


def loss(
    outputs: Outputs,
    labels: Labels,
    moment: Moment,
    transformations: TransformationSet,
    shift_weight: float = 1.0,
) -> Metrics:
    """The mean of the heads' cross-entropies, in which a shift has `shift_weight` and the rotation 1."""
    heads, factors = by_factor(outputs["logits"], transformations), labels["factors"]
    entropies = jnp.stack([cross_entropy(logits, factors[..., i]).mean() for i, logits in enumerate(heads)])
    weights = head_weights(transformations, shift_weight)
    accuracy = (heads[-1].argmax(axis=-1) == factors[..., -1]).mean()
    return {"loss": jnp.average(entropies, weights=weights), "rotation_accuracy": accuracy}


def with_turned_crops(phase: Phase, settings: Learning) -> Phase:
    """The objective "turned_crops", which is in no paper: a further head predicts the rotation of four small crops.

    As in the short recipe of CSI, the crops get more out of a few epochs.
    """

    def both_losses(outputs: Outputs, labels: Labels, moment: Moment) -> Metrics:
        terms, logits = phase.loss(outputs, labels, moment), outputs["crops"]["crop_rotation"]
        _, view = jnp.indices(logits.shape[:2])
        of_crops = cross_entropy(logits, view % 4).mean()
        return terms | {"loss": terms["loss"] + settings.loss.crop_weight * of_crops}

    network = phase.network.clone(heads=(*phase.network.heads, ("crop_rotation", Head(4))))
    crops = functools.partial(short_recipe.crops, settings=settings, transformations=ROTATIONS)
    return dataclasses.replace(phase, network=network, loss=both_losses, crops=crops)


def score(fitted: Fitted, features: Features, transformations: TransformationSet) -> Array:
    """The sum, over transformations and heads, of the probability of the true label."""
    heads, everyone = by_factor(features["logits"], transformations), np.arange(len(transformations))
    truths = [
        jax.nn.softmax(head)[:, everyone, labels] for head, labels in zip(heads, transformations.labels.T, strict=True)
    ]
    return jnp.stack(truths).sum(axis=(0, 2))


def scored_under(
    transformations: TransformationSet,
    phase: Phase,
    scorer: Scorer,
    output: str = "logits",
    with_texture: bool = False,
) -> Method:
    """A method whose features are one output of the network under every transformation, [B, K, ...].

    `with_texture` also keeps the mean of the earlier map, [B, K, C].
    """

    def kept(outputs: Outputs) -> Features:
        features = {output: outputs[output]}
        if with_texture:
            # An equivariant encoder offers the mean itself, which spares it turning every map.
            features["texture"] = outputs.get("earlier_mean", outputs["earlier_map"].mean(axis=(2, 3)))
        return features

    def turned(features: Features, quarters: int) -> Features:
        # The texture is averaged over the transformations, so its order does not matter.
        return features | {output: features[output][:, transformations.order_after_turn(quarters)]}

    def test_views(key: Array, image: Array) -> Array:
        return transformations.apply(image)

    # The rotation is the last factor of every set that is scored.
    extractor = Extractor(phase.network, test_views, kept, in_fours=True)
    return Method((phase,), extractor, dataclasses.replace(scorer, turned=turned))


def classifier(
    settings: Learning,
    transformations: TransformationSet,
    name: str = "mgt",
    head: nn.Module | None = None,
    objective: Loss | None = None,
) -> Phase:
    """The linear head has no bias, so that the same network serves GROC-IP."""
    head = head or Head(sum(transformations.sizes), bias=False)
    network = with_heads(build_encoder(settings.network), settings.network.head_grid, logits=head)
    own_views = functools.partial(views, transformations=transformations, augment=settings.augment)
    own_loss = functools.partial(loss, transformations=transformations, shift_weight=settings.loss.shift_weight)
    phase = Phase(name, network, own_views, objective or own_loss, settings.train, in_fours=True)
    return with_turned_crops(phase, settings) if settings.loss.objective == "turned_crops" else phase


def scored_by_true_labels(transformations: TransformationSet, phase: Phase) -> Method:
    method = scored_under(transformations, phase, Scorer(functools.partial(score, transformations=transformations)))
    # The first four transformations are the unshifted rotations, and the last four logits name them.
    return method._replace(rotation_logits=lambda features: features["logits"][:, :4, -4:])


def build(settings: MethodSettings) -> Method:
    transformations = anchors(settings.augment.shifts)
    return scored_by_true_labels(transformations, classifier(settings, transformations))


def build_rotations_only(settings: MethodSettings) -> Method:
    return scored_by_true_labels(ROTATIONS, classifier(settings, ROTATIONS, "rot"))


# GROC gives no epochs, batch size or decay. The last two are those of Hendrycks et al.'s code.
PUBLISHED: Recipes = {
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
_PREDICTING = PUBLISHED | short_rotation_recipes({}) | {"cpu/digits": {"train.steps": 150}}
# A global mean can tell a shift only by its mirrored seam, which says nothing about the class.
_MOVED = {"train.objective": "turned_crops", "network.head_grid": 2, "train.shift_weight": 0.3}
# Trained level, a network does not know a digit that lies between two quarter turns.
_TILTED = {"augment.tilt": 45}
_ON_DIGITS: Recipes = {
    "fast/svhn": _TILTED,
    "cpu/svhn": _TILTED,
    # A part of a bundled digit, which has 8 pixels a side, hardly shows its rotation.
    "cpu/digits": _TILTED | {"train.objective": "own"},
}
FOR_MOVED_IMAGES = extend(
    _PREDICTING, fast=_MOVED, cpu=_MOVED | {"network.width": 48, "train.steps": 3000}, **_ON_DIGITS
)
MGT = extend(FOR_MOVED_IMAGES, fast=LAYOUT_SCORE, cpu=LAYOUT_SCORE)
_RESNET = {"network.name": "resnet", "network.stages": 4, "network.dropout": 0.0}
ON_A_RESNET = extend(_PREDICTING, paper=_RESNET, fast=LAYOUT_SCORE, cpu=LAYOUT_SCORE)
ROT = extend(ON_A_RESNET, cpu={"train.steps": 3150})  # About 10 TFLOP, as the other baselines of its table have.

VIEW_READS = always("augment.flip") | only_with("augment.before_rotation", *CROPS_AND_COLOURS)
ROTATION_READS = VIEW_READS | always("augment.tilt", "network.head_grid")
READS = (
    ROTATION_READS
    | only_with("augment.shifts", "train.shift_weight")
    | only_with("train.objective", "train.crop_weight", being=("turned_crops",))
)
OBJECTIVES = ("own", "turned_crops")

register("mgt", build, MGT, READS, objectives=OBJECTIVES, needs_up=True, names_rotations=True)
register("rot", build_rotations_only, ROT, ROTATION_READS, needs_up=True, names_rotations=True)
register("rot_trans", build, ROT, READS, objectives=OBJECTIVES, needs_up=True, names_rotations=True)
