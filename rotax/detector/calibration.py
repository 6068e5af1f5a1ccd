"""Fitting a model that has a threshold: every calibration score is of an image that the scorer has not seen.

A method that trains a network holds some images out. Any other is cross-fitted: each tenth of the images is
scored by a model of the rest, so all of them both teach and calibrate.
"""

from collections.abc import Callable, Iterable

import numpy as np
import scipy

from rotax.detector import banks, poses
from rotax.detector.banks import IMAGES, PATCHES, Memory
from rotax.errors import UserError
from rotax.methods import auto
from rotax.methods.neighbours import padded
from rotax.methods.registry import METHODS
from rotax.model import Model, Scores
from rotax.plan import MIN_IMAGES, Plan
from rotax.scoring.conformal import images_needed
from rotax.scoring.extraction import Features, feature_shapes
from rotax.scoring.lens import near_middle
from rotax.scoring.patch_maps import image_score, smoothed, worst_count
from rotax.scoring.scorer import Fitted
from rotax.scoring.training_record import TrainingRecord
from rotax.system.chunks import join_blocks, take_rows
from rotax.system.progress import Progress
from rotax.two_sides import stages
from rotax.two_sides.sources import Given
from rotax.workdir.stage_store import StageStore

HELD_OUT_SHARE, MOST_HELD_OUT = 0.2, 1000
MOST_ROUNDS = 8  # Of leaving suspects out. Each round can reveal others that the first ones resembled.
MOST_LEFT_OUT = 1 / 3  # More than that share of the images are no strays.
# More of an image's worst patches are kept than its score reads, since a later bank may cover the very worst.
KEPT_PER_WORST_PATCH, KEPT_PER_WORST_SPOT, FEWEST_KEPT_PATCHES = 3, 12, 16


def fewest_images(plan: Plan, rate: float) -> int:
    if METHODS[plan.method.name].trains:
        return images_needed(rate) + MIN_IMAGES
    return max(images_needed(rate), MIN_IMAGES)


def check_enough(plan: Plan, count: int, rate: float, what: str = "images", more: str = "") -> None:
    """A bank does with one image, and then gives scores without verdicts."""
    method = METHODS[plan.method.name]
    if method.has_bank:
        if not count:
            raise UserError(f"Fitting needs at least one normal image, and there are 0 {what}.")
    elif count < (needed := fewest_images(plan, rate)):
        split = f" ({needed - MIN_IMAGES} to calibrate, {MIN_IMAGES} to train)" if method.trains else ""
        raise UserError(
            f"At a false-alarm rate of {100 * rate:g}%, {plan.method.name} needs at least {needed} normal "
            f"images{split}, and there are {count} {what}. Add images, or use the default method.{more}"
        )


def calibrated(model: Model, record: TrainingRecord, rate: float) -> Model:
    calibration = record.calibration(rate)._replace(caveat=model.calibration.caveat)
    return model.replace(calibration=calibration, history=model.history._replace(record=record))


def _in_rounds(score_again: Callable[[TrainingRecord], TrainingRecord], record: TrainingRecord) -> TrainingRecord:
    """Leaves out the suspects, for as long as scoring without them finds more."""
    for _ in range(MOST_ROUNDS if record.drops_suspects else 0):
        left_out = np.isin(np.arange(len(record.names)), record.suspects())
        if not record.left_out.sum() < left_out.sum() <= MOST_LEFT_OUT * len(left_out):
            break
        record = score_again(record._replace(left_out=left_out))
    return record


def _with_scores(model: Model, record: TrainingRecord, rows: np.ndarray, scores: Scores) -> TrainingRecord:
    normality, peaks = record.normality.copy(), record.peaks.copy()
    normality[rows], peaks[rows] = scores.normality, model.canvas.peaks(scores.maps)
    return record._replace(normality=normality, peaks=peaks)


# Holding out


