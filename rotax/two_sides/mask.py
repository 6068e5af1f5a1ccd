"""The estimate of p(T x), and the mask that follows from it."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rotax.errors import UserError

TIE = 1e-4  # A copy that is identical to its image can be less likely by so much, from rounding alone.


@dataclasses.dataclass(frozen=True, eq=False)
class Estimate:
    """For N images and K transformations, of which the first is the identity.

    Attributes:
        probabilities: [N, K], p(T x). Each row sums to one, or is NaN for a file that could not be read.
        preserving: bool [N, K], the mask: which transformations leave each image normal.
    """

    probabilities: np.ndarray
    preserving: np.ndarray
    # The estimate for other uint8 images, where the source can give one.
    of_others: Callable[[np.ndarray], "Estimate"] | None = dataclasses.field(default=None, repr=False)
    # The estimate for the short recipe's negatives, where training is to mask them too.
    of_negatives: "Estimate | None" = dataclasses.field(default=None, repr=False)

    @property
    def agnostic(self) -> np.ndarray:
        """bool [N]: the images that some transformation besides the identity preserves. The paper's RAIs."""
        return self.preserving.sum(axis=1) > 1

    @classmethod
    def by_the_rule(cls, probabilities: np.ndarray) -> "Estimate":
        """The paper's rule: T preserves x if p(T x) >= p(x)."""
        preserving = probabilities >= probabilities[:, :1] * (1 - TIE)
        preserving[:, 0] = True
        return cls(probabilities, preserving)

    @classmethod
    def of_mask(cls, preserving: np.ndarray) -> "Estimate":
        """For a mask that is known, under which the preserving rotations are equally likely."""
        return cls(preserving / preserving.sum(axis=1, keepdims=True), preserving)


def every_rotation_or_none(agnostic: np.ndarray) -> np.ndarray:
    """bool [N] -> the mask [N, 4] of a source that judges whole images."""
    return agnostic[:, None] | (np.arange(4) == 0)


def checked_mask(preserving: Any, count: int, names: Sequence[str]) -> np.ndarray:
    """A user's mask for so many images and the transformations of those names, as bool [count, K]."""
    try:
        mask = np.asarray(preserving)
    except ValueError as error:
        raise UserError(f"The rows of preserving differ in length. Give each image {len(names)} entries.") from error
    if mask.shape != (count, len(names)):
        raise UserError(
            f"preserving must have shape ({count}, {len(names)}): a row for each image, and a column for each of "
            f"{', '.join(names)}. It has shape {mask.shape}. Pass an estimate's .preserving, made on the same images. "
            "If it is not about rotations, pass its transformations too."
        )
    if mask.dtype.kind not in "buif" or not np.isin(mask, (0, 1)).all():
        raise UserError("preserving must hold True or False. Pass an estimate's .preserving, not its .probabilities.")
    if not mask[:, 0].all():
        row = int(np.argmin(mask[:, 0]))
        raise UserError(f"The first column of preserving is the identity, and must be True; in row {row} it is not.")
    return mask.astype(bool)
