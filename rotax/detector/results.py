"""Scoring a source of images, with each image's result as soon as it is known."""

import bisect
import collections
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rotax.errors import UserError
from rotax.images.reading import Rows, blocks_of, is_read, say_failures
from rotax.images.sources import ImageSource
from rotax.model import Model

MOST_SHOWN = 200  # Images in a gallery of a report.


class Result(NamedTuple):
    """Of a file that could not be read, only the first three are known."""

    row: int
    name: str
    status: str
    normality: float | None = None
    p_value: float | None = None
    verdict: str = ""
    shape: tuple[int, int] = (0, 0)  # The image's own.
    angle: float = 0.0  # That viewpoint search chose.
    map: np.ndarray | None = None  # Normality by patch, where the method has it.
    descriptor: np.ndarray | None = None


def score_each(model: Model, source: ImageSource) -> Iterator[Result]:
    """One result for every image, in order."""
    status: list[str] = []
    for block in blocks_of(source, model.image_size, model.pixel_rule, "Scoring"):
        found: Iterator[tuple] = iter(())
        if len(block.images):
            features = None if model.plan.patches.size else model.features(block.images)
            normality, angles, maps = model.score(block.images, features=features)
            nothing = [None] * len(normality)
            extras = maps if maps.ndim == 3 else nothing, features["descriptor"] if features else nothing
            found = zip(normality.tolist(), *model.judge(normality), block.shapes, angles, *extras, strict=True)
        for row, its_status in zip(block.rows, block.status, strict=True):
            yield Result(row, source.names[row], its_status, *(next(found) if is_read(its_status) else ()))
        status += block.status
    say_failures(source, Rows(np.empty(0), status))


class Tally:
    """What a summary and a report need of any number of results."""

    def __init__(self) -> None:
        self.normality: list[float] = []
        self.verdicts: collections.Counter[str] = collections.Counter()
        self.statuses: list[str] = []
        self.least_normal: list[Result] = []

    def add(self, result: Result) -> None:
        self.statuses.append(result.status)
        if result.normality is None:
            return
        self.normality.append(result.normality)
        self.verdicts[result.verdict] += 1
        bisect.insort(self.least_normal, result, key=lambda each: each.normality or 0)
        del self.least_normal[MOST_SHOWN:]


def check_has_maps(model: Model) -> None:
    if not model.has_maps:
        raise UserError(f"{model.plan.method.name} scores whole images, and has no maps. Fit with the method patch.")