def _trained_without(plan: Plan, images: np.ndarray, given: Given, unseen: np.ndarray) -> tuple[Model, Scores]:
    """A model of all but the `unseen` images, bool [N], and its scores of those."""
    seen = images[~unseen]
    model, _ = stages.train(plan, seen, StageStore(plan.system, plan.seeds[0]), given.take(~unseen))
    model = model.fitted_to(seen)
    return model, model.score(images[unseen], "Calibrating")


def held_out(plan: Plan, record: TrainingRecord, images: np.ndarray, given: Given, rate: float) -> Model:
    """Trains on most groups, and calibrates on the others."""
    count = record.groups.max() + 1
    kept_back = max(images_needed(rate), min(round(HELD_OUT_SHARE * count), MOST_HELD_OUT))
    unseen = (np.random.default_rng(plan.seeds[0]).permutation(count) < kept_back)[record.groups]
    model, scores = _trained_without(plan, images, given, unseen)
    record = _in_rounds(lambda record: record, _with_scores(model, record, unseen, scores))
    return calibrated(model, record, rate)


def held_out_verdicts(model: Model, images: np.ndarray, given: Given) -> np.ndarray:
    """bool [N]: whether each training image is anomalous to a model that never saw it.

    A network has seen all but its calibration images. So it is trained twice more, each time without half of
    those that it saw, which the new network then judges by a threshold of its own.
    """
    assert model.calibration.rate
    if model.calibration.threshold is None:
        raise UserError(model.calibration.why_no_threshold)
    normality, groups = model.record.normality, model.record.groups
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
        its_record = model.record._replace(normality=np.where(seen, np.nan, its_normality))
        is_anomalous[half] = its_normality[half] < its_record.calibration(model.calibration.rate).threshold
    return is_anomalous


# Cross-fitting


def _cross_scores(models: Iterable[Model], folds: list[np.ndarray], images: np.ndarray, features: Features) -> Scores:
    """Of every image, by the model of its fold."""
    pairs = Progress("Calibrating", len(folds), "folds", of=zip(models, folds, strict=True))
    parts = [model.score(images[fold], features=take_rows(features, fold)) for model, fold in pairs]
    order = np.concatenate([np.flatnonzero(fold) for fold in folds]).argsort()
    return Scores(*(np.concatenate(column)[order] for column in zip(*parts, strict=True)))


def cross_fitted(model: Model, record: TrainingRecord, images: np.ndarray, features: Features, rate: float) -> Model:
    """For a scorer without a bank, which is fitted anew for each fold."""
    folds = banks.folds_of(model, record.groups)

    def without(is_unseen: np.ndarray) -> Model:
        rows = np.flatnonzero(~is_unseen)
        return model.with_scorer(take_rows(features, rows[model.rows_to_fit(len(rows))]))

    def scored(record: TrainingRecord) -> TrainingRecord:
        models = (without(record.left_out | fold) for fold in folds)
        return _with_scores(model, record, np.arange(len(images)), _cross_scores(models, folds, images, features))

    record = _in_rounds(scored, scored(record))
    return calibrated(without(record.left_out), record, rate)


def _fold_models(
    model: Model, memory: Memory, record: TrainingRecord, is_wanted: np.ndarray
) -> tuple[Iterable[Model], list[np.ndarray]]:
    """For each fold with any wanted image, the model that never saw it, and those images as a bool mask [N]."""
    folds = dict(enumerate(banks.folds_of(model, record.groups)))
    folds = {number: fold for number, fold in folds.items() if (fold & is_wanted).any()}
    models = (banks.without_fold(model, memory, number, fold) for number, fold in folds.items())
    return models, [fold & is_wanted for fold in folds.values()]


