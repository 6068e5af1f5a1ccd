"""Teaching a fitted detector good parts, false alarms and known defects, without its earlier images."""

from typing import cast

import numpy as np

from rotax.config.refusals import methods_that
from rotax.detector import banks, calibration, findings, grouping
from rotax.detector.drift import too_many_flagged
from rotax.detector.fitting import learn, read_defects, with_defects, with_gallery
from rotax.detector.training_set import LESS_MEMORY, TrainingSet, check_images_fit, read_images, without_defects
from rotax.errors import UserError
from rotax.images.reading import check_count, check_same_camera, listing
from rotax.images.sameness import are_copies
from rotax.images.sources import ImageSource
from rotax.methods.registry import METHODS
from rotax.model import Model
from rotax.scoring.extraction import Features
from rotax.scoring.training_record import Gallery
from rotax.system.arguments import check_rate
from rotax.system.chunks import take_rows
from rotax.system.progress import say
from rotax.training.devices import explain_out_of_memory


def check_method_can_learn(method: str) -> None:
    if method not in METHODS or not METHODS[method].has_bank:
        raise UserError(
            f"{method} cannot learn from more images: an update is for {methods_that('has_bank')}. "
            "Fit it again on all the images."
        )


@explain_out_of_memory(LESS_MEMORY)
def update_model(
    model: Model,
    *,
    good: ImageSource | None = None,
    false_alarms: ImageSource | None = None,
    defects: ImageSource | None = None,
    labels: np.ndarray | None = None,
    false_alarm_rate: float | None,
    drop_suspects: bool | None,
) -> Model:
    """A new model; the given one stays as it is. `labels` are the groups of the `good` images.

    A rate or a rule for suspects that is None stays as it was.
    """
    check_method_can_learn(model.plan.method.name)
    if not model.record.names:
        raise UserError(
            "This model cannot be updated: it has no record of its images, as one from an experiment has none. "
            "Fit it once more, on all of them."
        )
    false_alarm_rate = cast(float, model.calibration.rate) if false_alarm_rate is None else false_alarm_rate
    check_rate(false_alarm_rate)
    had_verdicts = model.calibration.rate_threshold is not None
    model = model.with_record(drops_suspects=model.record.drops_suspects if drop_suspects is None else drop_suspects)
    if defects:
        defective = read_defects(defects, model.image_size, model.pixel_rule)
        model = with_defects(_without_learnt_defects(model, defective), defective)
    if good:
        model = _with_good(model, good, labels, false_alarm_rate)
    if false_alarm_rate != model.calibration.rate:
        model = model.replace(calibration=model.calibration._replace(rate=float(false_alarm_rate), own_threshold=None))
    if had_verdicts:
        model.calibration.at_rate(false_alarm_rate)  # It refuses an update that would end them.
    if false_alarms:
        model = _with_false_alarms(model, false_alarms)
    if good or false_alarms:
        model = with_defects(model, None)
    findings.say_missed_defects(model)
    return model


def changes(earlier: Model, model: Model) -> str:
    """What an update did, for its user."""
    is_false_alarm = model.record.is_false_alarm[len(earlier.record.names) :]
    before, after = findings.threshold_of(earlier), findings.threshold_of(model)
    threshold = f"{after}, as before" if before == after else f"{before} -> {after}"
    sentences = [
        f"Added {(~is_false_alarm).sum()} good image(s) and {is_false_alarm.sum()} false alarm(s).",
        f"Threshold: {threshold}.",
    ]
    if model.history.defects and model.calibration.threshold is not None:
        # The earlier model is tried on the new defects too, so that the two counts compare.
        before = findings.defects_caught(with_defects(earlier.with_history(defects=model.history.defects), None))
        sentences.append(f"Known defects caught: {findings.defects_caught(model)} (before: {before}).")
    return " ".join(sentences)


def _read_new(model: Model, source: ImageSource) -> tuple[Model, TrainingSet]:
    """The model with a note of what could not be read, and the images but for known defects."""
    check_images_fit(len(source), model.image_size, model.method.extractor)
    new, rows = read_images(source, model.image_size, model.pixel_rule)
    check_count(len(new.names), 1, "An update")
    check_same_camera(rows)
    new = without_defects(new, model.history.defects)
    return model.with_record(skipped=[*model.record.skipped, *rows.failures]), new


