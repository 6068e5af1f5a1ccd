"""Fitting a model that has a threshold: every calibration score is of an image that the scorer has not seen."""

import dataclasses
from typing import NamedTuple

import numpy as np

from rotax.config import Config
from rotax.data.resizing import resize_all
from rotax.errors import UserError
from rotax.estimation.verdicts import upright_share
from rotax.methods.registry import build_method
from rotax.pipeline.fitting import MIN_IMAGES, bare_model, fit, with_scorer
from rotax.pipeline.frozen import frozen_variables
from rotax.pipeline.model import Gallery, Model
from rotax.pipeline.stages import Stages
from rotax.progress import Progress
from rotax.scoring.conformal import images_needed
from rotax.scoring.duplicates import duplicate_groups, group_folds, thumbnail_vectors
from rotax.scoring.extraction import FeatureCache
from rotax.transforms.sets import ROTATIONS

FOLDS = 10
HELD_OUT_SHARE, MOST_HELD_OUT = 0.2, 1000
GALLERY_IMAGES, GALLERY_SIDE = 1000, 64
UP_TEST_IMAGES = 24


class Findings(NamedTuple):
    distinct: int  # Images, counting each group of duplicates once.
    suspects: list[int]  # Training images that score far below the rest, the worst first.
    has_up: bool


def check_enough(config: Config, count: int, false_alarm_rate: float, what: str = "images") -> None:
    trains = bool(build_method(config).phases)
    needed = (
        images_needed(false_alarm_rate) + MIN_IMAGES if trains else max(images_needed(false_alarm_rate), MIN_IMAGES)
    )
    if count < needed:
        split = f" ({images_needed(false_alarm_rate)} to calibrate, {MIN_IMAGES} to train)" if trains else ""
        raise UserError(
            f"A false-alarm rate of {100 * false_alarm_rate:g}% needs at least {needed} normal images{split}, and "
            f"there are {count} {what}. Add images, or allow a higher false-alarm rate."
        )


def _groups(config: Config, images: np.ndarray, rate: float, *descriptions: np.ndarray) -> np.ndarray:
    """Thumbnails find re-saved copies, whose artefacts can move features far. Features find burst shots."""
    groups = duplicate_groups(thumbnail_vectors(images, 1 if config.score.search == "none" else 4), *descriptions)
    check_enough(config, groups.max() + 1, rate, "once duplicates count as one")
    return groups


def _by_cross_fitting(
    config: Config, images: np.ndarray, rate: float, seed: int, cache: FeatureCache
) -> tuple[Model, np.ndarray, np.ndarray]:
    """Refitting a scorer on fixed features is cheap, so every image both teaches and calibrates."""
    bare = bare_model(config, frozen_variables(config.network), seed, images.shape[1])
    groups = _groups(config, images, rate, bare.descriptors(images, "Encoding", cache)[:, None])
    scores = np.empty(len(images), np.float32)
    with Progress("Calibrating", len(images)) as progress:
        for fold in group_folds(groups, FOLDS, seed):
            # Viewpoint search scores turned copies, which are never needed again, into a cache of its own.
            scores[fold] = with_scorer(bare, images[~fold], cache).score(images[fold], cache=dict(cache)).normality
            progress.advance(fold.sum())
    return with_scorer(bare, images, cache), groups, scores


def _by_holding_out(config: Config, images: np.ndarray, rate: float, seed: int) -> tuple[Model, np.ndarray, np.ndarray]:
    groups = _groups(config, images, rate)
    count = groups.max() + 1
    kept_back = max(images_needed(rate), min(round(HELD_OUT_SHARE * count), MOST_HELD_OUT))
    held_out = (np.random.default_rng(seed).permutation(count) < kept_back)[groups]
    model = fit(config, images[~held_out], Stages(config.system, seed))
    scores = np.full(len(images), np.nan, np.float32)
    scores[held_out] = model.score(images[held_out], "Calibrating").normality
    return model, groups, scores


def _has_up(model: Model, images: np.ndarray, cache: FeatureCache) -> bool:
    """Whether the model's features or plain thumbnails tell these images from their rotations."""
    turned = np.stack([model.descriptors(each, cache=cache) for each in ROTATIONS.each(images)], axis=1)
    return max(upright_share(turned), upright_share(thumbnail_vectors(images, 4))) > 0.5


def fit_calibrated(
    config: Config, images: np.ndarray, names: list[str], false_alarm_rate: float, seed: int
) -> tuple[Model, Findings]:
    """From uint8 images [N, S, S, 3], at the model's input size."""
    cache: FeatureCache = {}
    if build_method(config).phases:
        model, groups, scores = _by_holding_out(config, images, false_alarm_rate, seed)
    else:
        model, groups, scores = _by_cross_fitting(config, images, false_alarm_rate, seed, cache)

    # A group counts once, by its lowest score: the guarantee then holds whichever copy new images resemble.
    lowest = np.full(groups.max() + 1, np.nan, np.float32)
    np.fmin.at(lowest, groups, scores)
    calibration = np.sort(lowest[~np.isnan(lowest)])

    distinct = np.random.default_rng(seed).permutation(np.unique(groups, return_index=True)[1])
    shown = np.sort(distinct[:GALLERY_IMAGES])
    descriptors = model.descriptors(images[shown], cache=cache).astype(np.float16)
    thumbnails = resize_all(images[shown], min(GALLERY_SIDE, images.shape[1]))
    gallery = Gallery([names[row] for row in shown], thumbnails, descriptors)

    lower, upper = np.quantile(calibration, [0.25, 0.75])
    suspects = [int(row) for row in np.argsort(scores) if scores[row] < lower - 3 * (upper - lower)]
    unseen_first = distinct[np.argsort(np.isnan(scores[distinct]), kind="stable")]
    findings = Findings(len(distinct), suspects, _has_up(model, images[unseen_first[:UP_TEST_IMAGES]], cache))
    return dataclasses.replace(
        model, calibration=calibration, false_alarm_rate=false_alarm_rate, gallery=gallery
    ), findings