def _with_new_scored(
    model: Model, memory: Memory, record: TrainingRecord, images: np.ndarray, features: Features
) -> TrainingRecord:
    """The images are the record's last. It keeps what it takes to score them again."""
    first_new = len(record.names) - len(images)
    is_new = np.arange(len(record.names)) >= first_new
    models, folds = _fold_models(model, memory, record, is_new)
    vectors = banks.vectors_of(features)
    if IMAGES in memory:
        # An update scores them from these vectors. The log of a small distance would magnify any other rounding.
        features = features | banks.image_features(model, vectors[IMAGES][:, 0])
    scores = _cross_scores(models, [fold[first_new:] for fold in folds], images, features)

    def ending_in(earlier: np.ndarray | None, new: np.ndarray) -> np.ndarray:
        blank = np.zeros((first_new, *new.shape[1:]), new.dtype)
        return np.concatenate([blank if earlier is None else earlier[:first_new], new])

    record = _with_scores(model, record, is_new, scores)
    if banks.is_auto(model):
        record = record._replace(values=ending_in(record.values, scores.values))
    if PATCHES in memory:
        patches = vectors[PATCHES]
        maps, each = scores.by_patch, KEPT_PER_WORST_PATCH
        if model.plan.method.score.smooth:  # A patch then matters as much as the worst spot that it touches.
            maps, each = scipy.ndimage.minimum_filter(smoothed(maps), (1, 3, 3)), KEPT_PER_WORST_SPOT
        count = max(each * worst_count(patches.shape[1]), FEWEST_KEPT_PATCHES)
        worst = np.argsort(maps.reshape(len(images), -1), axis=1)[:, :count]
        cosines = np.take_along_axis(scores.by_patch.reshape(len(images), -1), worst, axis=1)
        record = record._replace(
            worst_patches=ending_in(record.worst_patches, np.take_along_axis(patches, worst[..., None], axis=1)),
            # One that the frame does not show is not scored again either.
            worst_places=ending_in(record.worst_places, np.where(cosines < 1, worst, -1).astype(np.int16)),
        )
    return record


def _scored_again(model: Model, memory: Memory, record: TrainingRecord, is_wanted: np.ndarray) -> TrainingRecord:
    """Scores images from what is left of them: their one vector, and their worst patches."""
    normality, peaks = record.normality.copy(), record.peaks.copy()
    values = None if record.values is None else record.values.copy()
    is_wanted = is_wanted & ~record.left_out & ~np.isnan(normality)
    if record.worst_patches is not None:  # They are blank for an image of which a stored model has none.
        is_wanted &= record.worst_patches.any(axis=(1, 2))
    for of_fold, rows in zip(*_fold_models(model, memory, record, is_wanted), strict=True):
        features: dict = {}
        if IMAGES in memory:
            # An image's own vector comes before those of its turned copies.
            owners, first_rows = np.unique(memory[IMAGES].owners, return_index=True)
            vectors = memory[IMAGES].vectors[first_rows[owners.searchsorted(np.flatnonzero(rows))]]
            features |= banks.image_features(model, vectors)
        if record.worst_patches is None or record.worst_places is None:
            normality[rows] = of_fold.score_features(features).normality
            continue
        features["patches"] = record.worst_patches[rows, None]
        details = of_fold.score_features(features)
        grid = feature_shapes(model.method.extractor, model.image_size)["patches"].shape[1]
        maps = np.ones((rows.sum(), grid**2 + 1), np.float32)
        np.put_along_axis(maps, record.worst_places[rows], details.by_patch[:, 0], axis=1)
        maps = maps[:, :-1].reshape(-1, grid, grid)
        worst = image_score(smoothed(maps) if model.plan.method.score.smooth else maps)
        if values is None:
            # Their maps are gone, so each peak is taken to move as its image's score does.
            peaks[rows] += worst - normality[rows]
            normality[rows] = worst
        else:
            values[rows] = details.values
            values[rows, auto.NAMES.index(auto.PATCHES)] = auto.as_term(1 - worst)
    return record._replace(normality=normality, peaks=peaks, values=values)


def _joined(model: Model, scales: Fitted, values: np.ndarray) -> np.ndarray:
    return np.asarray(auto.joined(model.plan.method.network.name, scales, padded(values)))[: len(values)]


