"""The views that CSI and UniCon share: each image under K transformations, in training and in the test ensemble.

As in the papers these are the four rotations, unless `stage2.transformations` names another set.
"""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from rotax.methods.losses import cross_entropy
from rotax.methods.method import Learning, LossSettings, MethodSettings
from rotax.networks.encoders import build_encoder
from rotax.networks.heads import Head, WithHeads
from rotax.networks.layers import Outputs
from rotax.scoring.extraction import Extractor, Features
from rotax.training.phase import Example, Labels, Loss, Metrics, Phase
from rotax.transforms.geometry import flip_if
from rotax.transforms.sets import ROTATIONS, SETS, TransformationSet
from rotax.transforms.views import Augmentation, csi_views, ensemble_views, flipped_copies


def transformed_views(
    key: Array, images: Array, batch_key: Array, augment: Augmentation, transformations: TransformationSet
) -> Array:
    """[V, S, S, 3] -> [V x K, S, S, 3]. Each view has a crop and colours of its own, unless `before_rotation`."""
    if augment.before_rotation:
        return transformations.apply_to_each(csi_views(key, images, batch_key, augment))
    return csi_views(key, transformations.apply_to_each(images), batch_key, augment)


def rotated_pairs(
    example: Example, augment: Augmentation, transformations: TransformationSet = ROTATIONS
) -> tuple[Array, Labels]:
    """Two copies under each transformation, [2K, S, S, 3], and whether each view is `preserving`."""
    flip_key, view_key = jax.random.split(example.key)
    copies, flipped = flipped_copies(flip_key, example.input, augment)
    views = transformed_views(view_key, copies, example.batch_key, augment, transformations)
    preserving = jnp.concatenate([mask_of_copy(example.preserving, each, transformations) for each in flipped])
    return views, {"preserving": preserving}


def mask_of_copy(preserving: Array, flipped: Array, transformations: TransformationSet = ROTATIONS) -> Array:
    """bool [K]: which transformations preserve a copy that may have been mirrored.

    Turning a mirror image one way gives the mirror image of the original turned the other way. So a mirrored copy
    swaps the entries for 90 and 270 degrees, and likewise those for shifts to the left and to the right.
    """
    return jnp.where(flipped, preserving[transformations.order_after_mirror()], preserving)


def rotation_error(logits: Array, preserving: Array) -> tuple[Array, Array]:
    """The cross-entropy and the accuracy of logits [B, V, K], for views that take the K transformations in turn.

    One that preserves its image is not predicted, so the cross-entropy leaves it out.
    """
    rotation = jnp.broadcast_to(jnp.arange(preserving.shape[1]) % logits.shape[2], preserving.shape)
    predicted = ~preserving | (rotation == 0)
    return cross_entropy(logits, rotation).mean(where=predicted), (logits.argmax(axis=-1) == rotation).mean()


def with_rotation_loss(contrast: Array, logits: Array, preserving: Array, weights: LossSettings) -> Metrics:
    """The weighted sum of a contrastive loss and the `rotation_error`, which CSI calls the shift loss."""
    shift, accuracy = rotation_error(logits, preserving)
    total = weights.contrast_weight * contrast + weights.rotation_weight * shift
    return {"loss": total, "contrast": contrast, "shift": shift, "rotation_accuracy": accuracy}


def on_rotated_pairs(
    name: str, loss: Loss, settings: Learning, transformations: TransformationSet, *, has_rotation_head: bool
) -> Phase:
    heads = {"projection": Head(128, settings.network.head_layers)}
    if has_rotation_head:
        heads["rotation"] = Head(len(transformations))
    network = WithHeads(build_encoder(settings.network), tuple(heads.items()))
    views = functools.partial(rotated_pairs, augment=settings.augment, transformations=transformations)
    in_fours = settings.augment.before_rotation and transformations is ROTATIONS
    return Phase(name, network, views, loss, settings.train, in_fours=in_fours)


def instance_numbers(shape: tuple[int, ...], count: int) -> Array:
    """[B, V]: one number for all the views of each image under one of `count` transformations."""
    image, view = jnp.indices(shape)
    return count * image + view % count


def instance_groups(preserving: Array, count: int) -> Array:
    """[B, V]: CSI's groups. Each transformed image is an instance, but one that preserves its image joins it."""
    numbers = instance_numbers(preserving.shape, count)
    return jnp.where(preserving, numbers - numbers % count, numbers)


def rotation_ensemble(key: Array, image: Array, settings: MethodSettings) -> Array:
    """[J x K, S, S, 3]: `score.views` test views of each transformation. Every second is of the flipped image."""
    count, area, augment = settings.score.views, settings.score.crop_area, settings.augment
    transformations = SETS[settings.transformations]
    plain_key, flipped_key = jax.random.split(key)
    views = [ensemble_views(plain_key, transformations.apply(image), count - count // 2, area, augment)]
    if count > 1:
        mirrored = flip_if(settings.augment.flip, image)
        views.append(ensemble_views(flipped_key, transformations.apply(mirrored), count // 2, area, augment))
    return jnp.concatenate(views, axis=1).swapaxes(0, 1).reshape(-1, *image.shape)


def ensemble_extractor(network: nn.Module, names: tuple[str, ...], settings: MethodSettings) -> Extractor:
    """Its features [B, K, D] are the outputs of those names, each averaged over the views of a transformation."""
    transformations = SETS[settings.transformations]

    def features(outputs: Outputs) -> Features:
        shape = (len(outputs["features"]), -1, len(transformations))
        return {name: outputs[name].reshape(*shape, outputs[name].shape[-1]).mean(axis=1) for name in names}

    # Test views are cropped after rotating, so only the plain image's are rotations of one another.
    in_fours = settings.score.views == 0 and transformations is ROTATIONS
    return Extractor(network, functools.partial(rotation_ensemble, settings=settings), features, in_fours)
