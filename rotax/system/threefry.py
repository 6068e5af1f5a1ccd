"""JAX's random bits, from a program that compiles sooner on a CPU.

JAX gives each draw a loop in that draw's own shape, and those loops are a third of the time that a train step takes
to compile. Here a draw is flattened and padded, so that most draws share one compiled loop.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.random import threefry2x32_p
from jax.interpreters import mlir

BLOCK = 512
# The constants of Threefry-2x32 (Salmon et al., 2011).
ROTATIONS = np.array([[13, 15, 26, 6], [17, 29, 16, 24]], np.uint32)
PARITY = np.uint32(0x1BD11BDA)


def _four_rounds(done: Array, state: Array) -> Array:
    """The state [5, N] is the two words, and then the key schedule, which moves on by one."""
    left, right, first_key, second_key, third_key = state
    for bits in jnp.where(done % 2, ROTATIONS[1], ROTATIONS[0]):
        left += right
        right = left ^ (right << bits | right >> (32 - bits))
    return jnp.stack([left + first_key, right + second_key + done + 1, second_key, third_key, first_key])


def threefry(first_key: Array, second_key: Array, left: Array, right: Array) -> list[Array]:
    """Hashes two uint32 words under a key of two. All four broadcast against each other."""
    third_key = first_key ^ second_key ^ PARITY
    words = jnp.broadcast_arrays(left + first_key, right + second_key, second_key, third_key, first_key)
    shape, size = words[0].shape, words[0].size
    state = jnp.pad(jnp.stack([word.ravel() for word in words]), ((0, 0), (0, -size % BLOCK)))
    state = lax.fori_loop(np.uint32(0), np.uint32(5), _four_rounds, state)
    return [word[:size].reshape(shape) for word in state[:2]]


def use_on_cpus() -> None:
    mlir.register_lowering(threefry2x32_p, mlir.lower_fun(threefry), platform="cpu")
