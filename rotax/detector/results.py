"""Scoring a source of images, with each image's result as soon as it is known."""

import bisect
import collections
import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy

from rotax.detector.drift import Drift, find_drift
from rotax.errors import UserError
from rotax.images.decoding import Picture
from rotax.images.framing import Shape
from rotax.images.reading import CAVEAT, Rows, blocks_of, can_be_judged, is_read
from rotax.images.sources import ImageSource
from rotax.methods import auto
from rotax.model import Model
from rotax.scoring.conformal import Calibration

MOST_SHOWN = 200  # Images in a gallery of a report.
WORST_SHARE = 0.01  # Of an image's patches, whose mean is its score.


class Box(NamedTuple):
    """In pixels of the upright frame, as Pillow's `crop` takes it: `right` and `bottom` lie just outside."""

    left: int
    top: int
    right: int
    bottom: int


@dataclasses.dataclass(frozen=True, eq=False)
class Result:
    """What a detector finds in one image.

    Attributes:
        name: the file's path, or the index of an image in memory.
        status: "ok", a caveat about the image, or why it could not be read.
        normality: the score. Higher is more normal; NaN for an unreadable file.
        p_value: about the share of normal images that score no higher; NaN where there is none.
        verdict: "normal" or "anomalous"; "" for an unreadable file, another camera's, or without a threshold.
        term: what flagged it: "whole image", "patches" or "texture". "" if none did, and for other methods.
        map: float [H, W] at the image's own size, higher where it is anomalous; None for a method without maps.
        mask: bool [H, W], the predicted defects. It marks something exactly when the verdict is "anomalous",
            and is None without a verdict.
        boxes: round each connected part of the mask, the most anomalous first.
    """

    name: str
    status: str
    normality: float = math.nan
    p_value: float = math.nan
    verdict: str = ""
    term: str = ""
    map: np.ndarray | None = dataclasses.field(default=None, repr=False)
    mask: np.ndarray | None = dataclasses.field(default=None, repr=False)
    boxes: list[Box] = dataclasses.field(default_factory=list)
    # What the map and a report's card are made from. Only `with_map` makes the map, which is large.
    picture: Picture = dataclasses.field(default=b"", repr=False)
    shape: Shape = dataclasses.field(default=(0, 0), repr=False)  # The image's own.
    patches: np.ndarray | None = dataclasses.field(default=None, repr=False)  # Their normality, if there are maps.
    descriptor: np.ndarray | None = dataclasses.field(default=None, repr=False)
    digest: int = dataclasses.field(default=0, repr=False)  # Equal for equal pixels.

    @property
    def is_scored(self) -> bool:
        return is_read(self.status)


def _results(model: Model, block: Rows) -> list[Result]:
    files = zip(block.source.names, block.status, block.source.pictures, strict=True)
    results = [Result(name, status, picture=picture) for name, status, picture in files]
    if not block.shapes:
        return results
    features = None if model.plan.patches.size else model.features(block.values)
    scores = model.score(block.values, features=features)
    (p_values, verdicts), terms = model.calibration.judge(scores.normality), model.blamed(scores)
    for index, row in enumerate(block.readable):
        status, is_judged = block.status[row], can_be_judged(block.status[row])
        if caveat := model.calibration.caveat:
            status = CAVEAT + caveat if status == "ok" else f"{status}; {caveat}"
        results[row] = dataclasses.replace(
            results[row],
            status=status,
            normality=float(scores.normality[index]),
            p_value=(p_values[index] or math.nan) if is_judged else math.nan,
            verdict=verdicts[index] if is_judged else "",
            term=terms[index] if is_judged and verdicts[index] == "anomalous" else "",
            shape=block.shapes[index],
            patches=scores.maps[index] if scores.maps.ndim == 3 else None,
            descriptor=np.asarray(features["descriptor"][index]) if features else None,
            digest=hash(block.values[index].tobytes()),
        )
    return results


