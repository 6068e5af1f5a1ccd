"""The region to inspect, from a box or from a picture that a user has drawn."""

import contextlib
import os
import re
import statistics
from pathlib import Path
from typing import Any

import numpy as np
import scipy
from PIL import Image

from rotax.errors import UserError
from rotax.images.decoding import Unreadable, dimensions, header, split_alpha, upright_samples
from rotax.images.framing import Region, Shape
from rotax.images.sources import ImageSource
from rotax.system.files import local_path

HOW_TO_DRAW = "Paint the part to inspect white, and all the rest black."
MOST_LABELS = 32  # No brush is this dark, so such values number the parts.
FLATNESS = 0.1  # How far a drawing's paint and background may stray, as a share of the paint's brightness.
SOFT_EDGE = 8  # In pixels, at the least: JPEG's blocks, or a soft brush.


def _box_mask(box: Any, frame: Shape) -> np.ndarray:
    written = ",".join(map(str, box)) if np.iterable(box) else str(box)
    if not re.fullmatch(r" *-?\d+ *(, *-?\d+ *){3}", written):
        raise UserError(f"The region {written} is no box. Give four whole numbers: left,top,right,bottom.")
    (left, top, right, bottom), (height, width) = map(int, written.split(",")), frame
    if not (0 <= left < right <= width and 0 <= top < bottom <= height):
        fault = f"The region {written} is empty, or reaches outside the frame, which is {dimensions(frame)} pixels"
        raise UserError(f"{fault}. Give left,top,right,bottom, not a width and height.")
    mask = np.zeros(frame, bool)
    mask[top:bottom, left:right] = True
    return mask


def _is_a_drawing(colours: np.ndarray, drawn: np.ndarray) -> bool:
    """Whether a picture [H, W, C] is one flat colour where it is `drawn` and else black, but for soft edges."""
    paint = np.median(colours[drawn], axis=0)
    strays = np.abs(colours - drawn[..., None] * paint).max(axis=2) > FLATNESS * paint.max()
    width = 2 * max(SOFT_EDGE, min(drawn.shape) // 50) + 1
    is_near_an_edge = scipy.ndimage.maximum_filter(drawn, width) != scipy.ndimage.minimum_filter(drawn, width)
    return not (strays & ~is_near_an_edge).any()


def _picture_mask(picture: Path | Image.Image | np.ndarray, frame: Shape) -> np.ndarray:
    subject = f"The region's picture {picture}" if isinstance(picture, Path) else "The region's picture"
    try:
        colours, alpha = split_alpha(upright_samples(picture)[0].astype(np.float32))
    except Unreadable as reason:
        raise UserError(f"{subject} cannot be read: {reason}. Give a picture or a box.") from None
    if colours.shape[:2] != frame:
        raise UserError(f"{subject} is {dimensions(colours.shape)} pixels, and the images are {dimensions(frame)}.")
    if alpha is not None:
        colours = colours * alpha / max(alpha.max(), 1e-6)
    brightness = colours.max(axis=2)
    if brightness.max() <= 0:
        raise UserError(f"{subject} is all black, so the region is empty. {HOW_TO_DRAW}")
    if brightness.min() == 0 and brightness.max() < MOST_LABELS and not (brightness % 1).any():
        return brightness > 0
    drawn = brightness > brightness.max() / 2
    if not _is_a_drawing(colours, drawn):
        raise UserError(f"{subject} is not one colour on black, so it could mean several regions. {HOW_TO_DRAW}")
    return drawn


def read_region(region: Any, source: ImageSource) -> Region | None:
    """From a box or a picture, for frames of the size that most of the source's have."""
    if region is None:
        return None
    shapes = []
    for picture in source.pictures:
        with contextlib.suppress(Unreadable):  # By its header alone, since it may hold NaN outside the region.
            shapes.append(header(picture).shape)
    if not shapes:
        raise UserError(f"None of the images can be read. Check the files, such as {source.names[0]}.")
    frame = statistics.mode(shapes)
    if isinstance(region, str) and re.fullmatch(r"[-\d., ]+", region):
        return Region(_box_mask(region.split(","), frame))
    if isinstance(region, str | os.PathLike):
        return Region(_picture_mask(local_path(region), frame))
    if isinstance(region, Image.Image):
        return Region(_picture_mask(region, frame))
    if np.ndim(region) in (2, 3):
        return Region(_picture_mask(np.asarray(region, np.float32), frame))
    return Region(_box_mask(region, frame))
