"""Fitting a model that has a threshold: every calibration score is of an image that the scorer has not seen.

A method that trains a network holds some images out. Any other is cross-fitted: each tenth of the images is
scored by a model of the rest, so all of them both teach and calibrate.
"""

from collections.abc import Callable, Iterable

import jax.numpy as jnp
import numpy as np

from rotax.detector import banks, poses
from rotax.detector.banks import Banks
from rotax.errors import UserError
from rotax.methods.registry import METHODS
from rotax.model import Model, Scores
from rotax.plan import MIN_IMAGES, Plan
from rotax.scoring.conformal import images_needed
from rotax.scoring.extraction import FeatureCache, Features, feature_shapes
from rotax.scoring.patch_maps import worst_count
from rotax.scoring.training_record import TrainingRecord
from rotax.system.chunks import take_rows
from rotax.system.progress import Progress
from rotax.two_sides import stages
from rotax.two_sides.sources import Given
from rotax.workdir.stage_store import StageStore

HELD_OUT_SHARE, MOST_HELD_OUT = 0.2, 1000
MOST_ROUNDS = 8  # Of leaving suspects out. Each round can reveal others that the first ones resembled.
# More of an image's worst patches are kept than its score reads, since a later bank may cover the very worst.
KEPT_PER_WORST_PATCH, FEWEST_KEPT_PATCHES = 3, 16


def fewest_images(plan: Plan, rate: float) -> int:
    if METHODS[plan.method.name].trains:
        return images_needed(rate) + MIN_IMAGES
    return max(images_needed(rate), MIN_IMAGES)


def check_enough(plan: Plan, count: int, rate: float, what: str = "images", more: str = "") -> None:
    if count < (needed := fewest_images(plan, rate)):
        trains = METHODS[plan.method.name].trains
        split = f" ({needed - MIN_IMAGES} to calibrate, {MIN_IMAGES} to train)" if trains else ""
        raise UserError(
            f"A false-alarm rate of {100 * rate:g}% needs at least {needed} normal images{split}, and "
            f"there are {count} {what}. Add images, or allow a higher false-alarm rate.{more}"
        )


def calibrated(model: Model, record: TrainingRecord, rate: float) -> Model:
    calibration = record.calibration(rate).at_rate(rate)
    return model.replace(calibration=calibration, history=model.history._replace(record=record))


def _without_suspects(record: TrainingRecord, rate: float) -> TrainingRecord | None:
    """None if suspects are to stay, if there are no more, or if too few images would remain."""
    if not record.drops_suspects:
        return None
    smaller = record._replace(left_out=np.isin(np.arange(len(record.names)), record.suspects()))
    is_enough = len(smaller.one_for_each_group(record.normality)) >= images_needed(rate)
    return smaller if is_enough and smaller.left_out.sum() > record.left_out.sum() else None


# Holding out


def _trained_without(plan: Plan, images: np.ndarray, given: Given, unseen: np.ndarray) -> tuple[Model, Scores]:
    """A model of all but the `unseen` images, bool [N], and its scores of those."""
    model = stages.fit(plan, images[~unseen], StageStore(plan.system, plan.seeds[0]), given.take(~unseen)).model
    return model, model.score(images[unseen], "Calibrating")


def held_out(plan: Plan, record: TrainingRecord, images: np.ndarray, given: Given, rate: float) -> Model:
    """Trains on most groups, and calibrates on the others."""
    count = record.groups.max() + 1
    kept_back = max(images_needed(rate), min(round(HELD_OUT_SHARE * count), MOST_HELD_OUT))
    unseen = (np.random.default_rng(plan.seeds[0]).permutation(count) < kept_back)[record.groups]
    model, scores = _trained_without(plan, images, given, unseen)
    normality, peaks = record.normality.copy(), record.peaks.copy()
    normality[unseen], peaks[unseen] = scores.normality, model.canvas.peaks(scores.maps)
    record = record._replace(normality=normality, peaks=peaks)
    return calibrated(model, _without_suspects(record, rate) or record, rate)


