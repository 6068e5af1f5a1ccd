"""GROC's SimCLR (its Appendix A): the two views are anchor transformations, and the score is their agreement.

The paper gives no optimiser, so we use CSI's. The two anchors of a pair always differ.
"""

import dataclasses

import jax
from jax import Array

from rotax.methods import mgt, simclr
from rotax.methods.method import Method, MethodSettings
from rotax.methods.recipes import NARROW, extend
from rotax.methods.registry import always, register
from rotax.networks.layers import unit
from rotax.scoring.extraction import Features
from rotax.scoring.scorer import Fitted, Scorer
from rotax.training.phase import Example, Labels
from rotax.transforms.sets import anchors


def score(fitted: Fitted, features: Features) -> Array:
    """Equation (7): the sum over i > 0 of cos(f(x), f(T_i x)), with the projection layer as part of f."""
    embeddings = unit(features["projection"])
    return (embeddings[:, :1] * embeddings[:, 1:]).sum(axis=(1, 2))


def build(settings: MethodSettings) -> Method:
    transformations = anchors(settings.augment.shifts)

    def views(example: Example) -> tuple[Array, Labels]:
        chosen = jax.random.choice(example.key, len(transformations), (2,), replace=False)
        return transformations.apply(example.input, chosen), {}

    phase = dataclasses.replace(simclr.contrastive_phase(settings), name="simclr_anchor", views=views)
    return mgt.scored_under(transformations, phase, Scorer(score), "projection")


RECIPES = extend(simclr.RECIPES, cpu=NARROW | {"train.steps": 620, "train.temperature": 0.5})

register("simclr_anchor", build, RECIPES, always("augment.shifts", "train.temperature", "network.head_layers"))
