"""Fitting a model that has a threshold: every calibration score is of an image that the scorer has not seen."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rotax.config.catalogue import METHODS
from rotax.detector import banks, grouping, poses
from rotax.detector.scenes import small_copies
from rotax.errors import UserError
from rotax.images.resizing import resize_all
from rotax.model import Model, Scores
from rotax.plan import MIN_IMAGES, Plan
from rotax.scoring.conformal import images_needed
from rotax.scoring.extraction import FeatureCache, Features
from rotax.scoring.groups import first_of_each, group_folds
from rotax.scoring.training_record import Exemplars, TrainingRecord
from rotax.system.chunks import take_rows
from rotax.system.progress import Progress
from rotax.transforms.sets import ROTATIONS
from rotax.two_sides import stages
from rotax.two_sides.sources import Known
from rotax.workdir.stage_store import StageStore

FOLDS = 10
HELD_OUT_SHARE, MOST_HELD_OUT = 0.2, 1000
MOST_EXEMPLARS, THUMBNAIL_SIDE = 1000, 64
MOST_ROUNDS = 8  # Of leaving suspects out, each of which can unmask others that they vouched for.


class Normals(NamedTuple):
    """The training images that could be read, and what the user has said of them."""

    images: np.ndarray  # uint8 [N, S, S, 3], at the model's input size.
    names: list[str]
    own_side: int  # Their usual side before resizing.
    false_alarm_rate: float
    groups: np.ndarray | None = None  # int [N]; None asks for them to be found.
    mask: np.ndarray | None = None  # bool [N, 4], for a method that trains with one.
    drop_suspects: bool = False
    tolerated: tuple[str, ...] = ()  # Poses that the model is to take as normal.
    labels: tuple[str, ...] = ()  # The user's own name for each of the `groups`.


def fewest_images(plan: Plan, false_alarm_rate: float) -> int:
    to_calibrate = images_needed(false_alarm_rate)
    return to_calibrate + MIN_IMAGES if METHODS[plan.method.name].trains else max(to_calibrate, MIN_IMAGES)


def check_enough(plan: Plan, count: int, false_alarm_rate: float, what: str = "images", more: str = "") -> None:
    if count < (needed := fewest_images(plan, false_alarm_rate)):
        trains = METHODS[plan.method.name].trains
        split = f" ({needed - MIN_IMAGES} to calibrate, {MIN_IMAGES} to train)" if trains else ""
        raise UserError(
            f"A false-alarm rate of {100 * false_alarm_rate:g}% needs at least {needed} normal images{split}, and "
            f"there are {count} {what}. Add images, or allow a higher false-alarm rate.{more}"
        )


def find_groups(plan: Plan, normals: Normals, measures_poses: bool) -> np.ndarray:
    """The user's, or else the scenes that the pixels show. Too few are refused before anything is encoded."""
    if normals.groups is not None:
        check_enough(plan, normals.groups.max() + 1, normals.false_alarm_rate, "groups")
        return normals.groups
    # Once a pose is tolerated, an image vouches for its copy in that pose.
    any_pose = measures_poses or plan.method.score.search != "none"
    groups = grouping.by_pixels(small_copies(normals.images, normals.own_side), any_pose)
    largest = [normals.names[row] for row in np.flatnonzero(groups == np.bincount(groups).argmax())]
    example = f" {len(largest)} show the scene of {largest[0]}, such as {largest[-1]}. {grouping.CHOOSING}."
    what = "once duplicates and the frames of a burst count as one distinct scene"
    check_enough(plan, groups.max() + 1, normals.false_alarm_rate, what, example)
    return groups


def empty_record(names: list[str], groups: np.ndarray) -> TrainingRecord:
    normality, peaks = np.full((2, len(names)), np.nan, np.float32)
    return TrainingRecord(names, groups, normality, peaks, np.zeros(len(names), bool), [], True, [])


def held_out_scores(
    blind_to: Callable[[np.ndarray], Model], score: Callable[[Model, np.ndarray], Scores], groups: np.ndarray, seed: int
) -> Scores:
    """Of every image, by a model that is blind to its fold. Both functions take a bool mask [N]."""
    rows, parts = [], []
    with Progress("Calibrating", len(groups)) as progress:
        for fold in group_folds(groups, FOLDS, seed):
            rows.append(np.flatnonzero(fold))
            parts.append(score(blind_to(fold), fold))
            progress.advance(fold.sum())
    order = np.concatenate(rows).argsort()
    return Scores(*(np.concatenate(column)[order] for column in zip(*parts, strict=True)))


