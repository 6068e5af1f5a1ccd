"""The orientation audit of a folder: a verdict on each image, and which augmentations are safe."""

import dataclasses
import os
from typing import Any, NamedTuple

import numpy as np

from rotax.auditing.transformation_estimator import StageTwo
from rotax.auditing.verdicts import MIN_IMAGES, SAFE_SHARE, judge
from rotax.images.reading import check_count
from rotax.images.sources import ImageSource
from rotax.transforms.sets import HORIZONTAL_FLIP, ROTATIONS, VERTICAL_FLIP
from rotax.two_sides.interface import as_encoder, outside_plan

FLIP_IMAGES = 200


class Advice(NamedTuple):
    transformation: str
    safe: bool
    evidence: str

    def __str__(self) -> str:
        return f"{self.transformation}: {'safe' if self.safe else 'not safe'} as augmentation. {self.evidence}"


@dataclasses.dataclass(frozen=True, eq=False)
class Audit:
    """For N images. Angles are counter-clockwise degrees.

    Attributes:
        paths: each file's path, or the index of an image in memory.
        status: "ok", a caveat about the image, or why it could not be read.
        verdicts: [N] of "upright", "turned", "orientation-free" or "unsure"; "" for an unreadable file.
        fix_degrees: [N], the turn that rights a "turned" image; 0 for every other.
        likeliest_degrees: [N], the turn under which each image fits the set best, however weak the evidence.
        probabilities: [N, 4], for turns of 0, 90, 180 and 270 degrees; NaN for an unreadable file.
        advice: for rotations and flips, whether each is safe as augmentation.
    """

    paths: list[str] = dataclasses.field(repr=False)
    status: list[str] = dataclasses.field(repr=False)
    verdicts: np.ndarray
    fix_degrees: np.ndarray
    likeliest_degrees: np.ndarray = dataclasses.field(repr=False)
    probabilities: np.ndarray = dataclasses.field(repr=False)
    advice: list[Advice]


def _advice(transformation: str, share: float) -> Advice:
    evidence = f"{share:.0%} of the images look as typical afterwards; safe needs {SAFE_SHARE:.0%}."
    return Advice(transformation, bool(share >= SAFE_SHARE), evidence)


def audit(
    images: Any,
    reference: Any = None,
    *,
    encoder: Any = "dinov2-small",
    image_size: int | None = None,
    weights: str | os.PathLike[str] | None = None,
    seed: int = 0,
) -> Audit:
    """Finds the turned images of a set, and which rotations and flips are safe as augmentation.

    Args:
        images: anything that `Detector` takes. "Upright" is their majority's pose.
        reference: trusted upright images, which then define "upright", and which the advice is about.
        encoder, image_size, weights, seed: as for `TransformationEstimator`.
    """
    source = ImageSource.of(images)
    trusted = source if reference is None else ImageSource.of(reference)
    plan = outside_plan(encoder, image_size, weights, seed)
    chosen, rule = as_encoder(encoder, plan, trusted, image_size), trusted.survey().rule
    caching = dataclasses.replace(chosen, cache={})  # The flips are compared with the same unchanged images.
    rows, rotations = StageTwo(plan, caching, ROTATIONS).fit(trusted, rule)
    advice = [
        _advice("Rotation by 90 and 270 degrees", rotations.wins[[1, 3]].mean()),
        _advice("Rotation by 180 degrees", rotations.wins[2]),
    ]
    # A mirror image of a turned picture would blur the answer, so flips are tried on the others.
    in_place = rows.readable[judge(rotations.held_out)[0] != "turned"]
    sample = np.random.default_rng(0).permutation(in_place if len(in_place) >= MIN_IMAGES else rows.readable)
    for flip, label in ((HORIZONTAL_FLIP, "Horizontal flip"), (VERTICAL_FLIP, "Vertical flip")):
        _, flips = StageTwo(plan, caching, flip).fit(trusted.take(sample[:FLIP_IMAGES]), rule)
        advice.append(_advice(label, flips.wins[1]))

    if reference is None:
        rows = rows._replace(values=rotations.held_out)
    else:
        rows = StageTwo(plan, chosen, ROTATIONS).predict(rotations.estimator, source, source.survey().rule)
        check_count(len(rows.values), 1, "An audit")
    verdicts, (turns, likeliest) = np.full(len(source), "", "U16"), np.zeros((2, len(source)), int)
    verdicts[rows.readable], turns[rows.readable] = judge(rows.values)
    likeliest[rows.readable] = rows.values.argmax(axis=1)
    return Audit(source.names, rows.status, verdicts, 90 * turns, 90 * likeliest, rows.spread(), advice)
