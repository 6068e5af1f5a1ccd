"""Which examples a step takes. It depends on the step's number alone, so resuming needs no other state."""

import jax
import jax.numpy as jnp
from jax import Array, lax

# At least a quarter of the values land inside, so one in 10**12 is still outside after so many passes.
PASSES = 96


def shuffled(key: Array, positions: Array, count: Array) -> Array:
    """Where a seeded permutation of range(count) sends `positions`.

    A Feistel network permutes the next power of four, and is applied again to whatever lands past `count`. That
    costs a batch's work, not a sort of the data set, and `count` need not be known when compiling.
    """
    limit = count.astype(jnp.uint32)
    half = (33 - lax.clz(jnp.maximum(limit, 2) - 1)) // 2
    mask, round_keys = (jnp.uint32(1) << half) - 1, jax.random.bits(key, (6,))

    def permute(values: Array) -> Array:
        left, right = values >> half, values & mask
        for round_key in round_keys:
            mixed = (right ^ round_key) * jnp.uint32(0x9E3779B1)
            mixed = (mixed ^ (mixed >> 15)) * jnp.uint32(0x85EBCA6B)
            left, right = right, left ^ ((mixed >> 16) & mask)
        return (left << half) | right

    def again_if_outside(_: Array, values: Array) -> Array:
        return jnp.where(values >= limit, permute(values), values)

    values = lax.fori_loop(0, PASSES, again_if_outside, permute(positions.astype(jnp.uint32)))
    return (values % limit).astype(jnp.int32)


def batch_rows(key: Array, step: Array, batch_size: int, count: Array) -> Array:
    """[batch_size] distinct rows. Each permutation is cut into full batches, and its remainder is passed over."""
    permutation, batch = jnp.divmod(step, count // batch_size)
    return shuffled(jax.random.fold_in(key, permutation), batch * batch_size + jnp.arange(batch_size), count)
