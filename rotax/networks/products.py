"""Matrix products in the forms that XLA runs fastest on a CPU, in float32 and in bfloat16."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental.xla_metadata import set_xla_metadata
from jax.typing import ArrayLike, DTypeLike


def apart(multiply: Callable[[Array, Array], Array]) -> Callable[[ArrayLike, ArrayLike], Array]:
    """The same function, which XLA compiles on its own. An `optimization_barrier` would be removed before fusing."""
    jitted = jax.jit(multiply)

    def call(left: ArrayLike, right: ArrayLike) -> Array:
        with set_xla_metadata(inlineable="false"):
            return jitted(left, right)

    return call


def product(left: Array, right: Array, dtype: DTypeLike) -> Array:
    """left @ right in the type of `left`, with the factors rounded to `dtype` and summed in float32."""
    if dtype != jnp.bfloat16:
        return left @ right
    return _in_bfloat16(left.astype(jnp.float32), right.astype(jnp.float32)).astype(left.dtype)


def _rounded_matmul(left: Array, right: Array) -> Array:
    # This is the one form that XLA gives to a CPU's bfloat16 instructions.
    return jnp.matmul(left.astype(jnp.bfloat16), right.astype(jnp.bfloat16), preferred_element_type=jnp.float32)


def _of_stored_factors(left: Array, right: Array) -> Array:
    """Were a factor's transposition merged into the product, a CPU would widen both and multiply in float32."""
    return jax.lax.platform_dependent(left, right, cpu=apart(_rounded_matmul), default=_rounded_matmul)


@jax.custom_gradient
def _in_bfloat16(left: Array, right: Array) -> tuple[Array, Callable[[Array], tuple[Array, Array]]]:
    """The automatic gradient would multiply a float32 factor by a bfloat16 one, at the speed of float32."""
    left, right = left.astype(jnp.bfloat16), right.astype(jnp.bfloat16)

    def pull_back(gradient: Array) -> tuple[Array, Array]:
        gradient = gradient.astype(jnp.bfloat16)  # Once, for both products.
        return _of_stored_factors(gradient, right.mT), _of_stored_factors(left.mT, gradient)

    return _of_stored_factors(left, right), pull_back
