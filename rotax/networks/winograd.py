"""3x3 convolution with fewer multiplications (Lavin and Gray, 2016).

Along one axis, a tile of outputs is A^T [(G w) * (B^T d)] for the taps w and a window d of inputs. Two axes
nest. The products, or points, lead every array here, so that each mixes the channels of all its tiles in one
matrix product.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from rotax.networks.products import apart, keeping_operands

# Where to interpolate besides infinity, by the size of the tile. Ratios near one round less than 0, 1, 2, ... do.
_NODES = {4: (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2), 8: (0, 3 / 8, -3 / 8, 3 / 4, -3 / 4, 4 / 3, -4 / 3, 5 / 2, -5 / 2)}


class _Tiling(NamedTuple):
    """The window is a block of inputs that belongs to the tile alone, with one neighbour at each end."""

    inputs: np.ndarray  # B^T [points, block + 2]
    taps: np.ndarray  # G [points, 3]
    outputs: np.ndarray  # A^T [tile, points]

    @property
    def block(self) -> int:
        return self.inputs.shape[1] - 2


def _toom_cook(tile: int) -> _Tiling:
    """F(tile, 3): the transpose of multiplying two polynomials by evaluation and interpolation."""

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(_NODES[tile], terms, increasing=True), np.eye(terms)[-1]])

    return _Tiling(np.linalg.inv(evaluation(tile + 2)).T.round(12), evaluation(3), evaluation(tile).T)


def _pair() -> _Tiling:
    """An axis of two pixels, between padding, in 3 products for 4. Both outputs share w1 (d0 + d1)."""
    inputs = np.array([[0, 1, 1, 0], [0, 0, 1, 0], [0, 1, 0, 0]], float)
    taps = np.array([[0, 1, 0], [0, -1, 1], [1, -1, 0]], float)
    return _Tiling(inputs, taps, np.array([[1, 1, 0], [1, 0, 1]], float))


def _tilings(height: int, width: int) -> tuple[_Tiling, _Tiling]:
    if max(height, width) <= 2:
        return _pair(), _pair()
    # Tiles of 8 x 8 would be a little faster than 8 x 4, and round five times as much.
    return _toom_cook(8 if height % 8 == 0 else 4), _toom_cook(4)


def _forward(maps: Array, kernel: Array) -> Array:
    """Cross-correlates [H, W, N, C] with [3, 3, C, F], with one zero of padding on every side."""
    height, width, _, _ = maps.shape
    down, across = _tilings(height, width)
    return _correlated(_to_points(maps, down, across), kernel, down, across)[:height, :width]


def _gradients(operands: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    """The maps' gradient is itself a convolution, and the kernel's comes from the same tiles.

    So nothing is kept of the forward pass, whose tiles are twice the size of the maps.
    """
    maps, kernel = operands
    height, width, batch, channels = maps.shape
    down, across = (tiling._replace(taps=tiling.taps[:, ::-1]) for tiling in _tilings(height, width))
    tiles = _to_points(gradient, down, across)
    of_maps = _correlated(tiles, kernel.mT, down, across)

    points, rows, columns, _, filters = tiles.shape
    padded = jnp.pad(maps, ((0, len(of_maps) - height), (0, of_maps.shape[1] - width), (0, 0), (0, 0)))
    # The channels go before the tiles, since XLA's fast product cannot transpose its left factor.
    blocks = padded.reshape(rows, len(down.outputs), columns, -1, batch, channels).transpose(1, 3, 5, 0, 2, 4)
    of_products = _times(np.kron(down.outputs, across.outputs).T, blocks).reshape(points, channels, -1)
    of_kernel = _times(np.kron(down.taps, across.taps).T, of_products @ tiles.reshape(points, -1, filters))
    return of_maps[:height, :width], of_kernel.reshape(kernel.shape)


winograd = keeping_operands(_forward, _gradients)


def _to_points(maps: Array, down: _Tiling, across: _Tiling) -> Array:
    """B^T of each window, [H, W, N, C] -> [points, rows, columns, N, C]."""
    height, width, batch, channels = maps.shape
    rows, columns = -(-height // down.block), -(-width // across.block)
    if rows == columns == 1:  # A single tile has no neighbours, so one product transforms both of its axes.
        both_axes = np.kron(_row_transform(down, height), _row_transform(across, width))
        return _times(both_axes, maps).reshape(-1, 1, 1, batch, channels)
    whole_blocks = jnp.pad(maps, ((0, 0), (0, columns * across.block - width), (0, 0), (0, 0)))
    blocks = _times(_row_transform(down, height), whole_blocks)
    own = jnp.unstack(blocks.reshape(-1, rows, columns, across.block, batch * channels), axis=3)
    previous = jnp.pad(own[-1][:, :, :-1], ((0, 0), (0, 0), (1, 0), (0, 0)))
    following = jnp.pad(own[0][:, :, 1:], ((0, 0), (0, 0), (0, 1), (0, 0)))
    return _mixed(across.inputs, [previous, *own, following], axis=1).reshape(-1, rows, columns, batch, channels)


def _correlated(tiles: Array, kernel: Array, down: _Tiling, across: _Tiling) -> Array:
    """A^T [(G w) * tiles], as a map [H, W, N, F] of whole tiles."""
    points, rows, columns, batch, channels = tiles.shape
    weights = _times(np.kron(down.taps, across.taps), kernel).reshape(points, channels, -1)
    products = tiles.reshape(points, -1, channels) @ weights
    by_row = _times(down.outputs, products).reshape(len(down.outputs), len(across.taps), rows, columns, -1)
    outputs = _mixed(across.outputs, list(by_row.transpose(1, 2, 0, 3, 4)), axis=3)
    return outputs.reshape(rows * len(down.outputs), columns * len(across.outputs), batch, -1)


def _row_transform(tiling: _Tiling, height: int) -> np.ndarray:
    """Padding, cutting into windows and B^T as one matrix [points x tiles, height]."""
    tiles, block = -(-height // tiling.block), tiling.block
    matrix = np.zeros((len(tiling.inputs), tiles, tiles * block + 2))
    for tile in range(tiles):
        matrix[:, tile, tile * block : (tile + 1) * block + 2] = tiling.inputs
    return matrix[:, :, 1 : height + 1].reshape(-1, height)


def _mixed(matrix: np.ndarray, terms: list[Array], axis: int) -> Array:
    """matrix @ terms, whose rows make a new axis. It is one pass, where a product would need a transposition too."""
    shape = np.insert(np.ones(terms[0].ndim, int), axis, -1)
    weights = matrix.T.astype(terms[0].dtype)
    scaled = (
        jnp.expand_dims(term, axis) * each.reshape(shape)
        for term, each in zip(terms, weights, strict=True)
        if each.any()
    )
    return functools.reduce(jnp.add, scaled)


@apart
def _times(matrix: Array, operand: Array) -> Array:
    """matrix @ operand, over as many leading axes of the operand as it takes, with the others flattened.

    Merged into the loop that makes the operand, the flattening would keep it from being vectorised.
    """
    return matrix.astype(operand.dtype) @ operand.reshape(matrix.shape[1], -1)