def score_each(model: Model, source: ImageSource) -> Iterator[Result]:
    """One result for every image, in order."""
    for block in blocks_of(source, model.image_size, model.pixel_rule, "Scoring"):
        yield from _results(model, block)


def predicted_mask(anomaly: np.ndarray, found: Result, pixel_threshold: float, region: np.ndarray) -> np.ndarray:
    """bool [H, W]. The verdict decides whether anything is marked, and the map decides what."""
    if found.verdict != "anomalous":
        return np.zeros(anomaly.shape, bool)
    mask = (anomaly > pixel_threshold) & region
    if found.term == auto.WHOLE or (found.term == auto.TEXTURE and not mask.any()):
        return region  # No one place is to blame.
    if mask.any() or not region.any():
        return mask
    # A wide, faint defect can flag an image though no one pixel stands out.
    return (anomaly >= np.quantile(anomaly[region], 1 - WORST_SHARE)) & region


def boxes_round(mask: np.ndarray, anomaly: np.ndarray) -> list[Box]:
    """One for each connected part of the mask, in falling order of the map's peak in it."""
    labels, _ = scipy.ndimage.label(mask, np.ones((3, 3)))
    peaks = {}
    for label, (rows, columns) in enumerate(scipy.ndimage.find_objects(labels), 1):
        box = Box(left=columns.start, top=rows.start, right=columns.stop, bottom=rows.stop)
        peaks[box] = anomaly[rows, columns][labels[rows, columns] == label].max()
    return sorted(peaks, key=lambda box: -peaks[box])


def with_map(model: Model, result: Result, shape: Shape | None = None) -> Result:
    """At the image's own size, or at that of a smaller picture of it. One with a verdict gets its mask too."""
    if result.patches is None:
        return result
    shape = shape or result.shape
    anomaly, pixel_threshold = model.canvas.anomaly_map(result.patches, shape), model.calibration.pixel_threshold
    if pixel_threshold is None or not result.verdict:
        return dataclasses.replace(result, map=anomaly)
    mask = predicted_mask(anomaly, result, pixel_threshold, model.canvas.region_mask(shape))
    return dataclasses.replace(result, map=anomaly, mask=mask, boxes=boxes_round(mask, anomaly))


class Tally:
    """What a summary and a report need of any number of results."""

    def __init__(self) -> None:
        self.results: list[Result] = []  # Without their arrays.
        self.least_normal: list[Result] = []

    def add(self, result: Result) -> None:
        self.results.append(dataclasses.replace(result, patches=None, descriptor=None))
        if result.is_scored:
            bisect.insort(self.least_normal, result, key=lambda each: each.normality)
            del self.least_normal[MOST_SHOWN:]

    def drift(self, calibration: Calibration) -> Drift:
        run = [result for result in self.results if can_be_judged(result.status)]
        normality = np.array([result.normality for result in run])
        return find_drift(calibration, normality, [result.name for result in run], [result.digest for result in run])

    @property
    def counts(self) -> dict[str, int]:
        verdicts = collections.Counter(result.verdict for result in self.results if result.is_scored)
        return {
            "images": len(self.results),
            "scored": verdicts.total(),
            "normal": verdicts["normal"],
            "anomalous": verdicts["anomalous"],
            "no_verdict": verdicts[""],
            "unreadable": len(self.results) - verdicts.total(),
            "with_caveats": sum(result.status.startswith(CAVEAT) for result in self.results),
        }

    def headline(self, calibration: Calibration) -> str:
        counts = self.counts
        scored = "Scored {scored} of {images} images".format_map(counts)
        if calibration.threshold is None:
            return f"{scored}. {calibration.why_no_threshold}"
        unjudged = f", {counts['no_verdict']} without a verdict" if counts["no_verdict"] else ""
        return f"{scored}: {counts['anomalous']} anomalous, {counts['normal']} normal{unjudged}."


def check_has_maps(model: Model) -> None:
    if not model.has_maps:
        raise UserError(f"{model.plan.method.name} has no maps: it scores whole images. Use the default method.")
