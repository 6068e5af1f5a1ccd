"""The shape in which every benchmark data set is held."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from rotax.images.decoding import decode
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
    class_names: np.ndarray | None = None  # str [N], where they say more than the labels, as a defect's kind does
    outlier_sets: np.ndarray | None = None  # str [N]: the other set that an image came from, or ""

    @classmethod
    def whole(cls, images: np.ndarray, labels: ArrayLike) -> "Split":
        return cls(images, np.asarray(labels, np.int64), np.arange(len(images)))

    @classmethod
    def joined(cls, splits: Sequence["Split"]) -> "Split":
        """The images of all, without defect masks. A column of text that some of them lack is blank there."""
        columns = {}
        for name in ("images", "labels", "ids", "paths", "class_names", "outlier_sets"):
            parts = [getattr(split, name) for split in splits]
            if any(part is not None for part in parts):
                blanks = [np.full(len(split), "", object) for split in splits]
                filled = [blank if part is None else part for part, blank in zip(parts, blanks, strict=True)]
                columns[name] = np.concatenate(filled)
        return cls(**columns)

    def __len__(self) -> int:
        return len(self.ids)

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
    read_file: Callable[[Path, int], np.ndarray] = decode  # How a file becomes an image of a given side.
    own_side: int = 0  # The shorter side of the files, if they are the user's own; 0 for a published set.
    outliers: tuple["Dataset", ...] = ()  # The other sets that give the anomalies, if its own classes do not.

    @property
    def side(self) -> int:
        return self.train.images.shape[1]

    def name_of(self, labels: Sequence[int]) -> str:
        return "+".join(self.classes[label] for label in labels)

    def class_names_of(self, split: Split) -> np.ndarray:
        """str [N]: each image's true class, which is blank for an unlabelled one."""
        if split.class_names is not None:
            return split.class_names
        return np.array([*self.classes, ""], object)[split.labels]

    def with_class_names(self, split: Split) -> Split:
        return replace(split, class_names=self.class_names_of(split))
