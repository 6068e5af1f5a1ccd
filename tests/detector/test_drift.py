"""How often a run is called drift, for scores with a known distribution."""

import numpy as np
import pytest
from scipy import stats

from rotax.detector.drift import find_drift
from rotax.scoring.conformal import Calibration

TRIPLING_SHIFT = stats.norm.ppf(0.15) - stats.norm.ppf(0.05)


def drift_of(scores, run, digests=None):
    rows = list(range(len(run)))
    return find_drift(Calibration(scores, rate=0.05), run, list(map(str, rows)), digests or rows)


def share_called_drift(rng, make_run, calibration_size=200, runs=400):
    calibrations = np.sort(rng.standard_normal((runs, calibration_size)), axis=1)
    return np.mean([bool(drift_of(calibration, make_run()).stretches) for calibration in calibrations])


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
    assert not drift_of(calibration, rng.standard_normal(5000) - 0.2).stretches


@pytest.mark.parametrize("start", [0, 200, 470])
def test_thirty_flagged_in_a_row_among_five_hundred_are_found_where_they_lie(rng, start):
    calibration, run = np.sort(rng.standard_normal(200)), rng.standard_normal(500)
    run[start : start + 30] -= 6
    (stretch,) = drift_of(calibration, run).stretches
    assert abs(int(stretch.first) - start) <= 3 and abs(int(stretch.last) - (start + 29)) <= 3
    assert not drift_of(calibration, rng.permutation(run)).stretches


def test_a_frozen_camera_is_found_even_without_a_threshold_and_its_frames_count_once(rng):
    calibration, digests = np.sort(rng.standard_normal(200)), [0, 0, *range(1, 29), *[29] * 40]
    run = np.append(rng.standard_normal(29), -3)[digests]
    for given in (calibration, calibration[:3]):
        drift = drift_of(given, run, digests=digests)
        assert drift.stretches == [("frozen", "30", "69", 40)]


def test_a_short_run_is_not_checked():
    assert not drift_of(np.arange(99.0), np.full(9, -1.0)).stretches
    assert not drift_of(np.arange(99.0), np.empty(0)).stretches
