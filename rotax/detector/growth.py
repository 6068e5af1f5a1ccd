"""Adding images to a fitted `knn` or `patch`, and calibrating again, without the earlier images."""

import dataclasses

import numpy as np

from rotax.detector import banks, calibration, grouping
from rotax.detector.calibration import Normals
from rotax.detector.scenes import scene_groups, small_copies
from rotax.model import Model
from rotax.scoring.extraction import Features
from rotax.scoring.groups import group_folds, renumbered
from rotax.scoring.training_record import Exemplars, TrainingRecord
from rotax.system.chunks import take_rows


def _joined_by_label(earlier: TrainingRecord, normals: Normals) -> tuple[np.ndarray, list[str]]:
    """The groups of the earlier images and then the new, and each group's label, which may be empty."""
    assert normals.groups is not None
    labels = [*earlier.labels, *[""] * (earlier.groups.max() + 1 - len(earlier.labels))]
    known = {label: group for group, label in enumerate(labels) if label}
    joined = []
    for label in normals.labels or [""] * (normals.groups.max() + 1):
        joined.append(known.get(label, len(labels)))
        if label not in known:
            labels.append(label)
    return np.concatenate([earlier.groups, np.array(joined)[normals.groups]]), labels


def _joined_by_scene(model: Model, normals: Normals) -> np.ndarray:
    """The groups of the earlier images and then the new. A new one that shows an exemplar's scene joins its group."""
    assert model.record and model.exemplars and model.exemplars.rows is not None
    earlier, exemplars = model.record.groups, model.exemplars
    pictures = np.concatenate([small_copies(each, normals.own_side) for each in (exemplars.thumbnails, normals.images)])
    scenes = scene_groups(pictures, any_pose=bool(normals.tolerated) or model.plan.method.score.search != "none")
    known = dict(zip(scenes[: len(exemplars.names)], earlier[exemplars.rows], strict=True))
    new = [known.get(scene, earlier.max() + 1 + scene) for scene in scenes[len(exemplars.names) :]]
    return renumbered(np.concatenate([earlier, new]))


def _padded(rows: np.ndarray, count: int, fill: object) -> np.ndarray:
    return np.concatenate([rows, np.full((count, *rows.shape[1:]), fill, rows.dtype)])


def _scored(grown: Model, record: TrainingRecord, normals: Normals, features: Features) -> TrainingRecord:
    """With every image's held-out score under the grown bank. The new images are the record's last."""
    first_new = len(record.names) - len(normals.images)
    normality, peaks, witnesses = record.normality.copy(), record.peaks.copy(), record.witnesses
    # With viewpoint search, patch keeps no witnesses. Its earlier scores stand, and can only be too low.
    can_score_again = witnesses is not None or grown.plan.method.name == "knn"
    searches = grown.plan.method.score.search != "none"
    for fold in group_folds(record.groups, calibration.FOLDS, grown.seed):
        model, rows = banks.blind_to(grown, fold | record.left_out), np.flatnonzero(fold)
        earlier, new = rows[(rows < first_new) & ~record.left_out[rows]], rows[rows >= first_new]
        if len(earlier) and can_score_again:
            again = banks.scored_again(model, grown, earlier, witnesses)
            # That is of the unturned image alone, where the earlier score was of its best turn.
            normality[earlier] = np.maximum(again, normality[earlier]) if searches else again
        if len(new):
            its_features = take_rows(features, new - first_new)
            scores = model.score(normals.images[new - first_new], features=its_features)
            normality[new], peaks[new] = scores.normality, model.peaks(scores)
            if witnesses is not None:
                witnesses[new] = banks.witnesses(its_features, scores.maps)
    return record._replace(normality=normality, peaks=peaks)


def with_more(model: Model, normals: Normals) -> Model:
    assert model.record and model.exemplars
    earlier, count = model.record, len(normals.images)
    first_new = len(earlier.names)
    features = model.features(normals.images, "Encoding")
    if normals.groups is None:
        groups, labels = _joined_by_scene(model, normals), list(earlier.labels)
        grouping.warn_of_dependence(groups[first_new:], np.asarray(features["descriptor"]))
    else:
        groups, labels = _joined_by_label(earlier, normals)
    record = earlier._replace(
        names=earlier.names + normals.names,
        groups=groups,
        labels=labels,
        normality=_padded(earlier.normality, count, np.nan),
        peaks=_padded(earlier.peaks, count, np.nan),
        left_out=_padded(earlier.left_out, count, False),
        witnesses=None if earlier.witnesses is None else _padded(earlier.witnesses, count, 0),
    )
    grown = calibration.with_bank(model, normals, features, first_new)
    record = _scored(grown, record, normals, features)
    for _ in range(calibration.MOST_ROUNDS * normals.drop_suspects):
        if (left_out := calibration.more_left_out(record, normals.false_alarm_rate)) is None:
            break
        record = _scored(grown, record._replace(left_out=left_out), normals, features)

    is_known = np.isin(record.groups[first_new:], record.groups[:first_new])
    of_new = calibration.empty_record(normals.names, record.groups[first_new:])
    of_new = of_new._replace(left_out=record.left_out[first_new:] | is_known)
    room = calibration.MOST_EXEMPLARS - len(model.exemplars.names)
    new = calibration.exemplars_of(normals, of_new, np.asarray(features["descriptor"]).__getitem__, room)
    exemplars = Exemplars(
        model.exemplars.names + new.names,
        np.concatenate([model.exemplars.thumbnails, new.thumbnails]),
        np.concatenate([model.exemplars.descriptors, new.descriptors]),
        np.concatenate([np.asarray(model.exemplars.rows), first_new + np.asarray(new.rows)]),
    )
    grown = dataclasses.replace(banks.without(grown, record.left_out), exemplars=exemplars)
    return grown.calibrated(record, normals.false_alarm_rate)
