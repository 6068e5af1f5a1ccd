"""Fitting a model that has a threshold: every calibration score is of an image that the scorer has not seen."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rotax.chunks import take_rows
from rotax.config.catalogue import METHODS
from rotax.data.resizing import resize_all
from rotax.errors import UserError
from rotax.model import Exemplars, Model
from rotax.plan import MIN_IMAGES, Plan
from rotax.progress import Progress
from rotax.scoring.conformal import images_needed
from rotax.scoring.duplicates import duplicate_groups, group_folds, thumbnail_vectors
from rotax.stage_store import StageStore
from rotax.transforms.sets import ROTATIONS
from rotax.two_sides import stages
from rotax.two_sides.sources import Known
from rotax.two_sides.verdicts import upright_share

FOLDS = 10
HELD_OUT_SHARE, MOST_HELD_OUT = 0.2, 1000
MOST_EXEMPLARS, THUMBNAIL_SIDE = 1000, 64
UP_TEST_IMAGES = 24


class Findings(NamedTuple):
    distinct: int  # Images, counting each group of duplicates once.
    suspects: list[int]  # Training images that score far below the rest, the worst first.
    has_up: bool


class _Scored(NamedTuple):
    model: Model
    groups: np.ndarray  # int [N]: duplicates share a number.
    scores: np.ndarray  # [N]: each image's normality under a model that never saw it, or NaN if there was none.
    descriptors: Callable[[np.ndarray], np.ndarray]  # Of the training images in some rows.


def check_enough(plan: Plan, count: int, false_alarm_rate: float, what: str = "images") -> None:
    trains, to_calibrate = METHODS[plan.method.name].trains, images_needed(false_alarm_rate)
    needed = to_calibrate + MIN_IMAGES if trains else max(to_calibrate, MIN_IMAGES)
    if count < needed:
        split = f" ({to_calibrate} to calibrate, {MIN_IMAGES} to train)" if trains else ""
        raise UserError(
            f"A false-alarm rate of {100 * false_alarm_rate:g}% needs at least {needed} normal images{split}, and "
            f"there are {count} {what}. Add images, or allow a higher false-alarm rate."
        )


def _groups(plan: Plan, images: np.ndarray, rate: float, *descriptions: np.ndarray) -> np.ndarray:
    """Thumbnails find re-saved copies, whose artefacts can move features far. Features find burst shots."""
    turns = 1 if plan.method.score.search == "none" else 4
    groups = duplicate_groups(thumbnail_vectors(images, turns), *descriptions)
    check_enough(plan, groups.max() + 1, rate, "once duplicates count as one")
    return groups


def _by_cross_fitting(plan: Plan, images: np.ndarray, rate: float, store: StageStore) -> _Scored:
    """Each image is encoded once. Refitting a scorer on features is cheap, so all both teach and calibrate."""
    model = stages.train(plan, images, store).model
    features = model.features(images, "Encoding")
    descriptors = np.asarray(features["descriptor"])
    groups = _groups(plan, images, rate, descriptors[:, None])
    scores = np.empty(len(images), np.float32)
    with Progress("Calibrating", len(images)) as progress:
        for fold in group_folds(groups, FOLDS, store.seed):
            of_the_others = model.fitted_to_rows(features, np.flatnonzero(~fold))
            scores[fold] = of_the_others.score(images[fold], features=take_rows(features, fold)).normality
            progress.advance(fold.sum())
    return _Scored(model.fitted_to_rows(features, np.arange(len(images))), groups, scores, descriptors.__getitem__)


def _by_holding_out(plan: Plan, images: np.ndarray, rate: float, store: StageStore, mask: np.ndarray | None) -> _Scored:
    groups = _groups(plan, images, rate)
    count = groups.max() + 1
    kept_back = max(images_needed(rate), min(round(HELD_OUT_SHARE * count), MOST_HELD_OUT))
    group_is_held_out = np.random.default_rng(store.seed).permutation(count) < kept_back
    held_out = group_is_held_out[groups]
    known = Known(mask=None if mask is None else mask[~held_out])
    model = stages.fit(plan, images[~held_out], store, known).model
    scores = np.full(len(images), np.nan, np.float32)
    scores[held_out] = model.score(images[held_out], "Calibrating").normality
    return _Scored(model, groups, scores, lambda rows: model.descriptors(images[rows]))


def _has_up(model: Model, images: np.ndarray, descriptors: np.ndarray) -> bool:
    """Whether the model's features or plain thumbnails tell these images from their rotations."""
    _, *turned = ROTATIONS.each(images)
    by_rotation = np.stack([descriptors, *map(model.descriptors, turned)], axis=1)
    return max(upright_share(by_rotation), upright_share(thumbnail_vectors(images, 4))) > 0.5


def fit_calibrated(
    plan: Plan, images: np.ndarray, names: list[str], false_alarm_rate: float, mask: np.ndarray | None = None
) -> tuple[Model, Findings]:
    """From uint8 images [N, S, S, 3] at the model's input size, and their mask [N, 4] if it is known."""
    store = StageStore(plan.system, plan.seeds[0])
    if METHODS[plan.method.name].trains:
        model, groups, scores, descriptors_of = _by_holding_out(plan, images, false_alarm_rate, store, mask)
    else:
        model, groups, scores, descriptors_of = _by_cross_fitting(plan, images, false_alarm_rate, store)

    # A group counts once, by its lowest score: the guarantee then holds whichever copy new images resemble.
    lowest = np.full(groups.max() + 1, np.nan, np.float32)
    np.fmin.at(lowest, groups, scores)
    calibration = np.sort(lowest[~np.isnan(lowest)])

    _, first_of_each_group = np.unique(groups, return_index=True)
    distinct = np.random.default_rng(store.seed).permutation(first_of_each_group)
    shown = np.sort(distinct[:MOST_EXEMPLARS])
    thumbnails = resize_all(images[shown], min(THUMBNAIL_SIDE, images.shape[1]))
    exemplars = Exemplars([names[row] for row in shown], thumbnails, descriptors_of(shown).astype(np.float16))

    lower, upper = np.quantile(calibration, [0.25, 0.75])
    suspects = [int(row) for row in np.argsort(scores) if scores[row] < lower - 3 * (upper - lower)]
    unseen_first = distinct[np.argsort(np.isnan(scores[distinct]), kind="stable")]
    tested = unseen_first[:UP_TEST_IMAGES]
    findings = Findings(len(distinct), suspects, _has_up(model, images[tested], descriptors_of(tested)))
    model = dataclasses.replace(model, calibration=calibration, false_alarm_rate=false_alarm_rate, exemplars=exemplars)
    return model, findings
