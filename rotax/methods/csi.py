"""CSI (Tack et al., 2020): contrast with rotations as negatives, and predict the rotation."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jax import Array

from rotax.methods import rotated_views, short_recipe, simclr
from rotax.methods.losses import contrastive_terms
from rotax.methods.method import LossSettings, Method, MethodSettings
from rotax.methods.recipes import LAYOUT_SCORE, Recipes
from rotax.methods.registry import always, only_with, register
from rotax.networks.layers import Outputs, unit
from rotax.scoring.extraction import Features
from rotax.scoring.neighbours import nearest
from rotax.scoring.scorer import Fitted, Scorer
from rotax.training.phase import Labels, Metrics, Moment
from rotax.transforms.sets import SETS

SMALLEST_LOGIT_SCALE = 0.1  # Ours: a barely trained network's mean logit can be zero or negative.


def loss(outputs: Outputs, labels: Labels, moment: Moment, temperature: float, contrast_weight: float = 1.0) -> Metrics:
    """L_con + L_shift. An image's preserving views are all positives, and their rotation is not predicted."""
    preserving = labels["preserving"]
    groups = rotated_views.instance_groups(preserving, outputs["rotation"].shape[2])
    contrast = contrastive_terms(outputs["projection"], groups, temperature).mean()
    weights = LossSettings(contrast_weight=contrast_weight, rotation_weight=1.0)
    return rotated_views.with_rotation_loss(contrast, outputs["rotation"], preserving, weights)


def fit(means: Features) -> Fitted:
    """For each rotation k: the bank, the mean norm A_k and the mean logit C_k."""
    return {
        "banks": unit(means["projection"]).swapaxes(0, 1),
        "norms": jnp.linalg.norm(means["projection"], axis=2).mean(axis=0),
        "logits": means["rotation"].mean(axis=0).diagonal().clip(SMALLEST_LOGIT_SCALE),
    }


def score(fitted: Fitted, means: Features) -> Array:
    """The mean over k of max_v (z_k . v) / A_k + l_k / C_k. The query keeps its norm."""
    similarity = jax.lax.map(lambda pair: nearest(*pair), (means["projection"].swapaxes(0, 1), fitted["banks"])).T
    logits = means["rotation"].diagonal(axis1=1, axis2=2)
    return (similarity / fitted["norms"][None] + logits / fitted["logits"][None]).mean(axis=1)


def build(settings: MethodSettings) -> Method:
    if settings.loss.objective == "crops":
        weights = dataclasses.replace(settings.loss, rotation_weight=1.0, mask_head=True)
        with_shift_loss = dataclasses.replace(settings, loss=weights)
        phase = short_recipe.phase("csi", with_shift_loss, rotated_views.instance_groups)
    else:
        temperature, weight = settings.loss.temperature, settings.loss.contrast_weight
        objective = functools.partial(loss, temperature=temperature, contrast_weight=weight)
        transformations = SETS[settings.transformations]
        phase = rotated_views.on_rotated_pairs("csi", objective, settings, transformations, has_rotation_head=True)
    extractor = rotated_views.ensemble_extractor(phase.network, ("projection", "rotation"), settings)
    return Method((phase,), extractor, Scorer(score, fit), lambda means: means["rotation"])


RECIPES: Recipes = {
    "paper": simclr.LARS | {"train.batch_size": 128},
    **short_recipe.recipes({}),
    "cpu/digits": {"train.objective": "own", "train.steps": 100, "train.batch_size": 16} | LAYOUT_SCORE,
}
READS = (
    simclr.READS
    | always("augment.before_rotation", "train.contrast_weight")
    | only_with("train.objective", *short_recipe.KEYS, being=("crops",))
)

register(
    "csi",
    build,
    RECIPES,
    READS,
    objectives=("own", "crops"),
    takes_mask=True,
    takes_any_set=True,
    needs_up=True,
    names_rotations=True,
    names_negatives=True,
)
