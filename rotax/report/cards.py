"""How a scored image is shown: itself, its map and outlines, a close-up, and the training images most like it."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from rotax.detector.inspection import Inspection, boxes_round, inspection_of
from rotax.detector.results import Result
from rotax.images.decoding import Picture as ImageFile
from rotax.images.decoding import Unreadable, read
from rotax.images.defect_masks import read_mask
from rotax.images.sources import ImageSource
from rotax.model import Model
from rotax.report.blocks import Card, Gallery, Picture
from rotax.report.pictures import HeatScale, outlined, picture, shrunk
from rotax.scoring.search import tilt

SIDE, NEIGHBOURS = 160, 3
RED, CYAN = (255, 0, 0), (0, 230, 255)
# The colours run from so far below the pixel threshold to so far above, in interquartile ranges of good peaks.
BELOW, ABOVE = 1, 24


def heat_scale(model: Model) -> HeatScale | None:
    """It depends on the model alone, so that a colour means the same in every image and on every page."""
    threshold, peaks = model.calibration.pixel_threshold, 1 - model.calibration.peaks
    if threshold is None:
        if not len(peaks):
            return None
        threshold = float(peaks.max())  # Too few images for verdicts still say what good parts reach.
    spread = float(np.ptp(np.quantile(peaks, [0.25, 0.75]))) if len(peaks) > 1 else 0.1 * abs(threshold)
    return HeatScale(threshold - BELOW * spread, threshold + ABOVE * spread)


def overlay(model: Model, pixels: np.ndarray, found: Inspection, scale: HeatScale | None = None) -> np.ndarray:
    """The frame under its map, with a red line round the predicted mask, and dimmed outside the region."""
    assert found.map is not None
    scale = scale or heat_scale(model) or HeatScale.spanning([found.map])
    assert scale
    marked = scale.tinted(pixels, found.map)
    if found.mask is not None:
        marked = outlined(marked, found.mask, RED)
    return np.where(model.canvas.region_mask(found.map.shape)[..., None], marked, pixels // 3)


def _close_up(frame: np.ndarray, anomaly: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """A square of the frame round the worst pixel of the mask. The map and mask may be smaller than it."""
    zoom, shorter, box = len(frame) / len(mask), min(frame.shape[:2]), boxes_round(mask, anomaly)[0]
    extent = zoom * max(box.right - box.left, box.bottom - box.top)
    side = math.ceil(np.clip(1.5 * extent, shorter / 5, shorter / 2))
    row, column = np.unravel_index(np.where(mask, anomaly, -np.inf).argmax(), mask.shape)
    top = round(np.clip(zoom * row - side / 2, 0, frame.shape[0] - side))
    left = round(np.clip(zoom * column - side / 2, 0, frame.shape[1] - side))
    return frame[top : top + side, left : left + side]


def _neighbours(model: Model, file: ImageFile, result: Result) -> list[Picture]:
    if model.history.gallery is None:
        return []
    descriptor, rule = result.descriptor, model.pixel_rule
    if descriptor is None or result.angle:
        image = read(file, model.image_size, rule).pixels
        descriptor = model.descriptors(np.asarray(tilt(image[None], float(result.angle))))[0]
    # Thumbnails are square, as the model saw them. A stretched one gets its proportions back.
    shape = rule.region.inside.shape if rule.region else rule.shape or result.shape
    pictures = []
    for row in np.argsort(-(model.history.gallery.descriptors @ descriptor))[:NEIGHBOURS]:
        thumbnail = Image.fromarray(model.history.gallery.thumbnails[row])
        if not rule.pads:
            height, width = (max(thumbnail.width * side // max(shape), 1) for side in shape)
            thumbnail = thumbnail.resize((width, height))
        pictures.append(picture(np.asarray(thumbnail), model.history.gallery.names[row]))
    return pictures


def _card(model: Model, file: ImageFile, result: Result, scale: HeatScale | None, true_mask: Path | None) -> Card:
    frame = read(file, 0, model.pixel_rule).pixels
    small = shrunk(frame)
    found = inspection_of(model, result, (small.shape[0], small.shape[1]))
    pictures = [picture(small, "this image")]
    if found.map is not None:
        marked, defect = overlay(model, small, found, scale), found.mask
        if true_mask:
            # Any defective pixel counts, so that shrinking loses no hairline.
            shares = Image.fromarray(read_mask(true_mask).astype(np.float32))
            defect = np.asarray(shares.resize(small.shape[1::-1], Image.Resampling.BOX)) > 0
            marked = outlined(marked, defect, CYAN)
        pictures.append(picture(marked, "anomaly map"))
        if defect is not None and defect.any():
            pictures.append(picture(_close_up(frame, found.map, defect), "close-up"))

    p_value = "" if result.p_value is None else f"p = {result.p_value:.3g}"
    term = result.term and f"most unusual: {result.term}"
    return Card(
        title=result.name,
        pictures=pictures,
        detail=" · ".join(filter(None, [result.verdict, f"normality {result.normality:.6g}", p_value, term])),
        tone="bad" if result.verdict == "anomalous" else "plain",
        small_pictures=_neighbours(model, file, result),
    )


def gallery(
    model: Model, source: ImageSource, results: Sequence[Result], caption: str, true_masks: Mapping[int, Path]
) -> Gallery:
    """The images are read a second time. `true_masks` are by row."""
    maps = [model.canvas.anomaly_map(result.map, (64, 64)) for result in results if result.map is not None]
    scale = (heat_scale(model) or HeatScale.spanning(maps)) if maps else None
    cards = []
    for result in results:
        try:
            cards.append(_card(model, source.pictures[result.row], result, scale, true_masks.get(result.row)))
        except Unreadable as reason:
            cards.append(Card(result.name, [], f"{result.verdict}; it has changed since: {reason}", "warning"))

    caption += " Click an image to enlarge it."
    if maps and any(result.verdict == "anomalous" for result in results):
        caption += " A red line surrounds the predicted defect."
    if any(result.row in true_masks for result in results):
        caption += " A blue line surrounds the true defect."
    if model.history.gallery is not None:
        caption += " The small pictures are the training images most like it."
    return Gallery("", caption, cards, side=SIDE, colour_bar=scale.colour_bar if scale else None)
