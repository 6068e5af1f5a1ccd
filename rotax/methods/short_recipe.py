"""The objective "crops", on which the short recipes train CSI and UniCon. It is in neither paper.

The method's own contrast leads. It converges in a few epochs since each image also gives four small crops, as in
EMP-SSL. Beside it are a rotation head, and a head that names a further negative, which teaches something even where
a class has no "up". A contrast of instances can be added, and gains nothing. Each term obeys the mask.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from rotax.methods import rotated_views
from rotax.methods.losses import contrastive_terms, cross_entropy
from rotax.methods.method import Learning, LossSettings, MethodSettings
from rotax.methods.recipes import Recipes, Settings, extend, for_twice_the_side, short_rotation_recipes
from rotax.networks.encoders import ENCODERS, build_encoder
from rotax.networks.heads import Head, with_heads
from rotax.networks.layers import Outputs
from rotax.training.phase import Example, Labels, Metrics, Moment, Phase
from rotax.transforms.sets import ROTATIONS, SETS, TransformationSet
from rotax.transforms.views import Augmentation, random_flip, small_crop, to_float

CROPS = 4  # At half the side, they cost as much as one whole view.
MOST_NEGATIVES = 15  # Kinds that the head can name, a user's own among them.
NEGATIVE_HEAD = Head(1 + MOST_NEGATIVES, layers=1)
PROJECTION_WIDTH, CPU_WIDTH = 64, 48
# That only this objective reads.
KEYS = ("train.contrast_crops", "train.crop_weight", "train.instance_weight", "train.negative_weight")

# From which views are `preserving` [B, V], and K, to a group for each view.
Groups = Callable[[Array, int], Array]


def views(example: Example, augment: Augmentation, transformations: TransformationSet) -> tuple[Array, Labels]:
    """One view of the image under each of K transformations, and then one of a negative under each: [2K, S, S, 3]."""
    flip_key, view_key, kind_key, _ = jax.random.split(example.key, 4)
    assert example.negatives is not None and example.counts_as_negative is not None
    kind = jax.random.randint(kind_key, (), 0, len(example.negatives))
    both = jnp.stack([example.input, to_float(example.negatives[kind])])
    both, flipped = random_flip(flip_key, both, augment)
    labels = {
        "preserving": rotated_views.mask_of_copy(example.preserving, flipped, transformations),
        "negative_kind": 1 + kind,
        "counts_as_negative": example.counts_as_negative[kind],
    }
    return rotated_views.transformed_views(view_key, both, example.batch_key, augment, transformations), labels


def crops(example: Example, settings: Learning, transformations: TransformationSet) -> Array:
    """[CROPS x K, S / 2, S / 2, 3]. They are mirrored when the whole view is, so that its mask holds for them."""
    flip_key, _, _, crop_key = jax.random.split(example.key, 4)
    image, _ = random_flip(flip_key, example.input, settings.augment)
    small = jax.vmap(lambda key: small_crop(key, image, example.batch_key))(jax.random.split(crop_key, CROPS))
    # A transformer learns a position for each patch, so it takes the crops at the whole image's size.
    if "patch" in ENCODERS[settings.network.name].reads:
        small = jax.image.resize(small, (CROPS, *image.shape), "linear")
    return transformations.apply_to_each(small)


def negative_error(of_images: Array, of_negatives: Array, kinds: Array, counts: Array) -> Array:
    """The cross-entropy of naming the change, from logits [B, 1 + M]. A copy that is still normal is left out."""
    unchanged = cross_entropy(of_images, jnp.zeros_like(kinds))
    changed = cross_entropy(of_negatives, kinds)
    return (unchanged.mean() + (changed * counts).mean()) / 2


def loss(outputs: Outputs, labels: Labels, moment: Moment, settings: LossSettings, groups: Groups) -> Metrics:
    """The method's contrast and the rotation's cross-entropy, the crops' losses, and the negatives' loss."""
    preserving, small = labels["preserving"], outputs["crops"]
    count = preserving.shape[1]
    unpredicted = preserving if settings.mask_head else jnp.zeros_like(preserving)

    def contrast_of(head: str, groups: Groups, crops: int) -> Array:
        """Over the whole view and so many crops, which stand in for the second view of the published methods."""
        projections = jnp.concatenate([outputs[head][:, :count], small[head][:, : crops * count]], axis=1)
        of_views = groups(jnp.tile(preserving, (1, 1 + crops)), count)
        return contrastive_terms(projections, of_views, settings.temperature).mean()

    contrast = contrast_of("projection", groups, settings.contrast_crops)
    shift, accuracy = rotated_views.rotation_error(outputs["rotation"][:, :count], unpredicted)

    instance = contrast_of("instance", rotated_views.instance_groups, CROPS) if settings.instance_weight else 0
    crop_shift, _ = rotated_views.rotation_error(small["rotation"], jnp.tile(unpredicted, (1, CROPS)))

    of_images, of_negatives = outputs["negative"][:, 0], outputs["negative"][:, count]
    negative = negative_error(of_images, of_negatives, labels["negative_kind"], labels["counts_as_negative"])

    of_whole = settings.contrast_weight * contrast + settings.rotation_weight * shift
    of_crops = settings.instance_weight * instance + settings.rotation_weight * crop_shift
    total = of_whole + settings.crop_weight * of_crops + settings.negative_weight * negative
    return {"loss": total, "contrast": contrast, "shift": shift, "negative": negative, "rotation_accuracy": accuracy}


def rotation_head(settings: MethodSettings) -> Head:
    return Head(len(SETS[settings.transformations]), layers=2)


def phase(name: str, settings: MethodSettings, groups: Groups) -> Phase:
    transformations = SETS[settings.transformations]
    heads = {"projection": Head(PROJECTION_WIDTH, settings.network.head_layers)}
    if settings.loss.instance_weight:
        heads["instance"] = Head(PROJECTION_WIDTH, layers=1)
    network = with_heads(
        build_encoder(settings.network), 1, **heads, rotation=rotation_head(settings), negative=NEGATIVE_HEAD
    )
    return Phase(
        name,
        network,
        views=functools.partial(views, augment=settings.augment, transformations=transformations),
        loss=functools.partial(loss, settings=settings.loss, groups=groups),
        train=settings.train,
        in_fours=settings.augment.before_rotation and transformations is ROTATIONS,
        crops=functools.partial(crops, settings=settings, transformations=transformations),
    )


def recipes(own: Settings) -> Recipes:
    """`fast` and `cpu`. An image costs three passes: whole, in small crops, and as a negative."""
    loss = {"train.objective": "crops", "train.negative_weight": 0.5, "train.temperature": 0.2}
    # The paper's own score has ten test views, which would take longer than this training.
    score = {"score.detector": "windows", "eval.own_score": False}
    shared = short_rotation_recipes(loss | score | own) | for_twice_the_side(CPU_WIDTH)
    return extend(shared, fast={"train.steps": 3000}, cpu={"network.width": CPU_WIDTH, "train.steps": 1000})
