"""The orientation audit of a folder: a verdict on each image, and which augmentations the set already contains."""

from typing import NamedTuple

import numpy as np

from rotax.api.transformation_estimator import Study
from rotax.data.sources import ImageSource
from rotax.plan import Plan
from rotax.reading import Rows, check_count
from rotax.scoring.extraction import FeatureCache
from rotax.transforms.sets import HORIZONTAL_FLIP, ROTATIONS, VERTICAL_FLIP
from rotax.two_sides.encoders import Encoder
from rotax.two_sides.verdicts import MIN_IMAGES, SAFE_SHARE, judge

FLIP_IMAGES = 200


class Advice(NamedTuple):
    transformation: str
    safe: bool
    evidence: str


class Audit(NamedTuple):
    rows: Rows  # The probabilities [readable, 4].
    verdicts: np.ndarray
    fix_degrees: np.ndarray
    advice: list[Advice]


def _advice(transformation: str, share: float) -> Advice:
    evidence = (
        f"{share:.0%} of the images fit the set at least as well afterwards; about half would if it made no difference."
    )
    return Advice(transformation, bool(share >= SAFE_SHARE), evidence)


def audit(plan: Plan, encoder: Encoder, source: ImageSource, reference: ImageSource | None = None) -> Audit:
    """ "Upright" is the majority pose of `reference`, or else of `source` itself. The advice is about that set too."""
    trusted = reference or source
    value_range = trusted.value_range()
    cache: FeatureCache = {}
    study = Study(plan, encoder, ROTATIONS)
    rows, rotations = study.fit(trusted, value_range, cache)
    advice = [
        _advice("Rotation by 90 and 270 degrees", rotations.wins[[1, 3]].mean()),
        _advice("Rotation by 180 degrees", rotations.wins[2]),
    ]
    # A mirror image of a turned picture would blur the answer, so flips are tried on the others.
    in_place = rows.readable[judge(rotations.held_out)[0] != "turned"]
    sample = np.random.default_rng(0).permutation(in_place if len(in_place) >= MIN_IMAGES else rows.readable)
    for flip, label in ((HORIZONTAL_FLIP, "Horizontal flip"), (VERTICAL_FLIP, "Vertical flip")):
        _, flips = Study(plan, encoder, flip).fit(trusted.take(sample[:FLIP_IMAGES]), value_range, cache)
        advice.append(_advice(label, flips.wins[1]))

    if reference:
        rows = study.predict(rotations.estimator, source, source.value_range())
        check_count(len(rows.values), 1, "An audit")
    else:
        rows = rows._replace(values=rotations.held_out)
    verdicts, turns = judge(rows.values)
    return Audit(rows, verdicts, 90 * turns, advice)
