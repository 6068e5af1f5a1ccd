"""Where a run of images scores lower than the normal images that a model was calibrated on, or has frozen.

The tests use ranks alone, so they allow for the calibration set being a finite sample too.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from rotax.scoring.conformal import Calibration, p_values

FEWEST_IMAGES = 10
FEWEST_FROZEN = 3  # Two equal files in a row are more often a file and its copy.
# So many of a run's least normal images may be real defects, and are set aside: three, or 6% of a longer run.
DEFECTS, DEFECT_SHARE = 3, 0.06
# Together, the three tests take at most 4.5% of the runs of good parts for drift.
SHIFT_LEVEL, FLAGGED_LEVEL, STRETCH_LEVEL = 0.035, 0.005, 0.005
# In a long run the slightest change is significant, so it must also be large enough to matter.
HIGHEST_MEAN_P_VALUE, LEAST_RATE_FACTOR = 0.45, 2
PIVOTS = (0.1, 0.25, 0.4)  # Ranks, as shares of the run, below which a gross, a clear and a slight change lie.


class Stretch(NamedTuple):
    """Consecutive images of a run."""

    kind: str  # "lower" or "frozen".
    first: str
    last: str
    images: int


class Drift(NamedTuple):
    message: str
    stretches: Sequence[Stretch] = ()  # Empty if there is none.


def too_many_flagged(calibration: np.ndarray, normality: np.ndarray, rate: float) -> bool:
    """The count of new scores below the k-th lowest of n is beta-binomial with (k, n + 1 - k)."""
    flagged = int((p_values(calibration, normality) <= rate).sum())
    rank = max(int(rate * (len(calibration) + 1) + 1e-9), 1)
    chance = scipy.stats.betabinom.sf(flagged - 1, len(normality), rank, len(calibration) + 1 - rank)
    return bool(chance <= FLAGGED_LEVEL and flagged >= LEAST_RATE_FACTOR * rate * len(normality))


def _is_low(calibration: np.ndarray, normality: np.ndarray, rate: float) -> bool:
    """By the count of flagged images, or by the test of Mann and Whitney, which notices a small shift of all."""
    rest = np.sort(normality)[max(DEFECTS, int(DEFECT_SHARE * len(normality))) :]
    test = scipy.stats.mannwhitneyu(rest, calibration, alternative="less", method="asymptotic")
    is_shifted = test.pvalue <= SHIFT_LEVEL and test.statistic < HIGHEST_MEAN_P_VALUE * len(rest) * len(calibration)
    return is_shifted or too_many_flagged(calibration, rest, rate)


def _lowest_stretch(normality: np.ndarray) -> range | None:
    """The rows that lie lower than the rest of their run, by more than the best of all stretches would by chance.

    Page's cumulative sums propose a stretch for each pivot, and its sum of ranks tests it.
    """
    count = len(normality)
    ranks = (scipy.stats.rankdata(normality) - 0.5) / count
    chances = {}
    for pivot in PIVOTS:
        sums = np.append(0, np.cumsum(pivot - ranks))
        stop = int((sums - np.minimum.accumulate(sums)).argmax())
        rows = range(int(sums[: stop + 1].argmin()), stop)
        if FEWEST_IMAGES <= len(rows) < count:
            deviation = np.sqrt(len(rows) * (1 - len(rows) / count) / 12)
            chances[rows] = scipy.stats.norm.cdf((ranks[rows] - 0.5).sum() / deviation)
    stretches_in_all = count**2 / 2
    significant = [rows for rows, chance in chances.items() if chance * stretches_in_all <= STRETCH_LEVEL]
    return min(significant, key=chances.__getitem__, default=None)


def _lower(calibration: np.ndarray, normality: np.ndarray, rate: float, names: list[str]) -> Drift:
    if len(normality) < FEWEST_IMAGES:
        return Drift(f"Drift was not checked: that takes {FEWEST_IMAGES} images.")
    rows, whole = _lowest_stretch(normality), range(len(normality))
    if rows is None or not _is_low(calibration, normality[rows], rate):
        rows = whole
    if not _is_low(calibration, normality[rows], rate):
        return Drift("No drift: these images score much as the training images did.")
    rest = np.delete(normality, rows)
    if len(rest) >= FEWEST_IMAGES and too_many_flagged(calibration, np.sort(rest)[DEFECTS:], rate):
        rows = whole
    stretch = Stretch("lower", names[rows[0]], names[rows[-1]], len(rows))
    flagged = (p_values(calibration, normality[rows]) <= rate).mean()
    message = (
        f"Drift: the {len(rows)} images from {stretch.first} to {stretch.last} score lower than the training "
        f"images did, and {flagged:.0%} fall below the threshold for {100 * rate:g}% false alarms. Either the parts "
        "or the camera changed there. If the parts are good, fit again on images from the camera as it is now."
    )
    return Drift(message, [stretch])


def find_drift(calibration: Calibration, normality: np.ndarray, names: list[str], digests: list[int]) -> Drift:
    """For a run's scores [N], in order. `digests` are equal for equal pixels: a frozen camera's frames count once."""
    repeats = [list(rows) for _, rows in itertools.groupby(range(len(normality)), digests.__getitem__)]
    firsts = [rows[0] for rows in repeats]
    lower = Drift("Drift was not checked: this model has too few calibration images.")
    if calibration.rate and calibration.rate_threshold is not None:
        lower = _lower(calibration.scores, normality[firsts], calibration.rate, [names[row] for row in firsts])
    frozen = [Stretch("frozen", names[it[0]], names[it[-1]], len(it)) for it in repeats if len(it) >= FEWEST_FROZEN]
    if not frozen:
        return lower
    longest = max(frozen, key=lambda stretch: stretch.images)
    others = f", as are {len(frozen) - 1} more stretch(es)" if len(frozen) > 1 else ""
    message = (
        f"Frozen: the {longest.images} images from {longest.first} to {longest.last} are identical{others}. "
        "Restart the camera, and inspect those parts again."
    )
    return Drift(f"{message} {lower.message}" if lower.stretches else message, [*frozen, *lower.stretches])
