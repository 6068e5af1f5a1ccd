"""How well a model's results agree with labels. Every figure is a fraction in [0, 1]."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from scipy import ndimage
from sklearn.metrics import average_precision_score, roc_auc_score

from rotax.detector.grouping import is_seen
from rotax.detector.results import Result
from rotax.errors import UserError
from rotax.images.defect_masks import read_mask
from rotax.images.reading import listing, map_images
from rotax.images.sources import ImageSource
from rotax.model import Model
from rotax.system.progress import warn

LEVELS = 2**16  # Pixels are counted by level, so that memory does not grow with their number.
PRO_LIMIT = 0.3  # The false-positive rate up to which MVTec AD's authors integrate the overlap.
IMAGES_AT_ONCE = 500


def without_learnt(model: Model, normal: ImageSource) -> ImageSource:
    """Images that the model has learnt would score too well, and so would any copy of them."""
    parts = (map_images(np.asarray, it, model.image_size, model.pixel_rule) for it in normal.parts(IMAGES_AT_ONCE))
    is_learnt = (
        np.concatenate([rows.spread(is_seen(model, rows.values) if rows.shapes else None) for rows in parts]) > 0
    )
    if is_learnt.all():
        raise UserError("The model has learnt every image of --normal, or a copy of it. Test on other images.")
    if learnt := normal.take(is_learnt).names:
        warn(listing(f"Left out {len(learnt)} normal image(s) that the model has learnt, or copies of them:", learnt))
    return normal.take(~is_learnt)


def by_image(normal: Sequence[Result], anomalous: Sequence[Result]) -> dict[str, float | None]:
    """The anomalous images are the positives. Recall and false alarms are of those that have a verdict."""
    is_anomalous = [False] * len(normal) + [True] * len(anomalous)
    anomaly = -np.array([result.normality for result in (*normal, *anomalous)])

    def flagged_share(results: Sequence[Result]) -> float | None:
        is_flagged = [result.verdict == "anomalous" for result in results if result.verdict]
        return float(np.mean(is_flagged)) if is_flagged else None

    return {
        "auroc": float(roc_auc_score(is_anomalous, anomaly)),
        "average_precision": float(average_precision_score(is_anomalous, anomaly)),
        "recall": flagged_share(anomalous),
        "false_alarm_rate": flagged_share(normal),
    }


def pixel_figures(pairs: Iterable[tuple[np.ndarray, np.ndarray]], low: float, high: float) -> dict[str, float]:
    """For anomaly maps with values from `low` to `high`, each with its bool mask. NaN pixels are not counted.

    AUPRO (Bergmann et al., "The MVTec Anomaly Detection Dataset") weighs every connected defect alike.
    """
    sound, defective, by_region = np.zeros((3, LEVELS))
    for anomaly, mask in pairs:
        is_counted = ~np.isnan(anomaly)
        mask = mask & is_counted
        # Level 0 is the most anomalous, so that cumulative sums follow a falling threshold.
        levels = np.nan_to_num(high - anomaly) * ((LEVELS - 1) / (high - low or 1))
        levels = levels.clip(0, LEVELS - 1).astype(np.int32)
        regions = ndimage.label(mask, np.ones((3, 3)))[0][mask]
        sound += np.bincount(levels[~mask & is_counted], minlength=LEVELS)
        defective += np.bincount(levels[mask], minlength=LEVELS)
        by_region += np.bincount(levels[mask], 1 / np.bincount(regions)[regions], LEVELS)
    if not defective.any():
        raise UserError("The masks mark no pixel as defective in what the model inspects.")
    false_rate, true_rate, overlap = (np.append(0, it.cumsum() / it.sum()) for it in (sound, defective, by_region))
    within = false_rate < PRO_LIMIT
    curve = np.append(overlap[within], np.interp(PRO_LIMIT, false_rate, overlap))
    return {
        "pixel_auroc": float(np.trapezoid(true_rate, false_rate).clip(0, 1)),
        "aupro": float((np.trapezoid(curve, np.append(false_rate[within], PRO_LIMIT)) / PRO_LIMIT).clip(0, 1)),
    }


def by_pixel(model: Model, results: Sequence[Result], masks: Mapping[str, Path]) -> dict[str, float]:
    """At each image's own size, within the model's region. `masks` are by name; an image without one is sound."""

    def pair(result: Result) -> tuple[np.ndarray, np.ndarray]:
        assert result.patches is not None
        anomaly = model.canvas.anomaly_map(result.patches, result.shape)
        anomaly[~model.canvas.region_mask(result.shape)] = np.nan
        return anomaly, read_mask(masks[result.name]) if result.name in masks else np.zeros(result.shape, bool)

    patches = np.array([result.patches for result in results])
    return pixel_figures(map(pair, results), low=1 - patches.max(), high=1 - patches.min())
