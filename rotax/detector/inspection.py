"""Everything about an image from one pass: its score and verdict, and where its defects are."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
import scipy

from rotax.methods import auto

WORST_SHARE = 0.01  # Of an image's patches, whose mean is its score.


class Box(NamedTuple):
    """In pixels of the upright frame, as Pillow's `crop` takes it: `right` and `bottom` lie just outside."""

    left: int
    top: int
    right: int
    bottom: int


@dataclasses.dataclass(frozen=True, eq=False)
class Inspection:
    """What a detector finds in one image.

    Attributes:
        name: the file's path, or the index of an image in memory.
        status: "ok", a caveat about the image, or why it could not be read.
        normality: the score. Higher is more normal; NaN for an unreadable file.
        p_value: about the share of normal images that score no higher; NaN where there is none.
        verdict: "normal" or "anomalous"; "" for an unreadable file, another camera's, or without a threshold.
        term: what flagged it: "whole image", "patches" or "texture". "" if none did, and for other methods.
        map: float [H, W] at the image's own size, higher where it is anomalous; None for a method without maps.
        mask: bool [H, W], the predicted defects. It marks something exactly when the verdict is "anomalous",
            and is None without a verdict.
        boxes: round each connected part of the mask, the most anomalous first.
    """

    name: str
    status: str
    normality: float = math.nan
    p_value: float = math.nan
    verdict: str = ""
    term: str = ""
    map: np.ndarray | None = dataclasses.field(default=None, repr=False)
    mask: np.ndarray | None = dataclasses.field(default=None, repr=False)
    boxes: list[Box] = dataclasses.field(default_factory=list)


def predicted_mask(anomaly: np.ndarray, found: Inspection, pixel_threshold: float, region: np.ndarray) -> np.ndarray:
    """bool [H, W]. The verdict decides whether anything is marked, and the map decides what."""
    if found.verdict != "anomalous":
        return np.zeros(anomaly.shape, bool)
    mask = (anomaly > pixel_threshold) & region
    if found.term == auto.WHOLE or (found.term == auto.TEXTURE and not mask.any()):
        return region  # No one place is to blame.
    if mask.any() or not region.any():
        return mask
    # A wide, faint defect can flag an image though no one pixel stands out.
    return (anomaly >= np.quantile(anomaly[region], 1 - WORST_SHARE)) & region


def boxes_round(mask: np.ndarray, anomaly: np.ndarray) -> list[Box]:
    """One for each connected part of the mask, in falling order of the map's peak in it."""
    labels, _ = scipy.ndimage.label(mask, np.ones((3, 3)))
    peaks = {}
    for label, (rows, columns) in enumerate(scipy.ndimage.find_objects(labels), 1):
        box = Box(left=columns.start, top=rows.start, right=columns.stop, bottom=rows.stop)
        peaks[box] = anomaly[rows, columns][labels[rows, columns] == label].max()
    return sorted(peaks, key=lambda box: -peaks[box])
