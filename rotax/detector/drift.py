"""Whether a run of images scores lower, as a whole, than the normal images that a model was calibrated on.

Both tests use ranks alone, so they allow for the calibration set being a finite sample too.
"""

from typing import NamedTuple

import numpy as np
from scipy import stats

from rotax.scoring.conformal import p_values

FEWEST_IMAGES = 10
# So many of a run's least normal images may be real defects, and are set aside: three, or 6% of a longer run.
DEFECTS, DEFECT_SHARE = 3, 0.06
# Together, the two tests take at most 4% of the runs of good parts for drift.
SHIFT_LEVEL, FLAGGED_LEVEL = 0.035, 0.005
# In a long run the slightest change is significant, so it must also be large enough to matter.
HIGHEST_MEAN_P_VALUE, LEAST_RATE_FACTOR = 0.45, 2


class Drift(NamedTuple):
    detected: bool
    message: str


def _lies_lower(calibration: np.ndarray, normality: np.ndarray) -> bool:
    """The test of Mann and Whitney, which notices a small shift of every score."""
    test = stats.mannwhitneyu(normality, calibration, alternative="less", method="asymptotic")
    return bool(
        test.pvalue <= SHIFT_LEVEL and test.statistic < HIGHEST_MEAN_P_VALUE * len(normality) * len(calibration)
    )


def _too_many_flagged(calibration: np.ndarray, normality: np.ndarray, rate: float) -> bool:
    """The count of new scores below the k-th lowest of n is beta-binomial with (k, n + 1 - k)."""
    flagged = int((p_values(calibration, normality) <= rate).sum())
    rank = max(int(rate * (len(calibration) + 1) + 1e-9), 1)
    chance = stats.betabinom.sf(flagged - 1, len(normality), rank, len(calibration) + 1 - rank)
    return bool(chance <= FLAGGED_LEVEL and flagged >= LEAST_RATE_FACTOR * rate * len(normality))


def find_drift(calibration: np.ndarray | None, normality: np.ndarray, false_alarm_rate: float | None) -> Drift:
    """For a model's ascending calibration scores and rate, and a run's scores [N]. NaNs are passed over."""
    if calibration is None or false_alarm_rate is None:
        return Drift(False, "Drift was not checked: this model has no calibration set.")
    normality = np.sort(normality[~np.isnan(normality)])
    if len(normality) < FEWEST_IMAGES:
        return Drift(False, f"Drift was not checked: that takes {FEWEST_IMAGES} images.")

    rest = normality[max(DEFECTS, int(DEFECT_SHARE * len(normality))) :]
    if not (_lies_lower(calibration, rest) or _too_many_flagged(calibration, rest, false_alarm_rate)):
        return Drift(False, "No drift: these images score much as the training images did.")
    p = p_values(calibration, normality)
    return Drift(
        True,
        f"Drift: these {len(p)} images score lower than the training images did. Their mean p-value is "
        f"{p.mean():.2f}, where good parts give 0.5, and {(p <= false_alarm_rate).mean():.0%} fall below the "
        f"threshold for {100 * false_alarm_rate:g}% false alarms. Unless many are defective, check the camera's "
        "focus, light and position. If the change is here to stay, add good images with `rotax update --good`, "
        "or fit again.",
    )
