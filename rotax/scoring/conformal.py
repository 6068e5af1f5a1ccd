"""A threshold from normal images alone, with a guaranteed false-alarm rate."""

import math
from typing import NamedTuple

import numpy as np

from rotax.errors import UserError
from rotax.system.arguments import check_rate


def p_values(calibration: np.ndarray, normality: np.ndarray) -> np.ndarray:
    """(1 + #{calibration <= normality}) / (n + 1), for ascending calibration scores."""
    return (1 + calibration.searchsorted(normality, side="right")) / (len(calibration) + 1)


def images_needed(false_alarm_rate: float) -> int:
    """The fewest calibration scores with which a p-value can be as low as the rate."""
    return math.ceil(1 / false_alarm_rate - 1e-9) - 1


def threshold(calibration: np.ndarray, false_alarm_rate: float) -> float:
    """The normality below which, and only below which, the p-value is at most the rate."""
    reachable = np.arange(1, len(calibration) + 1) / (len(calibration) + 1) <= false_alarm_rate
    return float(calibration[max(int(reachable.sum()) - 1, 0)])


class Calibration(NamedTuple):
    """What turns normality into verdicts. A benchmark's model has an empty one."""

    scores: np.ndarray = np.empty(0, np.float32)  # Ascending, of normal images that the model did not learn from.
    peaks: np.ndarray = np.empty(0, np.float32)  # Likewise of their least normal pixels, where there are maps.
    rate: float | None = None  # Of false alarms.
    own_threshold: float | None = None  # One that the user has set, in place of the rate's.
    caveat: str = ""  # Why its verdicts do not keep the rate, if they do not.

    def at_rate(self, rate: float) -> "Calibration":
        """With the threshold for another rate, which it must have enough scores to promise."""
        if self.rate is None:
            raise UserError(self.why_no_threshold)
        check_rate(rate)
        if (count := len(self.scores)) < (needed := images_needed(rate)):
            lowest = math.ceil(1e4 / (count + 1)) / 1e4
            raise UserError(
                f"A false-alarm rate of {100 * rate:g}% needs {needed} distinct calibration images, "
                f"and this model has {count}. Its lowest rate is {lowest:g}."
            )
        return self._replace(rate=float(rate), own_threshold=None)

    @property
    def rate_threshold(self) -> float | None:
        """None if there are too few scores to promise the rate."""
        if self.rate is None or len(self.scores) < images_needed(self.rate):
            return None
        return threshold(self.scores, self.rate)

    @property
    def threshold(self) -> float | None:
        """The normality below which an image is anomalous."""
        return self.rate_threshold if self.own_threshold is None else self.own_threshold

    @property
    def why_no_threshold(self) -> str:
        if self.rate is None:
            return "A benchmark's model has no threshold. Use its scores, or fit a detector."
        missing = images_needed(self.rate) - len(self.scores)  # A lone image has no score, even after an update.
        return (
            f"This model gives scores, but no verdicts: a false-alarm rate of {100 * self.rate:g}% needs "
            f"{missing} more distinct good image(s). Add them, allow a higher rate, or set a threshold."
        )

    @property
    def pixel_threshold(self) -> float | None:
        """The value of the anomaly map that normal images pass anywhere no more often than they are flagged."""
        if self.threshold is None:
            return None
        if not len(self.peaks):
            return 1 - self.threshold
        if self.rate is not None and self.own_threshold is None:
            return 1 - threshold(self.peaks, self.rate)
        # A threshold that is set by hand takes the peak of its own rank, and moves it on beyond the ranks.
        beyond = self.threshold - np.clip(self.threshold, self.scores[0], self.scores[-1])
        return 1 - float(np.interp(self.threshold, self.scores, self.peaks) + beyond)

    def judge(self, normality: np.ndarray) -> tuple[list[float | None], list[str]]:
        """Each score's p-value and verdict; None and "" where there are no scores, or is no threshold."""
        chances, verdicts = [None] * len(normality), [""] * len(normality)
        if len(self.scores):
            chances = p_values(self.scores, normality).tolist()
        if self.threshold is not None:
            verdicts = np.where(normality.astype(float) >= self.threshold, "normal", "anomalous").tolist()
        return chances, verdicts  # type: ignore[return-value]
