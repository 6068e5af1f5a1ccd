"""How a scored image is shown: itself, its map and outlines, a close-up, and the training images most like it."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from rotax.detector.results import Result, with_map
from rotax.images.decoding import Unreadable, read
from rotax.images.defect_masks import read_mask
from rotax.model import Model
from rotax.report.blocks import Card, Gallery, Picture, Tone
from rotax.report.pictures import HeatScale, outlined, picture, shrunk

SIDE, NEIGHBOURS = 168, 3
RED, CYAN = (255, 0, 0), (0, 230, 255)
# The colours run from so far below the pixel threshold to so far above, in interquartile ranges of good peaks.
BELOW, ABOVE = 1, 24


def heat_scale(model: Model, results: Sequence[Result]) -> HeatScale | None:
    """A calibrated model's own, so that a colour means the same in every image and on every page. None without maps."""
    maps = [1 - result.patches for result in results if result.patches is not None]
    threshold, peaks = model.calibration.pixel_threshold, 1 - model.calibration.peaks
    if threshold is None and len(peaks):
        threshold = float(peaks.max())  # Too few images for verdicts still say what good parts reach.
    if not maps:
        return None
    if threshold is None:
        return HeatScale(float(np.nanmin(maps)), float(np.nanmax(maps)))
    spread = float(np.ptp(np.quantile(peaks, [0.25, 0.75]))) if len(peaks) > 1 else 0.1 * abs(threshold)
    return HeatScale(threshold - BELOW * spread, threshold + ABOVE * spread)


def overlay(model: Model, pixels: np.ndarray, found: Result, scale: HeatScale | None) -> np.ndarray:
    """The frame under its map, with a red line round the predicted mask, and dimmed outside the region."""
    assert found.map is not None and scale
    marked = scale.tinted(pixels, found.map)
    if found.mask is not None:
        marked = outlined(marked, found.mask, RED)
    return np.where(model.canvas.region_mask(found.map.shape)[..., None], marked, pixels // 3)


def _close_up(frame: np.ndarray, anomaly: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """A square of the frame round the worst pixel of the mask. The map and mask may be smaller than it."""
    zoom, side = len(frame) / len(mask), math.ceil(min(frame.shape[:2]) / 4)
    worst = np.array(np.unravel_index(np.where(mask, anomaly, -np.inf).argmax(), mask.shape))
    top, left = np.clip(zoom * worst - side / 2, 0, np.subtract(frame.shape[:2], side)).astype(int)
    return frame[top : top + side, left : left + side]


def _neighbours(model: Model, result: Result) -> list[Picture]:
    rule, learnt = model.pixel_rule, model.history.gallery
    if learnt is None or result.descriptor is None:
        return []
    # Thumbnails are square, as the model saw them. A stretched one gets its proportions back.
    shape = (1, 1) if rule.pads else rule.region.inside.shape if rule.region else rule.shape or result.shape
    height, width = (max(learnt.thumbnails.shape[1] * side // max(shape), 1) for side in shape)
    rows = np.argsort(-(learnt.descriptors @ result.descriptor))[:NEIGHBOURS]
    thumbnails = {row: Image.fromarray(learnt.thumbnails[row]).resize((width, height)) for row in rows}
    return [picture(np.asarray(thumbnail), learnt.names[row]) for row, thumbnail in thumbnails.items()]


def _card(model: Model, result: Result, scale: HeatScale | None, true_mask: Path | None) -> Card:
    try:
        frame = read(result.picture, 0, model.pixel_rule).pixels
    except Unreadable as reason:
        return Card(result.name, [], f"{result.verdict}; it has changed since: {reason}", "warning")
    small = shrunk(frame)
    found, pictures = with_map(model, result, small.shape[:2]), [picture(small, "this image")]
    if found.map is not None:
        marked, defect = overlay(model, small, found, scale), found.mask
        if true_mask:
            # Any defective pixel counts, so that shrinking loses no hairline.
            shares = Image.fromarray(read_mask(true_mask).astype(np.float32))
            defect = np.asarray(shares.resize(small.shape[1::-1], Image.Resampling.BOX)) > 0
            marked = outlined(marked, defect, CYAN)
        pictures.append(picture(marked, "anomaly map"))
        if defect is not None and defect.any() and not defect.all():
            pictures.append(picture(_close_up(frame, found.map, defect), "close-up"))
    p_value = "" if math.isnan(result.p_value) else f"p = {result.p_value:.3g}"
    term = result.term and f"most unusual: {result.term}"
    details = [result.verdict or "no verdict", f"normality {result.normality:.6g}", p_value, term]
    tone: Tone = "bad" if result.verdict == "anomalous" else "plain"
    return Card(result.name, pictures, " · ".join(filter(None, details)), tone, _neighbours(model, result))


def gallery(model: Model, results: Sequence[Result], caption: str, true_masks: Mapping[str, Path]) -> Gallery:
    """The images are read a second time. `true_masks` are by name."""
    scale = heat_scale(model, results)
    cards = [_card(model, result, scale, true_masks.get(result.name)) for result in results]
    caption += " Click an image to enlarge it."
    if scale:
        caption += f" A red line surrounds a predicted defect{', and a blue line a true one' if true_masks else ''}."
    if model.history.gallery is not None:
        caption += " The small pictures are the training images most like it."
    return Gallery("", caption, cards, side=SIDE, colour_bar=scale.colour_bar if scale else None)