def _check_fair(model: Model, new: TrainingSet, features: Features) -> None:
    """Images that were picked for their low scores would lower the threshold, until defects passed."""
    record, promise = model.record, model.calibration
    assert promise.rate
    if promise.rate_threshold is None:
        return
    # A false alarm that was taught passes now, but it was flagged.
    was_taught = np.isin(new.digests, record.digests[record.is_false_alarm])
    normality = np.where(was_taught, -np.inf, model.score(new.images, "Scoring", features=features).normality)
    flagged = (normality < promise.rate_threshold).sum()
    if flagged > len(normality) / 2 and too_many_flagged(promise.scores, normality, promise.rate):
        raise UserError(
            f"The model flags {flagged} of these {len(normality)} images, so they are no fair sample, and defects "
            "would pass. If they were picked because it flags them, give them as --false-alarms (calibrate=False in "
            "Python). If the line has changed, fit a new model."
        )


def _with_good(model: Model, source: ImageSource, labels: np.ndarray | None, rate: float) -> Model:
    """More of a fair sample joins both the banks and the calibration set."""
    model, new = _read_new(model, source)
    # A false alarm may come again in a fair sample, which would no longer be fair without it.
    is_repeat = np.isin(new.digests, model.record.digests[~model.record.is_false_alarm])
    if is_repeat.any():
        example = new.names[is_repeat.argmax()]
        say(f"Passed over {is_repeat.sum()} image(s) that the model already has, such as {example}.")
    new = new.take(~is_repeat)
    if not new.names:
        return model
    features = model.features(new.images, "Encoding")
    _check_fair(model, new, features)
    if model.calibration.own_threshold is not None:
        say("The threshold that was set by hand gives way to that of the false-alarm rate.")
    record = grouping.with_new_images(model, new, labels)
    return learn(model, record, new, rate, finds_groups=labels is None, features=features)


def _with_false_alarms(model: Model, source: ImageSource) -> Model:
    """They were picked for their low scores, so they join only the bank that scores, and the threshold stays."""
    if model.calibration.rate_threshold is None:
        raise UserError("This model has too few images for a threshold, and so no false alarms. Give them as good.")
    model, new = _read_new(model, source)
    if not new.names:
        return model
    first_new, memory = len(model.record.names), banks.memory_of(model)
    features = model.features(new.images, "Encoding")
    vectors = banks.vectors_of(features)
    for row in range(len(new.names)):
        memory = banks.with_false_alarm(model, memory, take_rows(vectors, row), owner=first_new + row)
    groups = model.record.groups.max() + 1 + np.arange(len(new.names))
    record = model.record.extended(new.names, groups, new.digests)
    record.is_false_alarm[first_new:] = True
    model = banks.with_memory(model, memory).with_history(record=record)
    return with_gallery(model, new, np.asarray(features["descriptor"]))


def _without_learnt_defects(model: Model, defective: TrainingSet) -> Model:
    """Forgets any of these that it was given as normal, and any copy."""
    record, gallery = model.record, model.history.gallery
    assert gallery and model.calibration.rate
    is_defect = np.isin(record.digests, defective.digests)
    is_defect[gallery.rows] |= are_copies(gallery.thumbnails, defective.images, defective.own_side)
    if not is_defect.any():
        return model
    if (is_defect | record.left_out).all():
        raise UserError("These defects are the only images that the model has learnt. Fit again, on good ones.")
    if names := [record.names[row] for row in np.flatnonzero(is_defect & ~record.left_out)]:
        say(listing(f"{len(names)} of these defects had been learnt as normal, and are now left out:", names))
    # With no score, they never count as good images that happen to score low.
    normality, peaks = np.where(is_defect, np.nan, record.normality), np.where(is_defect, np.nan, record.peaks)
    record = record._replace(left_out=record.left_out | is_defect, normality=normality, peaks=peaks)
    kept = np.flatnonzero(~is_defect[gallery.rows])
    shown = [gallery.names[row] for row in kept]
    gallery = Gallery(shown, gallery.thumbnails[kept], gallery.descriptors[kept], gallery.rows[kept])
    smaller = banks.with_memory(model, banks.without(banks.memory_of(model), is_defect)).with_history(gallery=gallery)
    smaller = calibration.calibrated(smaller, record, model.calibration.rate)
    return smaller.replace(calibration=smaller.calibration._replace(own_threshold=model.calibration.own_threshold))
