"""What a model with a threshold keeps of its training images."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

FENCE = 3  # A suspect lies so many interquartile ranges below the lower quartile.
LOW_FRAMES = 0.1


class Exemplars(NamedTuple):
    """One image of each of some groups, to show beside an anomalous one, and to know a later copy of it by."""

    names: list[str]
    thumbnails: np.ndarray
    descriptors: np.ndarray
    rows: np.ndarray | None = None  # In the `TrainingRecord`.


class TrainingRecord(NamedTuple):
    """The arrays have a row for each image that could be read."""

    names: list[str]
    groups: np.ndarray  # Images that are not independent share a number.
    normality: np.ndarray  # Under a model that saw nothing of the image's group, or NaN if there was none.
    peaks: np.ndarray  # Likewise, the least normal pixel; NaN for a method without maps.
    left_out: np.ndarray  # bool: suspects that the model and its threshold do without.
    skipped: list[tuple[str, str]]
    has_up: bool
    tolerated: list[str]  # The turns and flips that the images were found to contain.
    witnesses: np.ndarray | None = None  # [N, W, D]: each image's least normal features, by which to score it again.
    labels: Sequence[str] = ()  # The user's own name for each group, by which later images join it; else empty.

    def calibration(self, scores: np.ndarray) -> np.ndarray:
        """Ascending, with one of the images' `scores` for each group that has any.

        It is a low one, so that the rate holds whichever copy new images resemble. It is the lowest of up to ten, but
        not of a thousand frames, whose noise would drag it down.
        """
        rows = np.flatnonzero(~self.left_out & ~np.isnan(scores))
        rows = rows[np.lexsort((scores[rows], self.groups[rows]))]
        _, starts, sizes = np.unique(self.groups[rows], return_index=True, return_counts=True)
        return np.sort(scores[rows[starts + (LOW_FRAMES * (sizes - 1)).astype(int)]])

    def suspects(self) -> np.ndarray:
        """The rows of the images that score far below the rest, the worst first."""
        lower, upper = np.quantile(self.calibration(self.normality), [0.25, 0.75])
        is_suspect = self.left_out | (self.normality < lower - FENCE * (upper - lower))
        order = np.argsort(self.normality, kind="stable")
        return order[is_suspect[order]]
