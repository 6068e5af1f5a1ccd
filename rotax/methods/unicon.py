"""Basic UniCon (Wang et al., 2023): draw all inliers together, and keep each rotated image apart.

There is no public code. The head, augmentations and test views are CSI's, with a bank for each rotation.
"""

import functools

import jax.numpy as jnp
from jax import Array

from rotax.methods import rotated_views, short_recipe
from rotax.methods.losses import contrastive_terms
from rotax.methods.method import LossSettings, Method, MethodSettings
from rotax.methods.recipes import Recipes
from rotax.methods.registry import CONTRAST, NEIGHBOURS, TEST_VIEWS, always, only_with, register
from rotax.networks.layers import Outputs
from rotax.scoring.detectors import feature_scorer
from rotax.training.phase import Labels, Metrics, Moment, Phase
from rotax.transforms.sets import SETS


def groups(preserving: Array, count: int = 4) -> Array:
    """[B, V]: one group for all the inliers, which are the preserving views, and one for each other instance."""
    return jnp.where(preserving, -1, rotated_views.instance_numbers(preserving.shape, count))


def loss(outputs: Outputs, labels: Labels, moment: Moment, temperature: float) -> Metrics:
    preserving = labels["preserving"]
    of_views = groups(preserving, count=preserving.shape[1] // 2)
    return {"loss": contrastive_terms(outputs["projection"], of_views, temperature).mean()}


def loss_with_rotation_head(outputs: Outputs, labels: Labels, moment: Moment, settings: LossSettings) -> Metrics:
    """The objective "rotation_head". Contrast alone takes far longer to learn which way is up.

    The mask acts in the contrast, as in the paper. The head predicts every rotation, since the images that a
    brief stage II calls agnostic include the hard ones, from which it has most to learn.
    """
    contrast = loss(outputs, labels, moment, settings.temperature)["loss"]
    nothing_preserves = jnp.zeros_like(labels["preserving"])
    return rotated_views.with_rotation_loss(contrast, outputs["rotation"], nothing_preserves, settings)


def scored_by_encoder(phase: Phase, settings: MethodSettings) -> Method:
    """The heads are discarded: the score is the nearest cosine of encoder features, averaged over the rotations."""
    extractor = rotated_views.ensemble_extractor(phase.network, ("features",), settings)
    return Method((phase,), extractor, feature_scorer(settings.score, "knn"))


def build(settings: MethodSettings) -> Method:
    if settings.loss.objective == "crops":
        return scored_by_encoder(short_recipe.phase("unicon", settings, groups), settings)
    objective = functools.partial(loss, temperature=settings.loss.temperature)
    if has_head := settings.loss.objective == "rotation_head":
        objective = functools.partial(loss_with_rotation_head, settings=settings.loss)
    transformations = SETS[settings.transformations]
    phase = rotated_views.on_rotated_pairs("unicon", objective, settings, transformations, has_rotation_head=has_head)
    return scored_by_encoder(phase, settings)


# There is no public code. The momentum and the decay are DROC's.
PAPER = {"train.epochs": 2048, "train.batch_size": 32, "train.learning_rate": 0.01, "train.weight_decay": 3e-4}
# Digits are easy, and most of a first run goes on compiling. UniCon's own objective and score on a small ResNet
# compile soonest, and are no less accurate there.
_FIRST_RUN = {
    "network.name": "resnet",
    "augment.before_rotation": False,
    "augment.jitter": 0.4,
    "augment.grey": 0.2,
    "train.objective": "own",
    "train.steps": 100,
    "train.optimizer": "muon",
    "train.learning_rate": 0.02,
    "train.momentum": 0.9,
    "train.weight_decay": 0.1,
    "train.batch_size": 16,
    "score.detector": "own",
    "score.views": 2,
}
RECIPES: Recipes = {
    "paper": PAPER,
    **short_recipe.recipes({"train.rotation_weight": 0.5, "score.neighbours": 5}),
    "cpu/digits": _FIRST_RUN,
}
READS = (
    CONTRAST
    | TEST_VIEWS
    | NEIGHBOURS
    | always("augment.before_rotation")
    | only_with("train.objective", "train.contrast_weight", "train.rotation_weight", being=("rotation_head", "crops"))
    | only_with("train.objective", *short_recipe.KEYS, "train.mask_head", being=("crops",))
)

register(
    "unicon",
    build,
    RECIPES,
    READS,
    objectives=("own", "rotation_head", "crops"),
    takes_mask=True,
    takes_any_set=True,
    takes_detector=True,
    needs_up=True,
    names_negatives=True,
)
