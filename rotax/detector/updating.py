"""Teaching a fitted `knn` or `patch` good parts, false alarms and known defects, without its earlier images."""

from typing import Any

import numpy as np

from rotax.config.refusals import methods_that
from rotax.detector import banks, calibration, findings, grouping
from rotax.detector.banks import Banks
from rotax.detector.fitting import read_defects, with_defects, with_gallery
from rotax.detector.training_set import LESS_MEMORY, TrainingSet, check_images_fit, read_images, without_defects
from rotax.errors import UserError
from rotax.images.reading import check_count, check_same_camera, listing
from rotax.images.sources import ImageSource
from rotax.methods.registry import METHODS
from rotax.model import Model
from rotax.scoring.extraction import Features, feature_bytes
from rotax.scoring.training_record import Gallery
from rotax.system.arguments import check_rate
from rotax.system.progress import say, warn
from rotax.training.devices import explain_out_of_memory


def _with_history(model: Model, **changes: Any) -> Model:
    return model.replace(history=model.history._replace(**changes))


def check_method_can_learn(method: str) -> None:
    if method not in METHODS or not METHODS[method].has_bank:
        raise UserError(
            f"{method} cannot learn from more images: an update is for {methods_that('has_bank')}. "
            "Fit it again on all the images."
        )


def check_can_learn(model: Model) -> None:
    check_method_can_learn(model.plan.method.name)
    if model.history.record is None:
        raise UserError(
            "This model cannot be updated: it is from an experiment or of format 1, and has no record of its "
            "images to add to. Fit it once more, on all of them."
        )


@explain_out_of_memory(LESS_MEMORY)
def update_model(
    model: Model,
    *,
    good: ImageSource | None = None,
    false_alarms: ImageSource | None = None,
    defects: ImageSource | None = None,
    labels: np.ndarray | None = None,
    false_alarm_rate: float,
    drop_suspects: bool,
) -> Model:
    """A new model; the given one stays as it is. `labels` are the groups of the `good` images."""
    check_can_learn(model)
    check_rate(false_alarm_rate)
    assert model.history.record
    if not model.history.record.digests.all():
        _warn_of_format_2(model)
    model = _with_history(model, record=model.history.record._replace(drops_suspects=drop_suspects))
    if defects:
        defective = read_defects(defects, model.image_size, model.pixel_rule)
        model = with_defects(_without_learnt_defects(model, defective), defective)
    if good:
        model = _with_good(model, good, labels, false_alarm_rate)
    at_the_rate = model.calibration.at_rate(false_alarm_rate)
    if false_alarm_rate != model.calibration.rate:
        model = model.replace(calibration=at_the_rate)
    if false_alarms:
        model = _with_false_alarms(model, false_alarms)
    if good or false_alarms:
        model = with_defects(model, None)
    findings.say_missed_defects(model)
    return model


def changes(earlier: Model, model: Model) -> str:
    """What an update did, for its user."""
    assert earlier.history.record and model.history.record and earlier.calibration.threshold is not None
    is_false_alarm = model.history.record.is_false_alarm[len(earlier.history.record.names) :]
    threshold = f"{earlier.calibration.threshold:.6g} -> {model.calibration.threshold:.6g}"
    if model.calibration.threshold == earlier.calibration.threshold:
        threshold = f"{model.calibration.threshold:.6g}, as before"
    sentences = [
        f"Added {(~is_false_alarm).sum()} good image(s) and {is_false_alarm.sum()} false alarm(s).",
        f"Threshold: {threshold}.",
    ]
    if model.history.defects:
        # The earlier model is tried on the new defects too, so that the two counts compare.
        before = findings.defects_caught(with_defects(_with_history(earlier, defects=model.history.defects), None))
        sentences.append(f"Known defects caught: {findings.defects_caught(model)} (before: {before}).")
    return " ".join(sentences)


def _warn_of_format_2(model: Model) -> None:
    threshold = " It also flags fewer images than its rate says." if banks.has_patches(model) else ""
    warn(
        "This model was first fitted in format 2, and cannot tell which images it had then. It does not forget one "
        f"that is given as a defect, and may count a repeat twice.{threshold} Fit it again when you can."
    )


def _read_new(model: Model, source: ImageSource) -> tuple[Model, TrainingSet, int]:
    """The model with a note of what was read, the images but for known defects, and their usual shorter side."""
    record, side = model.history.record, model.image_size
    assert record
    check_images_fit(len(source), side, feature_bytes(model.method.extractor, side))
    new, rows = read_images(source, side, model.pixel_rule)
    check_count(len(new.names), 1, "An update")
    if model.history.defects:
        new = without_defects(new, model.history.defects.images)
    record = record._replace(skipped=[*record.skipped, *rows.failures(source)])
    check_same_camera(source, rows)
    rule = model.pixel_rule
    own_side = min(rule.region.inside.shape) if rule.region else int(np.median(np.min(rows.shapes, axis=1)))
    return _with_history(model, record=record), new, own_side