def held_out_verdicts(model: Model, images: np.ndarray, given: Given) -> np.ndarray:
    """bool [N]: whether each training image is anomalous to a model that never saw it.

    A network has seen all but its calibration images. So it is trained twice more, each time without half of
    those that it saw, which the new network then judges by a threshold of its own.
    """
    assert model.history.record and model.calibration.rate
    normality, groups = model.history.record.normality, model.history.record.groups
    is_anomalous, seen = normality < model.calibration.threshold, np.isnan(normality)
    if not seen.any():
        return is_anomalous
    rank = np.unique(groups[seen]).searchsorted(groups)
    for half in (seen & (rank % 2 == 0), seen & (rank % 2 == 1)):
        if (seen & ~half).sum() < MIN_IMAGES:
            raise UserError(f"fit_predict trains on half of the images, and that must be {MIN_IMAGES}. Add more.")
        _, scores = _trained_without(model.plan, images, given, half | ~seen)
        its_normality = np.full_like(normality, np.nan)
        its_normality[half | ~seen] = scores.normality
        its_record = model.history.record._replace(normality=np.where(seen, np.nan, its_normality))
        is_anomalous[half] = its_normality[half] < its_record.calibration(model.calibration.rate).threshold
    return is_anomalous


# Cross-fitting


def _cross_scores(
    models: Iterable[Model],
    folds: list[np.ndarray],
    images: np.ndarray,
    features: Features,
    cache: FeatureCache | None,
) -> Scores:
    """Of every image, by the model of its fold."""
    parts = []
    with Progress("Calibrating", len(images)) as progress:
        for model, fold in zip(models, folds, strict=True):
            if fold.any():
                parts.append(model.score(images[fold], cache=cache, features=take_rows(features, fold)))
                progress.advance(fold.sum())
    order = np.concatenate([np.flatnonzero(fold) for fold in folds]).argsort()
    return Scores(*(np.concatenate(column)[order] for column in zip(*parts, strict=True)))


def _in_rounds(fit: Callable[[TrainingRecord], Model], record: TrainingRecord, rate: float) -> Model:
    """Fits again for as long as there are more suspects to leave out."""
    model = fit(record)
    for _ in range(MOST_ROUNDS):
        assert model.history.record
        if (smaller := _without_suspects(model.history.record, rate)) is None:
            break
        model = fit(smaller)
    return model


def cross_fitted(
    model: Model,
    record: TrainingRecord,
    images: np.ndarray,
    features: Features,
    rate: float,
) -> Model:
    """For a scorer without a bank, which is fitted anew for each fold."""
    folds = banks.folds_of(model, record.groups)
    cache: FeatureCache | None = {} if record.drops_suspects else None

    def fit(record: TrainingRecord) -> Model:
        is_used = ~record.left_out
        models = (model.fitted_to_rows(features, np.flatnonzero(is_used & ~fold)) for fold in folds)
        scores = _cross_scores(models, folds, images, features, cache)
        whole = model.fitted_to_rows(features, np.flatnonzero(is_used))
        return calibrated(
            whole, record._replace(normality=scores.normality, peaks=whole.canvas.peaks(scores.maps)), rate
        )

    return _in_rounds(fit, record, rate)


def _worst_patches(patches: np.ndarray, maps: np.ndarray) -> np.ndarray:
    """[N, W, D]: the least normal of each image's patches [N, P, D]."""
    count = max(KEPT_PER_WORST_PATCH * worst_count(patches.shape[1]), FEWEST_KEPT_PATCHES)
    worst = np.argsort(maps.reshape(len(maps), -1), axis=1)[:, :count]
    return np.take_along_axis(patches, worst[..., None], axis=1)