def _on_one_scale(model: Model, memory: Memory, record: TrainingRecord) -> tuple[Model, TrainingRecord]:
    """`auto` with its terms weighed and scaled anew, and the record with the normality that follows."""
    if record.values is None:
        return model, record
    encoder, is_scored = model.plan.method.network.name, ~np.isnan(record.normality)
    wholes = banks.image_features(model, memory[IMAGES].vectors)["features"][:, 0]
    scales = auto.scales(record.values[is_scored & ~record.left_out]) | {"weights": auto.weights(encoder, wholes)}
    normality = np.where(is_scored, _joined(model, scales, record.values), record.normality)
    return model.replace(fitted=model.fitted | scales), record._replace(normality=normality)


def _at_the_better(model: Model, memory: Memory, searched: TrainingRecord, again: TrainingRecord) -> TrainingRecord:
    """For a model that searches. An image is scored `again` only as given, so a better viewpoint's score stands."""
    scaled, searched = _on_one_scale(model, memory, searched)
    normality, values = again.normality, again.values
    if values is not None:
        normality = _joined(model, scaled.fitted, values)
    is_better = normality > searched.normality
    if values is not None and searched.values is not None:
        values = np.where(is_better[:, None], values, searched.values)
    normality = np.where(is_better, normality, searched.normality)
    return again._replace(normality=normality, peaks=np.where(is_better, again.peaks, searched.peaks), values=values)


def _with_copies(
    model: Model, record: TrainingRecord, images: np.ndarray, features: Features
) -> tuple[Memory, np.ndarray, Features]:
    """The banks with the new images and their turned copies; and the images and features to calibrate by."""
    # The copies are as many as in one fit on all the images, and the new images get their share of them.
    wanted, new = poses.copies_wanted(record), len(images)
    count = round(wanted * new / len(record.names))
    earlier = {kind: each.with_copies(wanted - count) for kind, each in banks.memory_of(model).items()}
    originals = near_middle(model.variables["lens"], images) if count and "lens" in model.variables else images
    turned, origins = poses.turned_copies(originals, record.tolerated, count, record.aspect, model.seed)
    every = features
    if count:
        of_copies = model.features(turned, "Encoding turned copies")
        parts = [features, of_copies]
        if record.any_angle:
            # New parts will come at any angle, so the threshold must be of images at any angle.
            parts = [take_rows(of_copies, slice(new)), features, take_rows(of_copies, slice(new, None))]
            images, features = turned[:new], parts[0]
        every = join_blocks(parts, new + count)
    owners = len(record.names) - new + np.concatenate([np.arange(new), origins])
    last_serial = max((each.copies.max(initial=0) for each in earlier.values()), default=0)
    copies = np.concatenate([np.zeros(new, int), last_serial + 1 + np.arange(count)])
    folds = banks.folds_of(model, record.groups)
    memory = banks.grown(model, earlier, banks.vectors_of(every), owners=owners, copies=copies, folds=folds)
    return memory, images, features


def cross_fitted_bank(
    model: Model, record: TrainingRecord, images: np.ndarray, features: Features, rate: float
) -> Model:
    """Adds the images to the model's banks, which may be empty. They are the record's last rows."""
    memory, images, features = _with_copies(model, record, images, features)
    is_earlier = np.arange(len(record.names)) < len(record.names) - len(images)

    def scored_again(record: TrainingRecord, is_wanted: np.ndarray | bool = True) -> TrainingRecord:
        smaller = banks.without(memory, record.left_out)
        again = _scored_again(model, smaller, record, np.asarray(is_wanted))
        if model.plan.method.score.search != "none":
            again = _at_the_better(model, smaller, record, again)
        return _on_one_scale(model, smaller, again)[1]

    if len(np.unique(record.groups[~record.left_out & ~record.is_false_alarm])) > 1:
        record = _with_new_scored(model, memory, record, images, features)
        record = _in_rounds(scored_again, scored_again(record, is_earlier))
    memory = banks.without(memory, record.left_out)
    model, record = _on_one_scale(banks.with_memory(model, memory), memory, record)
    return calibrated(model, record, rate)
