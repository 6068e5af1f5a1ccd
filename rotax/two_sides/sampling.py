"""Candidate pools, and a differentiable pick from each."""

import jax
import jax.numpy as jnp
from jax import Array


def xy_shuffle(key: Array, images: int, transformations: int) -> tuple[Array, Array]:
    """The image and the transformation [M, K] at each place of M pools.

    Every (image, transformation) appears once, and a pool holds each transformation once. Given M >= K it holds K
    different images, so that the original cannot win merely by being compared with its own copies.
    """
    order_key, offset_key, within_key = jax.random.split(key, 3)
    offsets = jax.random.permutation(offset_key, max(images, transformations))[:transformations]
    within = jnp.broadcast_to(jnp.arange(transformations), (images, transformations))
    transformation = jax.random.permutation(within_key, within, axis=1, independent=True)
    # Each transformation's column of images is the same order, moved on by an offset of its own.
    order = jax.random.permutation(order_key, images)
    image = order[(jnp.arange(images)[:, None] + offsets[transformation]) % images]
    return image, transformation


def gumbel_pick(key: Array, scores: Array, temperature: float) -> Array:
    """Straight-through Gumbel softmax over the last axis: one-hot in value, with the softmax's gradient."""
    soft = jax.nn.softmax((scores + jax.random.gumbel(key, scores.shape)) / temperature)
    return jax.nn.one_hot(soft.argmax(axis=-1), scores.shape[-1]) + (soft - jax.lax.stop_gradient(soft))