def _scored_again(model: Model, all_banks: Banks, record: TrainingRecord, rows: np.ndarray) -> np.ndarray:
    """The normality of earlier images under a fold's `model`, from what is left of them."""
    searches = model.plan.method.score.search != "none"
    if not banks.has_patches(model):
        # An image's own vector comes before those of its turned copies.
        owners, first_rows = np.unique(all_banks.owners, return_index=True)
        vectors = all_banks.vectors[first_rows[owners.searchsorted(rows)]]
        normality = np.asarray(model.score_features({"features": jnp.asarray(vectors[:, None])}))
        # That is of the unturned image alone, where the earlier score was of its best turn.
        return np.maximum(normality, record.normality[rows]) if searches else normality
    if record.worst_patches is None:  # With viewpoint search, they would not be those of the best turn.
        return record.normality[rows]
    patches = jnp.asarray(record.worst_patches[rows, None])
    by_patch = np.asarray(model.score_features({"patches": patches}))[:, 0]
    grid = feature_shapes(model.method.extractor, model.image_size)["patches"].shape[1]
    return np.sort(by_patch, axis=1)[:, : worst_count(grid**2)].mean(axis=1)


def _with_earlier_scored(model: Model, grown: Banks, record: TrainingRecord, first_new: int) -> TrainingRecord:
    is_scored = (np.arange(len(record.names)) < first_new) & ~record.left_out & ~record.is_false_alarm
    normality = record.normality.copy()
    for number, fold in enumerate(banks.folds_of(model, record.groups)):
        if len(rows := np.flatnonzero(fold & is_scored)):
            of_fold = banks.without_fold(model, grown, number, fold)
            normality[rows] = _scored_again(of_fold, grown, record, rows)
    # Their maps are gone, so each peak is taken to move as its image's score does.
    return record._replace(normality=normality, peaks=record.peaks + normality - record.normality)


def cross_fitted_bank(
    model: Model, record: TrainingRecord, images: np.ndarray, features: Features, rate: float
) -> Model:
    """Adds the images to the model's banks, which may be empty. They are the record's last rows."""
    first_new = len(record.names) - len(images)
    vectors = banks.vectors_of(model, features)
    no_rows = np.empty(0)
    earlier = Banks.of(model) if model.fitted else Banks.whole(vectors[:0, 0], no_rows, no_rows)

    # The turned copies are as many as in one fit on all the images, and the new images get their share of them.
    wanted = poses.copies_wanted(len(record.names), record.tolerated)
    count = round(wanted * len(images) / len(record.names))
    earlier = earlier.with_copies(wanted - count)
    turned, origins = poses.turned_copies(images, record.tolerated, count, record.aspect, model.seed)
    if count:
        of_copies = model.features(turned, "Encoding turned copies")
        vectors = np.concatenate([vectors, banks.vectors_of(model, of_copies)])
    owners = first_new + np.concatenate([np.arange(len(images)), origins])
    copies = np.concatenate([np.zeros(len(images), int), earlier.copies.max(initial=0) + 1 + np.arange(count)])

    folds = banks.folds_of(model, record.groups)
    cache: FeatureCache | None = {} if record.drops_suspects else None
    keeps_patches = banks.has_patches(model) and model.plan.method.score.search == "none"

    def fit(record: TrainingRecord) -> Model:
        grown = banks.grown(
            model, earlier, vectors, owners=owners, copies=copies, folds=folds, left_out=record.left_out
        )
        record = _with_earlier_scored(model, grown, record, first_new)
        models = (banks.without_fold(model, grown, number, fold) for number, fold in enumerate(folds))
        scores = _cross_scores(models, [fold[first_new:] for fold in folds], images, features, cache)
        record.normality[first_new:], record.peaks[first_new:] = scores.normality, model.canvas.peaks(scores.maps)
        if keeps_patches:
            worst = _worst_patches(vectors[: len(images)], scores.maps)
            if record.worst_patches is not None:
                worst = np.concatenate([record.worst_patches[:first_new], worst])
            record = record._replace(worst_patches=worst)
        return calibrated(banks.with_banks(model, grown), record, rate)

    return _in_rounds(fit, record, rate)