def _warn_if_mostly_flagged(model: Model, new: TrainingSet, features: Features) -> None:
    _, verdicts = model.calibration.judge(model.score(new.images, "Scoring", features=features).normality)
    assert model.history.record
    # A false alarm that was taught passes now, but it was flagged.
    was_taught = np.isin(new.digests, model.history.record.digests[model.history.record.is_false_alarm])
    flagged = (was_taught | (np.array(verdicts) == "anomalous")).sum()
    if flagged > len(verdicts) / 2:
        warn(
            f"The model flagged {flagged} of these {len(verdicts)} images. If that is why they were picked, they "
            "are no fair sample: they lower the threshold, and defects will be missed. Go back to the earlier "
            "model, and give them as --false-alarms (calibrate=False in Python)."
        )


def _with_good(model: Model, source: ImageSource, labels: np.ndarray | None, rate: float) -> Model:
    """More of a fair sample joins both the banks and the calibration set."""
    model, new, own_side = _read_new(model, source)
    assert model.history.record and model.history.gallery
    # A false alarm may come again in a fair sample, which would no longer be fair without it.
    is_repeat = np.isin(new.digests, model.history.record.digests[~model.history.record.is_false_alarm])
    if is_repeat.any():
        example = new.names[is_repeat.argmax()]
        say(f"Passed over {is_repeat.sum()} image(s) that the model already has, such as {example}.")
    new = new.take(~is_repeat)
    if not new.names:
        return model
    features = model.features(new.images, "Encoding")
    descriptors = np.asarray(features["descriptor"])
    _warn_if_mostly_flagged(model, new, features)
    needed = calibration.fewest_images(model.plan, rate)
    groups, all_labels = grouping.of_new_images(
        model, new, descriptors, labels=labels, own_side=own_side, needed=needed
    )
    if labels is None:
        findings.warn_of_dependence(groups, descriptors)
    record = model.history.record.extended(new.names, groups, new.digests)._replace(labels=all_labels)
    updated = calibration.cross_fitted_bank(model, record, new.images, features, rate)
    if model.calibration.own_threshold is not None:
        say("The threshold that was set by hand gives way to that of the false-alarm rate.")
    findings.say_findings(updated)
    distinct = np.unique(groups, return_index=True)[1]
    names = model.history.gallery.names + [new.names[row] for row in distinct]
    findings.warn_of_two_kinds(names, np.concatenate([model.history.gallery.descriptors, descriptors[distinct]]))
    return with_gallery(updated, new, descriptors)


def _with_false_alarms(model: Model, source: ImageSource) -> Model:
    """They were picked for their low scores, so they join only the bank that scores, and the threshold stays."""
    model, new, _ = _read_new(model, source)
    assert model.history.record
    if not new.names:
        return model
    first_new, all_banks = len(model.history.record.names), Banks.of(model)
    for row, vectors in enumerate(banks.vectors_of(model, model.features(new.images, "Encoding")), first_new):
        all_banks = banks.with_false_alarm(model, all_banks, vectors, owner=row)
    groups = model.history.record.groups.max() + 1 + np.arange(len(new.names))
    record = model.history.record.extended(new.names, groups, new.digests)
    record.is_false_alarm[first_new:] = True
    return _with_history(banks.with_banks(model, all_banks), record=record)


def _without_learnt_defects(model: Model, defective: TrainingSet) -> Model:
    """Forgets any of these that it was given as normal."""
    record, gallery = model.history.record, model.history.gallery
    assert record and gallery and gallery.rows is not None
    is_defect = np.isin(record.digests, defective.digests) & ~record.left_out
    if not is_defect.any():
        return model
    names = [record.names[row] for row in np.flatnonzero(is_defect)]
    say(listing(f"{len(names)} of these defects had been learnt as normal, and are now left out:", names))
    all_banks = Banks.of(model)
    smaller = banks.with_banks(model, all_banks.take(~is_defect[all_banks.owners]))
    record = record._replace(left_out=record.left_out | is_defect)
    kept = np.flatnonzero(~is_defect[gallery.rows])
    shown = [gallery.names[row] for row in kept]
    gallery = Gallery(shown, gallery.thumbnails[kept], gallery.descriptors[kept], gallery.rows[kept])
    calibration = model.calibration._replace(
        scores=record.one_for_each_group(record.normality), peaks=record.one_for_each_group(record.peaks)
    )
    return _with_history(smaller, gallery=gallery, record=record).replace(calibration=calibration)
