"""Two-dimensional convolution, as matrix products for small kernels on a CPU and as `lax.conv` otherwise.

XLA's own CPU convolution is several times slower than its matrix product, above all in the weight gradient.
Maps are laid out [H, W, N, C]. With the batch inside the pixel, cutting tiles copies long runs of memory, and
a transform over rows is one matrix product with no transposition.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from rotax.networks.products import product
from rotax.networks.winograd import winograd

# Within `with traced_for("cuda")`, code is traced for that platform, whatever this process runs on.
traced_for = jax.make_user_context(default_value="")


def convolve(maps: Array, kernel: Array, stride: int = 1) -> Array:
    """Cross-correlates [H, W, N, C] with [k, k, C, F], with (k - 1) // 2 zeros on each side, as in PyTorch."""
    platform = traced_for.value or jax.default_backend()
    if platform != "cpu" or maps.dtype not in (jnp.float32, jnp.bfloat16):
        return as_lax_conv(maps, kernel, stride)
    if kernel.shape[0] > 5:
        return _as_products_in_training(maps, kernel, stride)
    return as_matrix_products(maps, kernel, stride)


def as_lax_conv(maps: Array, kernel: Array, stride: int) -> Array:
    pad = (kernel.shape[0] - 1) // 2
    return lax.conv_general_dilated(
        maps, kernel, (stride, stride), [(pad, pad)] * 2, dimension_numbers=("HWNC", "HWIO", "HWNC")
    )


def as_matrix_products(maps: Array, kernel: Array, stride: int) -> Array:
    height, width, batch, channels = maps.shape
    # With few channels or pixels, transforming the tiles and the kernel costs more than it saves.
    pays = {
        1: channels >= 16 and height * width * batch >= 512,
        2: channels >= 64 and maps.size >= 2**21,
    }
    fills_a_tile = min(height, width) >= 3 * stride or (height, width, stride) == (2, 2, 1)
    if kernel.shape[0] == 3 and fills_a_tile and pays.get(stride):
        return winograd(maps, kernel, stride)
    if (kernel.shape[0], stride) == (4, 2) and height % 2 == width % 2 == 0:
        return _on_quads(maps, kernel)
    return _unfolded(maps, kernel, stride)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _as_products_in_training(maps: Array, kernel: Array, stride: int) -> Array:
    """A large kernel scores fastest as `lax.conv`, which is over ten times slower inside the loop over train steps.

    Only training takes a gradient, so the gradient's rule is where the products take over.
    """
    return as_lax_conv(maps, kernel, stride)


_as_products_in_training.defvjp(
    fwd=lambda maps, kernel, stride: jax.vjp(functools.partial(as_matrix_products, stride=stride), maps, kernel),
    bwd=lambda stride, pull_back, gradient: pull_back(gradient),
)


def _on_quads(maps: Array, kernel: Array) -> Array:
    """A 4 x 4 kernel at stride 2 is a 2 x 2 one on quads of pixels, which unfold in a quarter of the copies."""
    padded = jnp.pad(maps, ((1, 1), (1, 1), (0, 0), (0, 0)))
    rows, columns, batch, channels = padded.shape
    quads = padded.reshape(rows // 2, 2, columns // 2, 2, batch, channels).transpose(0, 2, 4, 1, 3, 5)
    taps = kernel.reshape(2, 2, 2, 2, channels, -1).swapaxes(1, 2)
    return _unfolded(quads.reshape(*quads.shape[:3], -1), taps.reshape(2, 2, 4 * channels, -1), stride=1)


def _unfolded(maps: Array, kernel: Array, stride: int) -> Array:
    size = kernel.shape[0]
    pad = (size - 1) // 2
    padded = jnp.pad(maps, ((pad, pad), (pad, pad), (0, 0), (0, 0)))
    rows, columns, batch, channels = padded.shape
    taps = [
        lax.slice(
            padded,
            (i, j, 0, 0),
            (rows - size + i + 1, columns - size + j + 1, batch, channels),
            (stride, stride, 1, 1),
        )
        for i in range(size)
        for j in range(size)
    ]
    windows = jnp.concatenate(taps, axis=-1)
    outputs = product(windows.reshape(-1, windows.shape[-1]), kernel.reshape(-1, kernel.shape[-1]), maps.dtype)
    return outputs.reshape(*windows.shape[:3], -1)
