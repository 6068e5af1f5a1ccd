"""Layouts: feature maps [..., H, W, 4 x C] that describe all four rotations of an image at once.

Block r of the channels is what a network sees in the image turned back by r quarters, laid on the image as given.
"""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array


def turn_layout(layout: Array, quarters: int | Sequence[int]) -> Array:
    """The layout of the image after `quarters` counter-clockwise quarter turns. Several turns add an axis before H.

    It is one look-up of blocks, so a numpy array needs nothing compiled.
    """
    *leading, height, width, channels = layout.shape
    places = np.arange(height * width * 4).reshape(height, width, 4)
    order = np.stack([np.roll(np.rot90(places, each), each, axis=-1) for each in range(4)])[np.mod(quarters, 4)]
    turned = layout.reshape(*leading, -1, channels // 4)[..., order, :]
    return turned.reshape(*turned.shape[:-2], channels)


def join_rotations(maps: Array) -> Array:
    """Any network's maps [..., 4, H, W, C] of an image's four rotations -> its layout [..., H, W, 4 x C]."""
    blocks = [jnp.rot90(maps[..., -quarters, :, :, :], quarters, axes=(-3, -2)) for quarters in range(4)]
    return jnp.concatenate(blocks, axis=-1)


def pool_to_grid(maps: Array, grid: int) -> Array:
    """[..., H, H, C] -> [..., grid, grid, C]: each cell's mean. A pixel in two cells is shared."""
    *leading, side, _, channels = maps.shape
    if side % grid == 0:
        cells = jnp.reshape(maps, (*leading, grid, side // grid, grid, side // grid, channels))
        return cells.mean(axis=(-4, -2), dtype=jnp.float32)
    # Cut into side x grid slivers, each of which lies in one pixel and one cell.
    shares = np.eye(side, dtype=np.float32).repeat(grid, axis=0).reshape(grid, side, side).mean(axis=1)
    return jnp.einsum("ah,bw,...hwc->...abc", shares, shares, maps, precision="highest")
