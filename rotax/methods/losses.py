"""Loss terms that several methods share."""

import jax
import jax.numpy as jnp
from jax import Array

from rotax.networks.layers import unit
from rotax.training.phase import Metrics


def log_contrast(projections: Array, temperature: float) -> Array:
    """[A, A]: log q(b | a) = log softmax over b != a of u_a . u_b / tau, for projections [..., D]; 0 at b = a."""
    embeddings = unit(projections.reshape(-1, projections.shape[-1]))
    others = ~jnp.eye(len(embeddings), dtype=bool)
    logits = embeddings @ embeddings.T / temperature
    return jnp.where(others, logits - jax.nn.logsumexp(logits, axis=1, keepdims=True, where=others), 0)


def same_group(groups: Array) -> Array:
    """bool [A, A]: the pairs of different views that have one group number."""
    groups = groups.ravel()
    return (groups[:, None] == groups[None]) & ~jnp.eye(len(groups), dtype=bool)


def contrastive_terms(projections: Array, groups: Array, temperature: float) -> Array:
    """[A]: for each view, the mean of -log q(b | a) over the other views b of its group; 0 if it has none."""
    positives = same_group(groups)
    return -(log_contrast(projections, temperature) * positives).sum(axis=1) / positives.sum(axis=1).clip(1)


def paired_contrast(projections: Array, temperature: float) -> Array:
    """SimCLR's loss for projections [B, 2, D], where the two views of an image are each other's only positive."""
    return contrastive_terms(projections, jnp.arange(len(projections)).repeat(2), temperature).mean()


def cross_entropy(logits: Array, labels: Array) -> Array:
    """[..., K] and int [...] -> [...]. Looking the labels up would cost the gradient a scatter."""
    return -jax.nn.log_softmax(logits).sum(axis=-1, where=jax.nn.one_hot(labels, logits.shape[-1], dtype=bool))


def classification(logits: Array, labels: Array) -> Metrics:
    return {"loss": cross_entropy(logits, labels).mean(), "accuracy": (logits.argmax(axis=-1) == labels).mean()}


def squared_distances(points: Array, centres: Array) -> Array:
    """[..., D] and [K, D] -> [..., K]."""
    lengths = (centres**2).sum(axis=1).reshape((1,) * (points.ndim - 1) + (-1,))
    products = jnp.matmul(points, centres.T, precision="highest")
    return (points**2).sum(axis=-1, keepdims=True) - 2 * products + lengths


def centre_triplet(points: Array, margin: float = 0.1) -> Array:
    """GOAD's mean of max(0, D(i, t, t) + m - min over s != t of D(i, t, s)), for points [B, K, D] and batch centres."""
    distances = squared_distances(points, points.mean(axis=0))
    nearest_other = jnp.where(jnp.eye(points.shape[1], dtype=bool)[None], jnp.inf, distances).min(axis=2)
    return jax.nn.relu(distances.diagonal(axis1=1, axis2=2) + margin - nearest_other).mean()
