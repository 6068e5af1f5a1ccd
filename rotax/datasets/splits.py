"""The shape in which every benchmark data set is held."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from rotax.images.depth import PixelRule

NO_CLASS = -1


@dataclass(frozen=True)
class Split:
    images: np.ndarray  # uint8 [N, S, S, 3]
    labels: np.ndarray  # int [N]: an index into Dataset.classes, or NO_CLASS
    ids: np.ndarray  # int [N]: the position in the full split
    defective: np.ndarray | None = None  # bool [N], in MVTec's test split
    masks: np.ndarray | None = None  # bool [N, S, S], in MVTec's test split
    paths: np.ndarray | None = None  # str [N], relative to a user's own folder

    @classmethod
    def whole(cls, images: np.ndarray, labels: ArrayLike) -> "Split":
        return cls(images, np.asarray(labels, np.int64), np.arange(len(images)))

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def path_header(self) -> list[str]:
        """The last column of a table of these images, which only a user's own files have."""
        return [] if self.paths is None else ["path"]

    def path_cells(self, row: int) -> list[str]:
        return [] if self.paths is None else [self.paths[row]]

    def take(self, indices: ArrayLike) -> "Split":
        """The images at `indices` (positions here, or a bool mask), keeping their ids."""
        rows = np.asarray(indices) if np.size(indices) else np.empty(0, int)
        return Split(**{name: column[rows] for name, column in vars(self).items() if column is not None})


@dataclass(frozen=True)
class Dataset:
    name: str
    classes: tuple[str, ...]
    train: Split
    test: Split
    complete: bool  # The image counts are those of the publisher's full set.
    shifts_preserve_class: bool = True
    pixel_rule: PixelRule = field(default_factory=PixelRule)  # By which its files became pixels.
