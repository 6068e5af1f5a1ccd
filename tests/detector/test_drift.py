"""How often a run is called drift, for scores with a known distribution."""

import numpy as np
import pytest
from scipy import stats

from rotax.detector.drift import find_drift

TRIPLING_SHIFT = stats.norm.ppf(0.15) - stats.norm.ppf(0.05)


def share_called_drift(rng, make_run, calibration_size=200, runs=400):
    calibrations = np.sort(rng.standard_normal((runs, calibration_size)), axis=1)
    return np.mean([find_drift(calibration, make_run(), 0.05).detected for calibration in calibrations])


@pytest.mark.parametrize("calibration_size", [19, 200])
@pytest.mark.parametrize("defects", [0, 3])
def test_good_parts_with_a_few_defects_are_no_drift(rng, calibration_size, defects):
    def run():
        return np.append(rng.standard_normal(50), [-10] * defects)

    assert share_called_drift(rng, run, calibration_size, runs=400 if defects else 100) <= 0.05


def test_a_shift_that_triples_the_false_alarms_is_drift(rng):
    assert share_called_drift(rng, lambda: rng.standard_normal(50) - TRIPLING_SHIFT) >= 0.9


def test_many_flagged_among_very_normal_images_are_drift(rng):
    assert share_called_drift(rng, lambda: np.append(rng.standard_normal(35) + 2, [-10] * 15), runs=20) == 1


def test_a_slight_change_in_a_long_run_is_no_drift(rng):
    calibration = np.sort(rng.standard_normal(5000))
    assert not find_drift(calibration, rng.standard_normal(5000) - 0.2, 0.05).detected


def test_the_message_gives_the_figures_or_says_why_nothing_was_checked():
    calibration = np.arange(99.0)
    drift = find_drift(calibration, np.array([-1.0] * 20 + [np.nan]), 0.05)
    assert drift.detected and "these 20 images" in drift.message and "0.01" in drift.message
    assert find_drift(calibration, np.full(9, -1.0), 0.05) == (False, "Drift was not checked: that takes 10 images.")
    assert "no calibration set" in find_drift(None, np.zeros(50), None).message
