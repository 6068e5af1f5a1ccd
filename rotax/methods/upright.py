"""Predict the rotation and nothing else, as `rot` does, but with the mask and the layout score.

It is in no paper.
"""

import functools

import jax
from jax import Array

from rotax.methods import mgt, rotated_views
from rotax.methods.method import Method, MethodSettings
from rotax.methods.recipes import LAYOUT_SCORE, extend
from rotax.methods.registry import register
from rotax.networks.encoders import build_encoder
from rotax.networks.heads import Head, with_heads
from rotax.networks.layers import Outputs
from rotax.training.phase import Example, Labels, Metrics, Moment, Phase
from rotax.transforms.sets import ROTATIONS
from rotax.transforms.views import Augmentation, csi_views, random_flip


def views(example: Example, augment: Augmentation) -> tuple[Array, Labels]:
    """The four rotations [4, S, S, 3] of one view, and whether each is `preserving`."""
    flip_key, view_key = jax.random.split(example.key)
    image, flipped = random_flip(flip_key, example.input, augment)
    if augment.before_rotation:
        (image,) = csi_views(view_key, image[None], example.batch_key, augment)
    return ROTATIONS.apply(image), {"preserving": rotated_views.mask_of_copy(example.preserving, flipped)}


def loss(outputs: Outputs, labels: Labels, moment: Moment) -> Metrics:
    error, accuracy = rotated_views.rotation_error(outputs["logits"], labels["preserving"])
    return {"loss": error, "rotation_accuracy": accuracy}


def build(settings: MethodSettings) -> Method:
    """Its own score is `rot`'s, the summed probability of the true rotations."""
    network = with_heads(build_encoder(settings.network), logits=Head(4))
    own_views = functools.partial(views, augment=settings.augment)
    phase = Phase("upright", network, own_views, loss, settings.train, in_fours=True)
    return mgt.scored_by_true_labels(ROTATIONS, phase)


# With no published recipe to follow, its `paper` budget is that of `rot`.
RECIPES = extend(mgt.ON_A_RESNET, paper=LAYOUT_SCORE | {"augment.before_rotation": True})

register("upright", build, RECIPES, mgt.VIEW_READS, takes_mask=True, needs_up=True, names_rotations=True)
