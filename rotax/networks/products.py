"""Matrix products in the forms that XLA runs fastest on a CPU, in float32 and in bfloat16."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental.xla_metadata import set_xla_metadata
from jax.typing import DTypeLike

from rotax.system.machine import platform_traced_for


def apart(function: Callable[..., Any], jit: Callable[..., Any] = jax.jit) -> Callable[..., Any]:
    """The same function, which XLA fuses and schedules on its own. It would remove an `optimization_barrier` first.

    A function of a Flax module needs `nn.jit`.
    """

    @jit
    def whole(*operands: Any) -> Any:
        with set_xla_metadata(inlineable="true"):  # Or each call within it would be kept apart too.
            return function(*operands)

    def call(*operands: Any) -> Any:
        with set_xla_metadata(inlineable="false"):
            return whole(*operands)

    return call


def keeping_operands(function: Callable[..., Array], gradients: Callable[..., Any]) -> Callable[..., Array]:
    """`function`, of which the backward pass `gradients(operands, gradient)` is given nothing but the operands.

    Were the passes not apart, XLA would interleave the layers, and hold what lies between their products at once.
    """
    lean = jax.custom_vjp(function)
    lean.defvjp(lambda *operands: (apart(function)(*operands), operands), apart(gradients))
    return lean


def product(left: Array, right: Array, dtype: DTypeLike) -> Array:
    """left @ right in the type of `left`, with the factors rounded to `dtype` and summed in float32."""
    if dtype == left.dtype:
        return left @ right
    # Were a factor's transposition merged into the product, a CPU would widen both and multiply in float32.
    multiply = apart(_widening_matmul) if platform_traced_for() == "cpu" else _widening_matmul
    return multiply(left.astype(dtype), right.astype(dtype))


def _widening_matmul(left: Array, right: Array) -> Array:
    """This is the one form that XLA gives to a CPU's bfloat16 instructions."""
    return jnp.matmul(left, right, preferred_element_type=jnp.float32)
