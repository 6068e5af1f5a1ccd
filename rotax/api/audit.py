"""The orientation audit of a folder: a verdict on each image, and which augmentations the set already contains."""

from typing import NamedTuple

import numpy as np

from rotax.api.reading import Rows, check_count
from rotax.api.transformation_estimator import fit_source, predict_source
from rotax.config import Config, changed
from rotax.data.sources import ImageSource
from rotax.estimation.verdicts import MIN_IMAGES, SAFE_SHARE, judge
from rotax.scoring.extraction import FeatureCache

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


def audit(config: Config, source: ImageSource, reference: ImageSource | None = None) -> Audit:
    """ "Upright" is the majority pose of `reference`, or else of `source` itself. The advice is about that set too."""
    trusted = reference or source
    value_range = trusted.value_range()
    cache: FeatureCache = {}
    rows, rotations = fit_source(config, trusted, value_range, cache)
    advice = [
        _advice("Rotation by 90 and 270 degrees", rotations.wins[[1, 3]].mean()),
        _advice("Rotation by 180 degrees", rotations.wins[2]),
    ]
    # A mirror image of a turned picture would blur the answer, so flips are tried on the others.
    in_place = rows.readable[judge(rotations.held_out)[0] != "turned"]
    sample = np.random.default_rng(0).permutation(in_place if len(in_place) >= MIN_IMAGES else rows.readable)
    for name, label in (("hflip", "Horizontal flip"), ("vflip", "Vertical flip")):
        flip_config = changed(config, stage2={"transformations": name})
        advice.append(
            _advice(label, fit_source(flip_config, trusted.take(sample[:FLIP_IMAGES]), value_range, cache)[1].wins[1])
        )

    if reference:
        rows = predict_source(config, rotations.estimator, source, source.value_range())
        check_count(len(rows.values), 1, "An audit")
    else:
        rows = rows._replace(values=rotations.held_out)
    verdicts, turns = judge(rows.values)
    return Audit(rows, verdicts, 90 * turns, advice)
