"""The views that CSI and UniCon share: four rotations of each image, in training and in the test ensemble."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rotax.methods.losses import cross_entropy
from rotax.methods.settings import Learning, MethodSettings
from rotax.networks.layers import Outputs
from rotax.scoring.extraction import Extractor, Features
from rotax.scoring.scorer import Scorer
from rotax.training.phase import Example, Labels, Metrics, Moment, Phase
from rotax.transforms.geometry import flip_if
from rotax.transforms.sets import ROTATIONS
from rotax.transforms.settings import Augmentation
from rotax.transforms.views import csi_views, ensemble_views, flipped_copies

ROTATION_OF_VIEW = np.tile(np.arange(4), 2)
# It enters the names of masked stages and runs. Raise it when training reads a mask differently, so that a network
# of the old kind is never served as a new one. Revision 1 needed a rotation to preserve both copies.
MASK_REVISION = 2


class LossWeights(NamedTuple):
    contrast: float
    rotation: float


def rotated_pairs(example: Example, augment: Augmentation) -> tuple[Array, Labels]:
    """Two copies at four rotations each, [8, S, S, 3], and whether each view is `preserving`.

    Each view has a crop and colours of its own, or under `augment.before_rotation` those of its copy.
    """
    flip_key, view_key = jax.random.split(example.key)
    copies, flipped = flipped_copies(flip_key, example.input, augment)

    def rotated(images: Array) -> Array:
        return jax.vmap(ROTATIONS.apply)(images).reshape(8, *example.input.shape)

    def augmented(images: Array) -> Array:
        return csi_views(view_key, images, example.batch_key, augment)

    views = rotated(augmented(copies)) if augment.before_rotation else augmented(rotated(copies))
    preserving = jax.vmap(mask_of_copy, (None, 0))(example.preserving, flipped)
    return views, {"preserving": preserving.ravel()}


def mask_of_copy(preserving: Array, flipped: Array) -> Array:
    """bool [4]: which rotations preserve a copy that may have been mirrored.

    Turning a mirror image one way gives the mirror image of the original turned the other way. So a mirrored copy
    swaps the entries for 90 and 270 degrees.
    """
    return jnp.where(flipped, preserving[np.array([0, 3, 2, 1])], preserving)


def rotation_error(logits: Array, preserving: Array) -> tuple[Array, Array]:
    """The cross-entropy and the accuracy of logits [B, V, 4] for views that come in fours.

    A turn that preserves its image is not predicted, so the cross-entropy leaves it out.
    """
    rotation = jnp.broadcast_to(jnp.arange(preserving.shape[1]) % 4, preserving.shape)
    predicted = ~preserving | (rotation == 0)
    return cross_entropy(logits, rotation).mean(where=predicted), (logits.argmax(axis=-1) == rotation).mean()


def with_rotation_loss(contrast: Array, logits: Array, preserving: Array, weights: LossWeights) -> Metrics:
    """The weighted sum of a contrastive loss and the `rotation_error`, which CSI calls the shift loss."""
    shift, accuracy = rotation_error(logits, preserving)
    total = weights.contrast * contrast + weights.rotation * shift
    return {"loss": total, "contrast": contrast, "shift": shift, "rotation_accuracy": accuracy}


def on_rotated_pairs(
    name: str, network: nn.Module, loss: Callable[[Outputs, Labels, Moment], Metrics], settings: Learning
) -> Phase:
    views = functools.partial(rotated_pairs, augment=settings.augment)
    return Phase(name, network, views, loss, settings.train, in_fours=settings.augment.before_rotation)


def pair_numbers(batch_size: int) -> Array:
    """[B, 8]: one number for the two views of each (image, rotation)."""
    return 4 * jnp.arange(batch_size)[:, None] + ROTATION_OF_VIEW[None]


def rotation_ensemble(key: Array, image: Array, settings: MethodSettings) -> Array:
    """[J x 4, S, S, 3]: `score.views` test views of each rotation. Every second is of the flipped image."""
    count, area, augment = settings.score.views, settings.score.crop_area, settings.augment
    plain_key, flipped_key = jax.random.split(key)
    views = [ensemble_views(plain_key, ROTATIONS.apply(image), count - count // 2, area, augment)]
    if count > 1:
        mirrored = flip_if(settings.augment.flip, image)
        views.append(ensemble_views(flipped_key, ROTATIONS.apply(mirrored), count // 2, area, augment))
    return jnp.concatenate(views, axis=1).swapaxes(0, 1).reshape(-1, *image.shape)


def ensemble_extractor(
    network: nn.Module, features: Callable[[Outputs], Features], settings: MethodSettings
) -> Extractor:
    """Test views are cropped after rotating, so only the plain image's are rotations of one another."""
    views = functools.partial(rotation_ensemble, settings=settings)
    return Extractor(network, views, features, in_fours=settings.score.views == 0)


def ensemble_halves(outputs: Array) -> Array:
    """[B, J x 4, D] -> [B, 2, 4, D]: what the unflipped and the flipped views add to each rotation's mean."""
    by_view = outputs.reshape(len(outputs), -1, 4, outputs.shape[-1])
    count = by_view.shape[1]
    return jnp.stack([half.sum(axis=1) / count for half in jnp.split(by_view, [count - count // 2], axis=1)], axis=1)


def on_ensemble_means(scorer: Scorer, settings: MethodSettings) -> Scorer:
    """Makes a scorer of means [B, 4, D] take `ensemble_halves`, which a turn moves in opposite directions."""

    def means(features: Features) -> Features:
        return {name: halves.sum(axis=1) for name, halves in features.items() if name != "descriptor"}

    def turned(features: Features, quarters: int) -> Features:
        shifts = (-quarters, quarters if settings.augment.flip else -quarters)
        rolled = np.stack([np.roll(np.arange(4), shift) for shift in shifts])
        return features | {name: features[name][:, np.arange(2)[:, None], rolled] for name in means(features)}

    fit = scorer.fit
    return dataclasses.replace(
        scorer,
        score=lambda fitted, features: scorer.score(fitted, means(features)),
        fit=fit and (lambda features: fit(means(features))),
        turned=turned,
    )
