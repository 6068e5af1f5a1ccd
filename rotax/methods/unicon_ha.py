"""UniCon-HA (Wang et al., 2023): UniCon at several depths, with milder views lower down and soft aggregation on top.

The printed soft aggregation has its weights inside the logarithm, where they would favour nothing; we weigh the terms.
The levels' crops, jitter and heads are ours.
"""

import dataclasses
import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from rotax.methods import rotated_views, unicon
from rotax.methods.losses import contrastive_terms, log_contrast, same_group
from rotax.methods.method import Method, MethodSettings
from rotax.methods.recipes import Recipes
from rotax.methods.registry import NEIGHBOURS, RANDOM_VIEWS, TEST_VIEWS, always, register
from rotax.networks.encoders import build_encoder
from rotax.networks.heads import Head
from rotax.networks.layers import BatchNorm, Conv, Outputs, Training, pool_globally, unit
from rotax.networks.resnet import ResNet
from rotax.training.phase import Example, Labels, Metrics, Moment, Phase

# From the last stage down: the least crop area, and the share of jitter.
LEVELS = ((0.0, 1.0), (0.25, 0.75), (0.5, 0.5))
WEIGHT_TEMPERATURE = 0.5


class Hierarchy(nn.Module):
    """In training, an image's views are [level, 8], and those of a level leave the encoder that many stages early."""

    encoder: ResNet

    @nn.compact
    def __call__(self, images: Array, training: Training | None = None) -> Outputs:
        if training is None:
            return self.encoder(images)
        levels = len(LEVELS[: self.encoder.stages])
        projections: list[Array] = []
        by_level = images.reshape(-1, levels, 8, *images.shape[1:])
        for level in reversed(range(levels)):
            views = by_level[:, level].reshape(-1, *images.shape[1:])
            maps = self.encoder.stage_maps(2 * views - 1, training, self.encoder.stages - level)[-1]
            for step in range(level):
                maps = Conv(2 * maps.shape[-1], 3, 2, name=f"reduce{level}_{step}")(maps)
                maps = nn.relu(BatchNorm(name=f"reduce{level}_{step}_norm")(maps, training))
            head = Head(128, 1, name=f"projection{level}")
            projections.insert(0, head(pool_globally(maps)).reshape(-1, 8, 128))
        return {"projection": jnp.stack(projections, axis=1).reshape(len(images), -1)}


def soft_terms(projections: Array, preserving: Array, temperature: float) -> Array:
    """[A]: UniCon's terms, with an inlier's n w_a (-sum_b w_b log q(b | a) / sum_b w_b).

    w_a is proportional to the sum over other inliers of exp(u_a . u_b / 0.5), so atypical views count less.
    """
    positives, inlier = same_group(unicon.groups(preserving)), preserving.ravel()
    embeddings = jax.lax.stop_gradient(unit(projections.reshape(len(inlier), -1)))
    closeness = (jnp.exp(embeddings @ embeddings.T / WEIGHT_TEMPERATURE) * positives).sum(axis=1)
    weights = jnp.where(inlier, closeness / closeness.mean(where=inlier), 1)
    pair_weights = positives * weights[None]
    # An outlier whose other copy is an inlier has no positive, and so no term.
    total_weights = jnp.where(positives.any(axis=1), pair_weights.sum(axis=1), 1)
    return -weights * (pair_weights * log_contrast(projections, temperature)).sum(axis=1) / total_weights


def loss(outputs: Outputs, labels: Labels, moment: Moment, temperature: float) -> Metrics:
    """A quarter of the sum over the levels."""
    preserving = labels["preserving"]
    top, *lower = outputs["projection"].reshape(*preserving.shape, -1).swapaxes(0, 1)
    total = soft_terms(top, preserving[:, 0], temperature).mean()
    for level, projections in enumerate(lower, 1):
        total += contrastive_terms(projections, unicon.groups(preserving[:, level]), temperature).mean()
    return {"loss": total / 4}


def build(settings: MethodSettings) -> Method:
    augment = settings.augment

    def views(example: Example) -> tuple[Array, Labels]:
        by_level = []
        for level, (area, jitter) in enumerate(LEVELS[: settings.network.stages]):
            min_area = max(area, augment.min_area)
            milder = dataclasses.replace(augment, min_area=min_area, jitter=jitter * augment.jitter)
            own_draws = example._replace(key=jax.random.fold_in(example.key, level))
            by_level.append(rotated_views.rotated_pairs(own_draws, milder))
        images, labels = jax.tree.map(lambda *levels: jnp.stack(levels), *by_level)
        return images.reshape(-1, *example.input.shape), labels

    encoder = build_encoder(settings.network)
    assert isinstance(encoder, ResNet)
    objective = functools.partial(loss, temperature=settings.loss.temperature)
    phase = Phase("unicon_ha", Hierarchy(encoder), views, objective, settings.train)
    return unicon.scored_by_encoder(phase, settings)


RECIPES: Recipes = {
    "paper": unicon.PAPER,
    "fast": {"train.epochs": 200, "train.batch_size": 64},
    "cpu": {"train.steps": 200, "train.batch_size": 16, "train.temperature": 0.2, "score.neighbours": 5},
    "cpu/digits": {"train.steps": 100},
    "smoke": {"network.stages": 2},
}
READS = RANDOM_VIEWS | TEST_VIEWS | NEIGHBOURS | always("train.temperature", "augment.before_rotation")

register("unicon_ha", build, RECIPES, READS, networks=("resnet",), takes_mask=True, takes_detector=True, needs_up=True)
