"""A threshold from normal images alone, with a guaranteed false-alarm rate."""

import math

import numpy as np

from rotax.errors import UserError
from rotax.system.arguments import check_rate


def p_values(calibration: np.ndarray, normality: np.ndarray) -> np.ndarray:
    """(1 + #{calibration <= normality}) / (n + 1), for ascending calibration scores."""
    return (1 + calibration.searchsorted(normality, side="right")) / (len(calibration) + 1)


def images_needed(false_alarm_rate: float) -> int:
    """The fewest calibration scores with which a p-value can be as low as the rate."""
    return math.ceil(1 / false_alarm_rate - 1e-9) - 1


def check_can_promise(count: int, false_alarm_rate: float) -> None:
    """Refuses a rate that is too low for so many calibration scores."""
    check_rate(false_alarm_rate)
    if count < (needed := images_needed(false_alarm_rate)):
        lowest = math.ceil(1e4 / (count + 1)) / 1e4
        raise UserError(
            f"A false-alarm rate of {100 * false_alarm_rate:g}% needs {needed} distinct calibration images, "
            f"and this model has {count}. Its lowest rate is {lowest:g}."
        )


def threshold(calibration: np.ndarray, false_alarm_rate: float) -> float:
    """The normality below which, and only below which, the p-value is at most the rate."""
    reachable = np.arange(1, len(calibration) + 1) / (len(calibration) + 1) <= false_alarm_rate
    return float(calibration[max(int(reachable.sum()) - 1, 0)])
