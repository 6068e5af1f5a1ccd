"""Comparing queries with a bank of any size, one block of the bank at a time."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

BANK_BLOCK = 2048


def fold_bank(
    combine: Callable[[Array, Array], Array], start: Array, queries: Array, bank: Array, offsets: Array
) -> Array:
    """Folds `combine(so_far, products)` over blocks of `queries @ bank.T + offsets`, each [Q, block]."""
    block = min(BANK_BLOCK, len(bank))

    def visit(index: Array, so_far: Array) -> Array:
        # The last block is moved back to fit, and the rows that it repeats are masked.
        first = jnp.minimum(index * block, len(bank) - block)
        rows = lax.dynamic_slice_in_dim(bank, first, block).astype(jnp.float32)
        is_new = first + jnp.arange(block) >= index * block
        offset = jnp.where(is_new, lax.dynamic_slice_in_dim(offsets, first, block), -jnp.inf)
        return combine(so_far, jnp.matmul(queries, rows.T, precision="highest") + offset[None])

    return lax.fori_loop(0, -(-len(bank) // block), visit, start)


def nearest(queries: Array, bank: Array, count: int = 1, offsets: Array | None = None) -> Array:
    """[Q]: the mean of each query's `count` largest inner products with the bank [N, D], plus any `offsets` [N]."""
    count = min(count, len(bank))

    def keep_best(best: Array, products: Array) -> Array:
        if count == 1:
            return jnp.maximum(best, products.max(axis=1, keepdims=True))
        return lax.top_k(jnp.concatenate([best, products], axis=1), count)[0]

    start = jnp.full((len(queries), count), -jnp.inf)
    offsets = jnp.zeros(len(bank)) if offsets is None else offsets
    return fold_bank(keep_best, start, queries, bank, offsets).mean(axis=1)


def log_sum_exp(queries: Array, bank: Array, offsets: Array) -> Array:
    """[Q]: log sum_m exp(query . bank_m + offsets_m)."""

    def add(total: Array, products: Array) -> Array:
        return jnp.logaddexp(total, jax.nn.logsumexp(products, axis=1))

    return fold_bank(add, jnp.full(len(queries), -jnp.inf), queries, bank, offsets)
