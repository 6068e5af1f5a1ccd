"""A threshold for an int8 ONNX file, whose scores are not the model's, from unseen normal images.

A threshold from twenty images alone flags over a fifth of good parts in one draw of a hundred. So those images also
show how the file's scores follow the model's, and the model's own calibration scores are carried over to join them.
"""

import numpy as np

from rotax.detector import grouping
from rotax.detector.drift import too_many_flagged
from rotax.detector.training_set import TrainingSet, check_images_fit, read_images, without_defects
from rotax.errors import RunError, UserError
from rotax.export import onnx_export
from rotax.export.checks import as_taken, frame_shape
from rotax.export.onnx_graph import open_session, outputs_of
from rotax.images.decoding import Unreadable
from rotax.images.folders import listing
from rotax.images.framing import Shape
from rotax.images.reading import check_same_camera
from rotax.images.sameness import small_copies
from rotax.images.sources import ImageSource
from rotax.model import Model
from rotax.scoring.conformal import Calibration, images_needed
from rotax.scoring.training_record import TrainingRecord
from rotax.system.arguments import check_rate
from rotax.system.progress import Progress, say

LEAST_CORRELATION = 0.9  # Of the file's scores with the model's. Below it, rounding would hide faint defects.


def _unseen_images(model: Model, source: ImageSource, shape: Shape | None) -> tuple[TrainingSet, np.ndarray]:
    """Those that can be read, and their groups."""
    check_images_fit(len(source), model.image_size)
    unseen, rows = read_images(source, model.image_size, model.pixel_rule._replace(shape=shape))
    check_same_camera(rows)
    unseen = without_defects(unseen, model.history.defects)
    if not unseen.names:
        raise UserError("No image of --calibrate-on can be used. Give it good images.")
    if seen := unseen.take(grouping.is_seen(model, unseen.images)).names:
        heading = (
            f"The model was trained on {len(seen)} of the calibration images, or on copies of them. They would "
            "score too well, and the file would flag too many good parts. Calibrate on new images, without these:"
        )
        raise UserError(listing(heading, seen))
    return unseen, grouping.by_pixels(small_copies(unseen.images, unseen.own_side), unseen.own_side)


def _check_fair(calibration: Calibration, by_model: TrainingRecord) -> None:
    """Images that the model flags would lower the threshold, until the file passed such defects."""
    if calibration.rate is None or calibration.rate_threshold is None or calibration.caveat:
        return
    if too_many_flagged(calibration.scores, by_model.one_for_each_group(by_model.normality), calibration.rate):
        flagged = [by_model.names[row] for row in np.flatnonzero(by_model.normality < calibration.rate_threshold)]
        heading = (
            f"The model flags {len(flagged)} of the {len(by_model.names)} calibration images, so the file would "
            "pass defects. Take out those that are defective. If all are good, fit again on images like these:"
        )
        raise UserError(listing(heading, flagged))


def _scored_by(content: bytes, model: Model, source: ImageSource, groups: np.ndarray) -> TrainingRecord:
    """The file gets whole frames, as it will from the camera."""
    session, record = open_session(content), TrainingRecord.unscored(source.names, groups)
    for row, frame in enumerate(Progress("Calibrating", len(source), of=source.stream(0, model.pixel_rule))):
        if isinstance(frame, Unreadable):
            raise RunError(f"{source.names[row]} cannot be read at its full size: {frame}.")
        outputs = outputs_of(session, as_taken(model.pixel_rule, frame.pixels))
        record.normality[row] = outputs["normality"][0]
        if "map" in outputs:
            record.peaks[row] = 1 - outputs["map"].max()
    return record


def _carried_over(scores: np.ndarray, by_model: np.ndarray, by_file: np.ndarray) -> np.ndarray:
    """A model's scores on the file's scale, given both scores of the same images."""
    return (scores - by_model.mean()) * (by_file.std() / by_model.std()) + by_file.mean()


def calibrated_int8_file(
    model: Model, source: ImageSource, rate: float, fixed_size: Shape | None = None
) -> tuple[bytes, float]:
    """The file, and its largest difference from the model's normality on the images."""
    check_rate(rate)
    source = source.without_repeats()
    unseen, groups = _unseen_images(model, source, frame_shape(model.pixel_rule, fixed_size))
    if (count := groups.max() + 1) < (needed := images_needed(rate)):
        raise UserError(
            f"A false-alarm rate of {100 * rate:g}% needs at least {needed} calibration images, and --calibrate-on "
            f"has {count} once duplicates count as one. Add images, or allow a higher --false-alarm-rate."
        )
    by_model = TrainingRecord.unscored(unseen.names, groups)
    scores = model.score(unseen.images, "Scoring")
    by_model.normality[:], by_model.peaks[:] = scores.normality, model.canvas.peaks(scores.maps)
    _check_fair(model.calibration, by_model)

    uncalibrated = onnx_export.serialise(model, int8=True, fixed_size=fixed_size)
    by_file = _scored_by(uncalibrated, model, source.take(unseen.rows), groups)
    difference = float(np.abs(by_file.normality - by_model.normality).max())
    if not np.corrcoef(by_file.normality, by_model.normality)[0, 1] >= LEAST_CORRELATION:
        raise RunError("The int8 file disagrees with the model on these images. Export without --int8.")
    if len(suspects := by_model.suspects()):
        by_file.left_out[suspects] = True
        names = [unseen.names[row] for row in suspects]
        say(listing(f"Left out {len(names)} calibration image(s) that score far below the rest:", names))
    calibration, earlier = by_file.calibration(rate), model.calibration
    if not earlier.caveat:
        calibration = calibration._replace(
            scores=np.sort(
                [*calibration.scores, *_carried_over(earlier.scores, by_model.normality, by_file.normality)]
            ),
            peaks=np.sort([*calibration.peaks, *_carried_over(earlier.peaks, by_model.peaks, by_file.peaks)]),
        )
    say(f"Calibrated on {len(calibration.scores)} distinct images. The file's threshold: {calibration.threshold:.6g}.")
    return onnx_export.serialise(model.replace(calibration=calibration), int8=True, fixed_size=fixed_size), difference
