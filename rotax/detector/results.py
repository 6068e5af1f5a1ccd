"""Scoring a source of images, with each image's result as soon as it is known."""

import bisect
import collections
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rotax.detector.drift import Drift, find_drift
from rotax.errors import UserError
from rotax.images.reading import CAVEAT, Block, Rows, blocks_of, can_be_judged, is_read, say_failures
from rotax.images.sources import ImageSource
from rotax.model import Model
from rotax.scoring.conformal import Calibration

MOST_SHOWN = 200  # Images in a gallery of a report.


class Result(NamedTuple):
    """Of a file that could not be read, only the first three are known."""

    row: int
    name: str
    status: str
    normality: float | None = None
    p_value: float | None = None
    verdict: str = ""
    term: str = ""  # That flagged it.
    shape: tuple[int, int] = (0, 0)  # The image's own.
    angle: float = 0.0  # That viewpoint search chose.
    map: np.ndarray | None = None  # Normality by patch, where the method has it.
    descriptor: np.ndarray | None = None
    digest: int = 0  # Equal for equal pixels.


def _score_block(model: Model, source: ImageSource, block: Block) -> dict[int, Result]:
    """The results of its readable images, by row."""
    readable = [(row, status) for row, status in zip(block.rows, block.status, strict=True) if is_read(status)]
    if not readable:
        return {}
    features = None if model.plan.patches.size else model.features(block.images)
    scores = model.score(block.images, features=features)
    p_values, verdicts = model.calibration.judge(scores.normality)
    terms, results = model.blamed(scores), {}
    for index, (row, status) in enumerate(readable):
        is_judged = can_be_judged(status)
        if caveat := model.calibration.caveat:
            status = CAVEAT + caveat if status == "ok" else f"{status}; {caveat}"
        results[row] = Result(
            row=row,
            name=source.names[row],
            status=status,
            normality=float(scores.normality[index]),
            p_value=p_values[index] if is_judged else None,
            verdict=verdicts[index] if is_judged else "",
            term=terms[index] if is_judged and verdicts[index] == "anomalous" else "",
            shape=block.shapes[index],
            angle=float(scores.angles[index]),
            map=scores.maps[index] if scores.maps.ndim == 3 else None,
            descriptor=np.asarray(features["descriptor"][index]) if features else None,
            digest=hash(block.images[index].tobytes()),
        )
    return results


def score_each(model: Model, source: ImageSource) -> Iterator[Result]:
    """One result for every image, in order."""
    statuses: list[str] = []
    for block in blocks_of(source, model.image_size, model.pixel_rule, "Scoring"):
        scored = _score_block(model, source, block)
        for row, status in zip(block.rows, block.status, strict=True):
            yield scored.get(row) or Result(row, source.names[row], status)
        statuses += block.status
    say_failures(source, Rows(np.empty(0), statuses))


class Tally:
    """What a summary and a report need of any number of results."""

    def __init__(self) -> None:
        self.normality: list[float] = []
        self.verdicts: collections.Counter[str] = collections.Counter()
        self.statuses: list[str] = []
        self.least_normal: list[Result] = []
        self._run: list[Result] = []  # Those from the model's camera, without their arrays.

    def add(self, result: Result) -> None:
        self.statuses.append(result.status)
        if result.normality is None:
            return
        self.normality.append(result.normality)
        self.verdicts[result.verdict] += 1
        if can_be_judged(result.status):
            self._run.append(result._replace(map=None, descriptor=None))
        bisect.insort(self.least_normal, result, key=lambda each: each.normality or 0)
        del self.least_normal[MOST_SHOWN:]

    def drift(self, calibration: Calibration) -> Drift:
        names, digests = [result.name for result in self._run], [result.digest for result in self._run]
        return find_drift(calibration, np.array([result.normality for result in self._run]), names, digests)

    @property
    def counts(self) -> dict[str, int]:
        return {
            "images": len(self.statuses),
            "scored": len(self.normality),
            "normal": self.verdicts["normal"],
            "anomalous": self.verdicts["anomalous"],
            "no_verdict": self.verdicts[""],
            "unreadable": len(self.statuses) - len(self.normality),
            "with_caveats": sum(status.startswith(CAVEAT) for status in self.statuses),
        }


def check_has_maps(model: Model) -> None:
    if not model.has_maps:
        raise UserError(f"{model.plan.method.name} has no maps: it scores whole images. Use the default method.")
