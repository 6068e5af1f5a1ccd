"""GROC: train as MGT does, but score how well each transformed image matches any anchor, not its own."""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rotax.methods import mgt
from rotax.methods.losses import squared_distances
from rotax.methods.method import Method, MethodSettings
from rotax.methods.recipes import extend
from rotax.methods.registry import always, only_with, register
from rotax.networks.layers import Outputs, Training, linear
from rotax.scoring import texture
from rotax.scoring.extraction import Features
from rotax.scoring.scorer import Fitted, Scorer
from rotax.training.phase import Labels, Metrics, Moment, Phase
from rotax.transforms.sets import TransformationSet, anchors

_MEANS_LENGTH = 8  # Of GROC-CL's Gaussians, as training begins.


def conformity(similarities: Array, transformations: TransformationSet) -> Array:
    """Equation (3), sum_i max_j sim(T_i x, T_j). An anchor's similarity is the sum of its factors'."""
    heads = mgt.by_factor(similarities, transformations)
    return jnp.stack([head.max(axis=-1) for head in heads]).sum(axis=(0, 2))


def best_margin(similarities: Array, transformations: TransformationSet, shift_weight: float) -> Array:
    """[B, K, labels] -> [B]: how far each head's best label lies above its mean, under the best third of the shifts.

    Training never fixes a constant added to all of a head's labels, so the margin leaves it out. Most shifts
    push an image that is already shifted further than any training image went, and say little about it.
    """
    heads = mgt.by_factor(similarities, transformations)
    margins = jnp.stack([head.max(axis=-1) - head.mean(axis=-1) for head in heads], axis=-1)
    by_anchor = (margins * mgt.head_weights(transformations, shift_weight)[None, None]).sum(axis=-1)
    by_shift = by_anchor.reshape(len(by_anchor), -1, 4).mean(axis=-1)
    best, _ = jax.lax.top_k(by_shift, max(by_shift.shape[1] // 3, 1))
    return best.mean(axis=-1)


def _scored(
    settings: MethodSettings,
    transformations: TransformationSet,
    phase: Phase,
    similarities: Callable[[Features], Array],
) -> Method:
    def by_conformity(fitted: Fitted, features: Features) -> Array:
        return conformity(similarities(features), transformations)

    def by_margin(fitted: Fitted, features: Features) -> Array:
        return best_margin(similarities(features), transformations, settings.loss.shift_weight)

    if settings.score.detector == "margin":
        # A small network is confident of many anomalies too, and their textures often give them away.
        return mgt.scored_under(transformations, phase, texture.added_to(Scorer(by_margin)), with_texture=True)
    return mgt.scored_under(transformations, phase, Scorer(by_conformity))


def build_inner_product(settings: MethodSettings) -> Method:
    """Equation (4): the similarity is MGT's logit."""
    transformations = anchors(settings.augment.shifts)
    phase = mgt.classifier(settings, transformations)
    return _scored(settings, transformations, phase, lambda features: features["logits"])


class Gaussians(nn.Module):
    """Features [N, D] -> [N, 2, labels]: Equation (5)'s log-likelihood, without and with the bias b."""

    spaces: tuple[int, ...]  # How many labels have their Gaussians in each.
    latent: int = 0  # If not 0, each space is a linear image of the features, of this many dimensions.
    gain: float = 1.0  # Of that image.

    @nn.compact
    def __call__(self, features: Array, training: Training | None = None) -> Array:
        count, labels = len(self.spaces), sum(self.spaces)
        features = self.gain * linear(features, count * self.latent, "latent") if self.latent else features
        width = features.shape[-1] // count
        # Means close together would make confident features overshoot them, and so score as less normal.
        means = self.param("means", nn.initializers.orthogonal(_MEANS_LENGTH), (labels, width))
        # log sigma enters the logit D times over, and would diverge at a rate that suits the other parameters.
        log_sigma = self.param("scaled_log_sigma", nn.initializers.zeros, (1, labels)) * 4 / width
        by_space = zip(jnp.split(features, count, axis=-1), jnp.split(means, np.cumsum(self.spaces)[:-1]), strict=True)
        distances = jnp.concatenate([squared_distances(points, centres) for points, centres in by_space], axis=-1)
        similarity = -distances / (2 * jnp.exp(2 * log_sigma)) - width * log_sigma
        bias = self.param("bias", nn.initializers.zeros, (1, labels))
        return jnp.stack([similarity, similarity + bias], axis=1)


def likelihood_loss(
    outputs: Outputs,
    labels: Labels,
    moment: Moment,
    transformations: TransformationSet,
    nu: float,
    shift_weight: float = 1.0,
) -> Metrics:
    """Minus nu times Equation (6): the cross-entropy less nu times the true label's similarity."""
    terms = mgt.loss({"logits": outputs["logits"][:, :, 1]}, labels, moment, transformations, shift_weight)
    heads = mgt.by_factor(outputs["logits"][:, :, 0], transformations)
    factors = labels["factors"]
    own = jnp.stack([jnp.take_along_axis(head, factors[..., i, None], -1) for i, head in enumerate(heads)])
    return terms | {"loss": terms["loss"] - nu * own.mean(), "similarity": own.mean()}


def build_likelihood(settings: MethodSettings) -> Method:
    transformations = anchors(settings.augment.shifts)
    nu, shift_weight = settings.loss.likelihood_weight, settings.loss.shift_weight
    loss = functools.partial(likelihood_loss, transformations=transformations, nu=nu, shift_weight=shift_weight)
    latent, sizes = settings.network.latent, transformations.sizes
    if latent and settings.network.latent_per_factor:
        # The means multiply the features. With their length divided out, the logits learn at a linear head's pace.
        head = Gaussians(sizes, latent, gain=1 / _MEANS_LENGTH)
    else:
        head = Gaussians((sum(sizes),), latent)
    phase = mgt.classifier(settings, transformations, "groc_cl", head, loss)
    return _scored(settings, transformations, phase, lambda features: features["logits"][:, :, 0])


GROC_IP = mgt.FOR_MOVED_IMAGES
# A short run cannot make every feature Gaussian, and the distance along the others then drowns the score.
# In a shared space, a clear rotation would take an image away from every shift's mean, and so count against it.
_FEW_GAUSSIAN_FEATURES = {"network.latent": 10, "network.latent_per_factor": True}
GROC_CL = extend(GROC_IP, fast=_FEW_GAUSSIAN_FEATURES, cpu=_FEW_GAUSSIAN_FEATURES)
_LATENT_READS = only_with("network.latent", "network.latent_per_factor")
_LIKELIHOOD_READS = mgt.READS | _LATENT_READS | always("train.likelihood_weight")
_ABILITIES = {"objectives": mgt.OBJECTIVES, "takes_margin": True, "needs_up": True}

register("groc_ip", build_inner_product, GROC_IP, mgt.READS, **_ABILITIES)
register("groc_cl", build_likelihood, GROC_CL, _LIKELIHOOD_READS, **_ABILITIES)
