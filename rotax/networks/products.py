"""Matrix products of bfloat16 factors that are summed in float32, in the gradient too."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike


def product(left: Array, right: Array, dtype: DTypeLike) -> Array:
    """left @ right, with the factors rounded to `dtype`. The result has the type of `left`."""
    if dtype != jnp.bfloat16:
        return left @ right
    return _in_bfloat16(left.astype(jnp.float32), right.astype(jnp.float32)).astype(left.dtype)


def _rounded_matmul(left: Array, right: Array) -> Array:
    # This is the one form that XLA gives to a CPU's bfloat16 instructions.
    return jnp.matmul(left.astype(jnp.bfloat16), right.astype(jnp.bfloat16), preferred_element_type=jnp.float32)


@jax.custom_gradient
def _in_bfloat16(left: Array, right: Array) -> tuple[Array, Callable[[Array], tuple[Array, Array]]]:
    """The automatic gradient would multiply a float32 factor by a bfloat16 one, at the speed of float32."""
    left, right = left.astype(jnp.bfloat16), right.astype(jnp.bfloat16)

    def pull_back(gradient: Array) -> tuple[Array, Array]:
        return _rounded_matmul(gradient, right.mT), _rounded_matmul(left.mT, gradient)

    return _rounded_matmul(left, right), pull_back
