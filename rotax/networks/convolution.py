"""Two-dimensional convolution, as matrix products for small kernels on a CPU and as `lax.conv` otherwise.

XLA's own CPU convolution is several times slower than its matrix product, above all in the weight gradient.
Maps are laid out [H, W, N, C]. With the batch inside the pixel, cutting tiles copies long runs of memory, and
a transform over rows is one matrix product with no transposition.

Check a change here against `compiled.as_text()` and a `jax.profiler` trace of the loop over steps. A loop over a map
must end in its channel axis: one that XLA has fused with a reshape or a `jnp.tile` is not vectorised.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from rotax.networks.products import keeping_operands
from rotax.networks.winograd import winograd
from rotax.system.machine import platform_traced_for

LARGE_MAP = 2**21  # Values.
GPU_TILE = 16  # Channels. A product of windows does not compile for an H100 if its tiles would straddle two pixels.


def convolve(maps: Array, kernel: Array, stride: int = 1) -> Array:
    """Cross-correlates [H, W, N, C] with [k, k, C, F], with (k - 1) // 2 zeros on each side, as in PyTorch."""
    if platform_traced_for() != "cpu":
        # XLA would swap a kernel with a map that is smaller, and then transpose all that lies round them.
        unfolds = len(maps) < len(kernel) and maps.shape[-1] % GPU_TILE == 0
        return _unfolded(maps, kernel, stride) if unfolds else as_lax_conv(maps, kernel, stride)
    if maps.dtype == jnp.bfloat16:  # Transposing and converting for a CPU's narrow products costs more than they save.
        return convolve(maps.astype(jnp.float32), kernel.astype(jnp.float32), stride).astype(maps.dtype)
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
    pays = channels >= 16 and height * width * batch >= 512
    fills_a_tile = min(height, width) >= 3 or height == width == 2
    if (kernel.shape[0], stride) == (3, 1) and pays and fills_a_tile:
        return winograd(maps, kernel)
    is_even = height % 2 == width % 2 == 0
    if is_even and (kernel.shape[0], stride) == (4, 2):
        return _four_by_four(maps, kernel)
    if is_even and (kernel.shape[0], stride) == (5, 1):
        return _five_by_five(maps, kernel)
    unfolded = functools.partial(_unfolded, stride=stride)
    if maps.size < LARGE_MAP:
        return unfolded(maps, kernel)
    # The windows are several times the size of the maps, so the gradient cuts them again.
    lean = keeping_operands(unfolded, lambda operands, gradient: jax.vjp(unfolded, *operands)[1](gradient))
    return lean(maps, kernel)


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


def _as_quads(maps: Array) -> Array:
    """[H, W, N, C] -> [H / 2, W / 2, N, 4C]: each square of four pixels becomes one pixel."""
    height, width, batch, channels = maps.shape
    quads = maps.reshape(height // 2, 2, width // 2, 2, batch, channels).transpose(0, 2, 4, 1, 3, 5)
    return quads.reshape(height // 2, width // 2, batch, 4 * channels)


def _taps_for_quads(kernel: Array) -> Array:
    """[k, k, C, F] -> [k / 2, k / 2, 4C, F], with the channels in the order of `_as_quads`."""
    size, _, channels, filters = kernel.shape
    taps = kernel.reshape(size // 2, 2, size // 2, 2, channels, filters).swapaxes(1, 2)
    return taps.reshape(size // 2, size // 2, 4 * channels, filters)


def _four_by_four(maps: Array, kernel: Array) -> Array:
    """A 4 x 4 kernel at stride 2 is a 2 x 2 one on quads of pixels, which unfold in a quarter of the copies."""
    padded = jnp.pad(maps, ((1, 1), (1, 1), (0, 0), (0, 0)))
    return _unfolded(_as_quads(padded), _taps_for_quads(kernel), stride=1)


def _five_by_five(maps: Array, kernel: Array) -> Array:
    """A 5 x 5 kernel is a 3 x 3 one from quads to quads, whose products are wider and can take Winograd's method."""
    height, width, batch, _ = maps.shape
    # The four pixels of an output quad read the same 6 x 6 window, each from its own corner.
    corners = [jnp.pad(kernel, ((i, 1 - i), (j, 1 - j), (0, 0), (0, 0))) for i in range(2) for j in range(2)]
    taps = _taps_for_quads(jnp.concatenate(corners, axis=-1))
    quads = as_matrix_products(_as_quads(maps), taps, stride=1)
    pixels = quads.reshape(height // 2, width // 2, batch, 2, 2, -1).transpose(0, 3, 1, 4, 2, 5)
    return pixels.reshape(height, width, batch, -1)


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
    outputs = windows.reshape(-1, windows.shape[-1]) @ kernel.reshape(-1, kernel.shape[-1])
    return outputs.reshape(*windows.shape[:3], -1)