def more_left_out(record: TrainingRecord, false_alarm_rate: float) -> np.ndarray | None:
    """bool [N], with the record's suspects; None if there are no more, or if too few images would remain."""
    left_out = np.isin(np.arange(len(record.names)), record.suspects())
    remaining = len(record._replace(left_out=left_out).calibration(record.normality))
    is_enough = remaining >= images_needed(false_alarm_rate)
    return left_out if is_enough and left_out.sum() > record.left_out.sum() else None


def with_bank(model: Model, normals: Normals, features: Features, first_row: int = 0) -> Model:
    """With the images in its bank, and copies of them in the poses that it is to tolerate."""
    copies, origins = poses.posed_copies(normals.images, normals.tolerated, model.seed)
    owners = np.concatenate([np.arange(len(normals.images)), origins])
    if len(copies):
        of_copies = model.features(copies, "Encoding turned copies")
        features = {name: np.concatenate([features[name], of_copies[name]]) for name in features}  # type: ignore[misc]
    return banks.with_rows(model, features, first_row + owners)


def _by_cross_fitting(model: Model, normals: Normals, groups: np.ndarray) -> tuple[Model, TrainingRecord, np.ndarray]:
    """Each image is encoded once. Leaving some out of a scorer is cheap, so all both teach and calibrate."""
    images, plan = normals.images, model.plan
    features = model.features(images, "Encoding")
    descriptors = np.asarray(features["descriptor"])
    if normals.groups is None:
        groups = grouping.by_features(groups, descriptors, fewest_images(plan, normals.false_alarm_rate))
        grouping.warn_of_dependence(groups, descriptors)

    def refitted_without(model: Model, rows: np.ndarray) -> Model:
        return model.fitted_to_rows(features, np.flatnonzero(~rows))

    has_bank = plan.method.name in banks.METHODS_WITH_BANKS
    blind_to, without = (banks.blind_to, banks.without) if has_bank else (refitted_without, refitted_without)
    model = with_bank(model, normals, features) if has_bank else model
    of_turns: FeatureCache | None = {} if normals.drop_suspects else None

    def score(model: Model, fold: np.ndarray) -> Scores:
        return model.score(images[fold], cache=of_turns, features=take_rows(features, fold))

    def scored(left_out: np.ndarray) -> TrainingRecord:
        scores = held_out_scores(lambda fold: blind_to(model, fold | left_out), score, groups, model.seed)
        record = empty_record(normals.names, groups)._replace(left_out=left_out)
        can_score_again = has_bank and plan.method.score.search == "none"
        witnesses = banks.witnesses(features, scores.maps) if can_score_again else None
        return record._replace(normality=scores.normality, peaks=model.peaks(scores), witnesses=witnesses)

    record = scored(np.zeros(len(images), bool))
    for _ in range(MOST_ROUNDS * normals.drop_suspects):
        if (left_out := more_left_out(record, normals.false_alarm_rate)) is None:
            break
        record = scored(left_out)
    return without(model, record.left_out), record, descriptors


def _trained_without(plan: Plan, normals: Normals, unseen: np.ndarray) -> tuple[Model, Scores]:
    """A model of all but the `unseen` images, bool [N], and its scores of those."""
    known = Known(mask=None if normals.mask is None else normals.mask[~unseen])
    model = stages.fit(plan, normals.images[~unseen], StageStore(plan.system, plan.seeds[0]), known).model
    return model, model.score(normals.images[unseen], "Calibrating")


def _by_holding_out(plan: Plan, normals: Normals, groups: np.ndarray) -> tuple[Model, TrainingRecord]:
    count, rate = groups.max() + 1, normals.false_alarm_rate
    kept_back = max(images_needed(rate), min(round(HELD_OUT_SHARE * count), MOST_HELD_OUT))
    held_out = (np.random.default_rng(plan.seeds[0]).permutation(count) < kept_back)[groups]
    model, scores = _trained_without(plan, normals, held_out)
    record = empty_record(normals.names, groups)
    record.normality[held_out], record.peaks[held_out] = scores.normality, model.peaks(scores)
    if normals.drop_suspects and (left_out := more_left_out(record, rate)) is not None:
        record = record._replace(left_out=left_out)
    return model, record


