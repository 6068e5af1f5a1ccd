"""Scoring a source of images, with each image's result as soon as it is known."""

import bisect
import collections
import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from rotax.detector.drift import Drift, find_drift
from rotax.detector.inspection import Inspection, boxes_round, predicted_mask
from rotax.errors import UserError
from rotax.images.decoding import Picture
from rotax.images.framing import Shape
from rotax.images.reading import CAVEAT, Rows, blocks_of, can_be_judged, is_read
from rotax.images.sources import ImageSource
from rotax.model import Model
from rotax.scoring.conformal import Calibration

MOST_SHOWN = 200  # Images in a gallery of a report.


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(Inspection):
    """With what its map and its card in a report are made from. Only `with_map` makes the map, which is large."""

    picture: Picture
    shape: Shape = (0, 0)  # The image's own.
    patches: np.ndarray | None = None  # Their normality, where the method has it.
    descriptor: np.ndarray | None = None
    digest: int = 0  # Equal for equal pixels.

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
