"""Which part of a frame a model sees, and where that part lies in the model's square input.

A frame is cropped to its region's bounding box, made grey outside the region, padded if the model keeps
proportions, and only then resized. So no pixel outside the region can reach the model.
"""

import dataclasses
import functools

import numpy as np

GREY = 128
MOST_PADDING = 2  # On either side, in lengths of the shorter side. A thin strip would otherwise fill the memory.

Shape = tuple[int, int]  # Height and width.


@dataclasses.dataclass(frozen=True, eq=False)
class Region:
    mask: np.ndarray  # bool [H, W], of the upright frame: True where the part is inspected.

    @functools.cached_property
    def box(self) -> tuple[int, int, int, int]:
        """Left, top, right and bottom of the bounding box. The last two lie just outside it."""
        rows, columns = np.flatnonzero(self.mask.any(axis=1)), np.flatnonzero(self.mask.any(axis=0))
        return int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1

    @property
    def inside(self) -> np.ndarray:
        """The mask within its bounding box."""
        left, top, right, bottom = self.box
        return self.mask[top:bottom, left:right]

    def cropped(self, samples: np.ndarray) -> np.ndarray:
        """A frame [H, W, C] of any depth, cut to the bounding box.

        What lies outside the region takes a value from inside, so that it cannot widen the range of the values.
        """
        left, top, right, bottom = self.box
        crop = samples[top:bottom, left:right]
        return np.where(self.inside[..., None], crop, crop[0, self.inside[0].argmax()])

    def blanked(self, pixels: np.ndarray) -> np.ndarray:
        """The uint8 pixels of the bounding box, grey outside the region."""
        return np.where(self.inside[..., None], pixels, np.uint8(GREY))


def margins(shape: Shape) -> tuple[int, int]:
    """The rows above and below, and the columns left and right, that make a shape square to within a pixel."""
    height, width = shape
    margin = min(abs(height - width) // 2, MOST_PADDING * min(shape))
    return (margin, 0) if height < width else (0, margin)


def padded(pixels: np.ndarray) -> np.ndarray:
    """[H, W, C] with its border repeated, so that resizing it to a square keeps its proportions."""
    rows, columns = margins((pixels.shape[0], pixels.shape[1]))
    return np.pad(pixels, ((rows, rows), (columns, columns), (0, 0)), "edge")


def positions(shape: Shape, region: Region | None, pads: bool) -> tuple[np.ndarray, np.ndarray]:
    """Where each row [H] and column [W] of a picture of the frame lies in the model's input, from 0 to 1.

    The picture may be at any scale. What was cropped away lies outside that range.
    """
    height, width = region.mask.shape if region else shape
    left, top, right, bottom = region.box if region else (0, 0, width, height)
    above, beside = margins((bottom - top, right - left)) if pads else (0, 0)
    rows = (np.arange(shape[0]) + 0.5) * (height / shape[0])
    columns = (np.arange(shape[1]) + 0.5) * (width / shape[1])
    return (
        (rows - top + above) / (bottom - top + 2 * above),
        (columns - left + beside) / (right - left + 2 * beside),
    )