def held_out_verdicts(model: Model, normals: Normals) -> np.ndarray:
    """bool [N]: whether each training image is anomalous to a model that never saw it.

    A network has seen all but its calibration images. So it is trained twice more, each time without half of those
    that it saw, which the new network then judges by a threshold of its own.
    """
    assert model.record
    normality, groups = model.record.normality, model.record.groups
    is_anomalous, seen = normality < model.threshold, np.isnan(normality)
    if not seen.any():
        return is_anomalous
    rank = np.unique(groups[seen]).searchsorted(groups)
    for half in (seen & (rank % 2 == 0), seen & (rank % 2 == 1)):
        if (seen & ~half).sum() < MIN_IMAGES:
            raise UserError(f"fit_predict trains on half of the images, and that must be {MIN_IMAGES}. Add more.")
        other, scores = _trained_without(model.plan, normals, half | ~seen)
        its_normality = np.full_like(normality, np.nan)
        its_normality[half | ~seen] = scores.normality
        record = model.record._replace(normality=np.where(seen, np.nan, its_normality))
        is_anomalous[half] = its_normality[half] < other.calibrated(record, normals.false_alarm_rate).threshold
    return is_anomalous


def exemplars_of(
    normals: Normals, record: TrainingRecord, descriptors_of: Callable[[np.ndarray], np.ndarray], most: int
) -> Exemplars:
    """The `record` is of the same images as `normals`."""
    kept = np.flatnonzero(~record.left_out)
    standing = kept[first_of_each(record.groups[kept])]
    rows = np.sort(np.random.default_rng(0).permutation(standing)[:most])
    thumbnails = resize_all(normals.images[rows], min(THUMBNAIL_SIDE, normals.images.shape[1]))
    names = [Path(normals.names[row]).name for row in rows]
    return Exemplars(names, thumbnails, descriptors_of(rows).astype(np.float16), rows)


def tested_rows(groups: np.ndarray, seed: int, preferred: np.ndarray | None = None) -> np.ndarray:
    """A few images of distinct groups, to try in other poses."""
    rows = np.random.default_rng(seed).permutation(first_of_each(groups))
    rows = rows if preferred is None else rows[np.argsort(~preferred[rows], kind="stable")]
    return rows[: poses.TESTED_IMAGES]


def by_rotation(describe: poses.Describe, images: np.ndarray, as_given: np.ndarray | None = None) -> np.ndarray:
    """[N, 4, D]"""
    _, *turned = ROTATIONS.each(images)
    return np.stack([describe(images) if as_given is None else as_given, *map(describe, turned)], axis=1)


def fit_calibrated(plan: Plan, normals: Normals, groups: np.ndarray, has_up: bool | None = None) -> Model:
    """`groups` are from `find_groups`. Whether the images have an "up" is tested unless it is known."""
    images = normals.images
    descriptors_of: Callable[[np.ndarray], np.ndarray]
    if METHODS[plan.method.name].trains:
        model, record = _by_holding_out(plan, normals, groups)
        descriptors_of = functools.partial(_described, model, images)
    else:
        model = stages.train(plan, images, StageStore(plan.system, plan.seeds[0])).model
        model, record, descriptors = _by_cross_fitting(model, normals, groups)
        descriptors_of = descriptors.__getitem__
    if has_up is None:
        rows = tested_rows(record.groups, model.seed, preferred=~np.isnan(record.normality))
        has_up = poses.has_up(images[rows], by_rotation(model.descriptors, images[rows], descriptors_of(rows)))
    record = record._replace(has_up=bool(has_up), tolerated=list(normals.tolerated), labels=list(normals.labels))
    exemplars = exemplars_of(normals, record, descriptors_of, MOST_EXEMPLARS)
    return dataclasses.replace(model, exemplars=exemplars).calibrated(record, normals.false_alarm_rate)


def _described(model: Model, images: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return model.descriptors(images[rows])
