"""A threshold for an int8 ONNX file, whose scores are not the model's, from unseen normal images."""

from collections.abc import Iterator

import numpy as np

from rotax.detector import grouping
from rotax.detector.training_set import check_images_fit, read_images, without_defects
from rotax.errors import RunError, UserError
from rotax.export import onnx_export
from rotax.export.checks import live_scores
from rotax.export.onnx_graph import open_session
from rotax.images.decoding import Unreadable, dimensions
from rotax.images.framing import Shape
from rotax.images.reading import listing
from rotax.images.sameness import small_copies
from rotax.images.sources import ImageSource
from rotax.model import Model
from rotax.scoring.conformal import images_needed
from rotax.scoring.training_record import TrainingRecord
from rotax.system.arguments import check_rate
from rotax.system.progress import Progress, say, warn

CHECKED_FRAMES = 4
MOST_DISTANCE_GROWTH = 1.5  # The most that pruning tokens may multiply good parts' distances from the bank by.


def _check_enough(count: int, rate: float, what: str) -> None:
    if count < (needed := images_needed(rate)):
        raise UserError(
            f"A false-alarm rate of {100 * rate:g}% needs at least {needed} calibration images, and --calibrate-on "
            f"has {count} {what}. Add images, or allow a higher --false-alarm-rate."
        )


def _calibration_set(
    model: Model, source: ImageSource, rate: float, fixed_size: Shape | None
) -> tuple[ImageSource, np.ndarray]:
    """The readable images and their groups. A set that could not keep the rate is refused."""
    _check_enough(len(source), rate, "in all")
    check_images_fit(len(source), model.image_size, feature_bytes=0)
    readable, rows = read_images(source, model.image_size, model.pixel_rule)
    _check_enough(len(readable.names), rate, "that can be read")
    for name, shape in zip(readable.names, rows.shapes, strict=True):
        if fixed_size and shape != fixed_size:
            raise UserError(
                f"{name} is {dimensions(shape)} pixels, and the file would take only {dimensions(fixed_size)}. "
                "Calibrate on frames of that size, or give --fixed-size theirs."
            )
    if model.history.defects:
        readable = without_defects(readable, model.history.defects.images)
        _check_enough(len(readable.names), rate, "that are not known defects")
    if seen := readable.take(grouping.is_seen(model, readable.images)).names:
        heading = (
            f"The model was trained on {len(seen)} of the calibration images, or on copies of them. They would "
            "score too well, and the file would flag too many good parts. Calibrate on new images, without these:"
        )
        raise UserError(listing(heading, seen))
    own_side = int(np.median(np.min(rows.shapes, axis=1)))
    groups = grouping.by_pixels(small_copies(readable.images, own_side))
    _check_enough(groups.max() + 1, rate, "once duplicates and the frames of a burst count as one")
    return source.take(readable.rows), groups


def _whole_frames(model: Model, source: ImageSource) -> Iterator[np.ndarray]:
    """uint8 [H, W, 3] at their own size, as an ONNX file gets them from a camera."""
    for name, decoded in zip(source.names, source.stream(0, model.pixel_rule), strict=True):
        if isinstance(decoded, Unreadable):
            raise RunError(f"{name} cannot be read at its full size: {decoded}.")
        yield decoded.pixels


def _bears_pruning(model: Model, frames: list[np.ndarray]) -> bool:
    """Pruning adds noise to the features. Where good parts hardly vary, that noise would hide faint defects."""
    if not onnx_export.can_prune(model):
        return False
    session = open_session(onnx_export.serialise(model, int8=True, prunes=True))
    pruned = np.concatenate([session.run(["normality"], {"images": frame[None]})[0] for frame in frames])
    distance = np.median(1 - live_scores(model, frames).normality)
    if np.median(1 - pruned) <= MOST_DISTANCE_GROWTH * distance:
        return True
    say("These parts are so alike that skipping patches could hide defects. The file skips none, and is slower.")
    return False


def _scored(content: bytes, model: Model, source: ImageSource, groups: np.ndarray) -> TrainingRecord:
    session = open_session(content)
    record = TrainingRecord.unscored(source.names, groups)
    with Progress("Calibrating", len(source)) as progress:
        for row, frame in enumerate(_whole_frames(model, source)):
            normality, _, *maps = session.run(None, {"images": frame[None]})
            record.normality[row] = normality[0]
            if maps:
                record.peaks[row] = 1 - maps[0].max()
            progress.advance()
    return record


def calibrated_int8_file(
    model: Model, source: ImageSource, rate: float, fixed_size: Shape | None = None
) -> tuple[bytes, float]:
    """The file, and its largest difference from the model's normality on a few of the images."""
    check_rate(rate)
    fixed_size = fixed_size and onnx_export.frame_shape(model, fixed_size)
    source, groups = _calibration_set(model, source.without_repeats(), rate, fixed_size)
    frames = list(_whole_frames(model, source.take(range(len(source))[:CHECKED_FRAMES])))
    prunes = _bears_pruning(model, frames)
    uncalibrated = onnx_export.serialise(model, int8=True, prunes=prunes, fixed_size=fixed_size)
    record = _scored(uncalibrated, model, source, groups)
    calibration = record.calibration(rate)
    calibrated = model.replace(calibration=calibration)
    content = onnx_export.serialise(calibrated, int8=True, prunes=prunes, fixed_size=fixed_size)
    difference = onnx_export.check_int8(content, calibrated, frames)

    say(f"Calibrated on {groups.max() + 1} distinct images. The file's threshold is {calibration.threshold:.6g}.")
    if suspects := [record.names[row] for row in record.suspects()]:
        heading = "These calibration images score far below the rest. Remove any defects, and export again:"
        warn(listing(heading, suspects))
    return content, difference
