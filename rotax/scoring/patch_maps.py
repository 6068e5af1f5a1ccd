"""Maps of normality over an image: cutting patches, one score for the image, and a map at its resolution."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from rotax.images import framing
from rotax.system.keys import key

PIXELS_PER_PATCH = 5  # Along a side, at which a map's peak is looked for.


@dataclasses.dataclass(frozen=True)
class Patches:
    size: int = 0  # 0 trains and scores on whole images.
    count: int = key(50_000, low=16)  # Drawn for training.
    stride: int = key(4, low=1)  # Of the grid that is scored.


def grid_patches(images: Array, size: int, stride: int) -> Array:
    """[B, S, S, C] -> [B, h, h, size, size, C]."""
    pixels = np.arange(0, images.shape[1] - size + 1, stride)[:, None] + np.arange(size)
    return images[:, pixels][:, :, :, pixels].swapaxes(2, 3)


def training_inputs(images: np.ndarray, patches: Patches, seed: int) -> np.ndarray:
    """What a network learns from: the images, or a fixed draw of patches from every image in turn."""
    if not (size := patches.size):
        return images
    corners = np.random.default_rng(seed).integers(images.shape[1] - size + 1, size=(patches.count, 2))
    return np.stack([images[i % len(images), y : y + size, x : x + size] for i, (y, x) in enumerate(corners)])


def smoothing_matrix(grid: int) -> np.ndarray:
    """Nothing is taken to be wrong beyond the border, where a moved frame has its seams."""
    return np.mean([np.eye(grid, k=offset, dtype=np.float32) for offset in (-1, 0, 0, 1)], axis=0)


def smoothed(maps: Any) -> Any:
    """Cosines [B, h, w], each mixed with its neighbours. A defect spans patches, and a surface's grain does not."""
    return 1 - smoothing_matrix(maps.shape[1]) @ (1 - maps) @ smoothing_matrix(maps.shape[2])


def worst_count(patches: int) -> int:
    return math.ceil(patches / 100)


def image_score(normality: Any) -> Any:
    """[B] as it is; of maps [B, h, w], the mean of the worst hundredth, which one noisy patch does not decide."""
    flat = normality.reshape(len(normality), -1)
    return flat.__array_namespace__().sort(flat, axis=1)[:, : worst_count(flat.shape[1])].mean(axis=1)


def patch_windows(grid: int, window: float = 0) -> tuple[np.ndarray, float]:
    """The centres of a row of patches, and the deviation of their Gaussians, as shares of the image's side.

    The patches are a share `window` wide and spread evenly from edge to edge; by default they tile the image.
    """
    window = window or 1 / grid
    return np.linspace(window / 2, 1 - window / 2, grid), max(window / 3, 1 / grid / 2)


def spreading_weights(positions: np.ndarray, grid: int, window: float = 0) -> np.ndarray:
    """[positions, grid]: how much each patch of a row counts at each position, a share of the side."""
    centres, deviation = patch_windows(grid, window)
    distances = (positions.clip(0, 1)[:, None] - centres) / deviation
    closeness = np.exp(-0.5 * distances**2).astype(np.float32)
    return closeness / closeness.sum(axis=1, keepdims=True)


def to_pixels(maps: np.ndarray, rows: np.ndarray, columns: np.ndarray, window: float = 0) -> np.ndarray:
    """[..., h, h] -> [..., H, W] at those positions, as a Gaussian-weighted mean of the patches round each."""
    grid = maps.shape[-1]
    return spreading_weights(rows, grid, window) @ maps @ spreading_weights(columns, grid, window).T


class Canvas(NamedTuple):
    """Where a model's square of patches lies on a frame."""

    region: framing.Region | None
    pads: bool  # Whether the frame was padded to a square, or stretched.
    window: float  # As for `patch_windows`.

    def anomaly_map(self, maps: np.ndarray, shape: framing.Shape) -> np.ndarray:
        """Normality [..., h, h] -> [..., H, W] of the frame: higher is less normal, and 0 outside the region."""
        rows, columns = framing.positions(shape, self.region, self.pads)
        anomaly = 1 - to_pixels(maps, rows, columns, self.window)
        return anomaly if self.region is None else np.where(self.region_mask(shape), anomaly, 0)

    def region_mask(self, shape: framing.Shape) -> np.ndarray:
        """bool [H, W], for a picture of the frame at any scale. Without a region, all of it is inspected."""
        if self.region is None:
            return np.ones(shape, bool)
        height, width = self.region.mask.shape
        rows = (2 * np.arange(shape[0]) + 1) * height // (2 * shape[0])
        columns = (2 * np.arange(shape[1]) + 1) * width // (2 * shape[1])
        return self.region.mask[np.ix_(rows, columns)]

    def peaks(self, maps: np.ndarray) -> np.ndarray:
        """[N]: the normality of the least normal pixel of each map [N, h, h]; NaN for scores [N] that are no maps."""
        if maps.ndim != 3:
            return np.full(len(maps), np.nan, np.float32)
        pixels = PIXELS_PER_PATCH * maps.shape[1]
        positions = (np.arange(pixels) + 0.5) / pixels
        return np.array([to_pixels(each, positions, positions, self.window).min() for each in maps], np.float32)
