"""3x3 convolution with fewer multiplications (Lavin and Gray, 2016).

Along one axis, a tile of outputs is A^T [(G w) * (B^T d)] for the taps w and a window d of inputs. Two axes
nest. The products, or points, lead every array here, so that each mixes the channels of all its tiles in one
matrix product.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rotax.networks.products import apart

# Where to interpolate besides infinity, by the number of points. Ratios near one round less than 0, 1, 2, ... do.
_NODES = {
    5: (0, 1, -1, 1 / 2),
    6: (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2),
    10: (0, 3 / 8, -3 / 8, 3 / 4, -3 / 4, 4 / 3, -4 / 3, 5 / 2, -5 / 2),
}


class _Tiling(NamedTuple):
    """The window is a block of inputs that belongs to the tile alone, with one neighbour at each end."""

    inputs: np.ndarray  # B^T [points, block + 2]
    taps: np.ndarray  # G [points, 3]
    outputs: np.ndarray  # A^T [tile, points]

    @property
    def block(self) -> int:
        return self.inputs.shape[1] - 2


def _toom_cook(tile: int, taps: int) -> _Tiling:
    """F(tile, taps): the transpose of multiplying two polynomials by evaluation and interpolation."""
    points = tile + taps - 1

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(_NODES[points], terms, increasing=True), np.eye(terms)[-1]])

    return _Tiling(np.linalg.inv(evaluation(points)).T.round(12), evaluation(taps), evaluation(tile).T)


def _strided() -> _Tiling:
    """Stride 2 in 9 products for 12: F(4, 2) of the outer taps on odd inputs, and the middle tap on even ones."""
    odd = _toom_cook(4, 2)
    inputs, taps = np.zeros((9, 10)), np.zeros((9, 3))
    inputs[:5, ::2], inputs[5:, 1:8:2] = odd.inputs, np.eye(4)
    taps[:5, ::2], taps[5:, 1] = odd.taps, 1
    return _Tiling(inputs, taps, np.hstack([odd.outputs, np.eye(4)]))


def _pair() -> _Tiling:
    """An axis of two pixels, between padding, in 3 products for 4. Both outputs share w1 (d0 + d1)."""
    inputs = np.array([[0, 1, 1, 0], [0, 0, 1, 0], [0, 1, 0, 0]], float)
    taps = np.array([[0, 1, 0], [0, -1, 1], [1, -1, 0]], float)
    return _Tiling(inputs, taps, np.array([[1, 1, 0], [1, 0, 1]], float))


def _tilings(height: int, width: int, stride: int) -> tuple[_Tiling, _Tiling]:
    if stride == 2:
        return _strided(), _strided()
    if max(height, width) <= 2:
        return _pair(), _pair()
    # Tiles of 8 x 8 would be a little faster than 8 x 4, and round five times as much.
    return _toom_cook(8 if height % 8 == 0 else 4, 3), _toom_cook(4, 3)


def winograd(maps: Array, kernel: Array, stride: int) -> Array:
    """Cross-correlates [H, W, N, C] with [3, 3, C, F] at stride 1 or 2, with one zero of padding on every side."""
    height, width, batch, channels = maps.shape
    down, across = _tilings(height, width, stride)
    rows, columns = -(-height // down.block), -(-width // across.block)
    points = len(down.inputs) * len(across.inputs)

    if rows == columns == 1:  # A single tile has no neighbours, so one product transforms both of its axes.
        both_axes = np.kron(_row_transform(down, height), _row_transform(across, width))
        tiles = _times(both_axes, maps, (points, batch, channels))
    else:
        whole_blocks = jnp.pad(maps, ((0, 0), (0, columns * across.block - width), (0, 0), (0, 0)))
        blocks_shape = (len(down.inputs), rows, columns, across.block, batch * channels)
        blocks = _times(_row_transform(down, height), whole_blocks, blocks_shape)
        tiles = jax.vmap(jax.custom_gradient(functools.partial(_column_transform, across)))(blocks)

    weights = _times(np.kron(down.taps, across.taps), kernel, (points, channels, -1))
    products = tiles.reshape(points, -1, channels) @ weights

    tile = (len(down.outputs), len(across.outputs))
    outputs = _times(np.kron(down.outputs, across.outputs), products, (*tile, rows, columns, batch, -1))
    outputs = outputs.transpose(2, 0, 3, 1, 4, 5).reshape(rows * tile[0], columns * tile[1], batch, -1)
    return outputs[: -(-height // stride), : -(-width // stride)]


def _row_transform(tiling: _Tiling, height: int) -> np.ndarray:
    """Padding, cutting into windows and B^T as one matrix [points x tiles, height]."""
    tiles, block = -(-height // tiling.block), tiling.block
    matrix = np.zeros((len(tiling.inputs), tiles, tiles * block + 2))
    for tile in range(tiles):
        matrix[:, tile, tile * block : (tile + 1) * block + 2] = tiling.inputs
    return matrix[:, :, 1 : height + 1].reshape(-1, height)


def _column_transform(tiling: _Tiling, blocks: Array) -> tuple[Array, Callable[[Array], Array]]:
    """B^T of each window, [rows, tiles, block, N x C] -> [points, rows, tiles, N x C], and its gradient.

    A sum of broadcast terms is one pass over memory, where a matrix product would need a transposition after it.
    Its automatic gradient would be a reduction for each term.
    """
    weights = tiling.inputs.T.astype(blocks.dtype)

    def of_previous(column: Array) -> Array:
        return jnp.pad(column[:, :-1], ((0, 0), (1, 0), (0, 0)))

    def of_next(column: Array) -> Array:
        return jnp.pad(column[:, 1:], ((0, 0), (0, 1), (0, 0)))

    def pull_back(gradient: Array) -> Array:
        zero = jnp.zeros_like(gradient[0])
        left, first, *middle, last, right = (
            sum((weight * gradient[point] for point, weight in enumerate(each) if weight), zero) for each in weights
        )
        return jnp.stack([first + of_previous(right), *middle, last + of_next(left)], axis=2)

    own = [blocks[:, :, index] for index in range(tiling.block)]
    window = zip(weights, [of_previous(own[-1]), *own, of_next(own[0])], strict=True)
    first_term, *terms = (column[None] * each.reshape(-1, 1, 1, 1) for each, column in window if each.any())
    return sum(terms, first_term), pull_back


def _times(matrix: np.ndarray, operand: Array, shape: tuple[int, ...]) -> Array:
    """matrix @ operand, over as many leading axes of the operand as it takes, and then in the given shape.

    The gradient gets a transposed copy of the matrix, which XLA multiplies twice as fast.
    """
    forward, backward = (np.ascontiguousarray(it, operand.dtype) for it in (matrix, matrix.T))

    @jax.custom_gradient
    def multiply(values: Array) -> tuple[Array, Callable[[Array], Array]]:
        def pull_back(gradient: Array) -> Array:
            return _flat_product(backward, gradient).reshape(values.shape)

        return _flat_product(forward, values).reshape(shape), pull_back

    return multiply(operand)


@apart
def _flat_product(matrix: Array, operand: Array) -> Array:
    """Merged into the loop that makes the operand, the flattening would keep it from being vectorised."""
    return matrix @ operand.reshape(matrix.shape[1], -1)
