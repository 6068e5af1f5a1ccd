"""The shape in which every benchmark data set is held."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rotax.images.decoding import decode
from rotax.images.depth import PixelRule

NO_CLASS = -1


@dataclass(frozen=True, eq=False)
class Split:
    """N training or test images, with what is known of each."""

    images: np.ndarray  # uint8 [N, S, S, 3]
    labels: np.ndarray  # int [N]: an index into Dataset.classes, or NO_CLASS
    classes: np.ndarray  # str [N]: the true class, such as "cat", "bottle/broken_large" or "svhn/3"
    ids: np.ndarray  # int [N]: the position in the full split
    is_normal: np.ndarray  # bool [N]: False for a defective part, and for a protocol's anomalies and contamination
    paths: np.ndarray  # str [N]: the file, if it is the user's own; else ""
    outlier_sets: np.ndarray  # str [N]: the other set that the image came from, or ""
    masks: np.ndarray | None = None  # bool [N, S, S], in MVTec's test split
    agnostic: np.ndarray | None = None  # int [N], where the truth is known: 1, 0, or -1 for an unlabelled image

    @classmethod
    def whole(cls, images: np.ndarray, labels: ArrayLike, names: Sequence[str] = ()) -> "Split":
        """`names` are the classes' by label."""
        labels, count = np.asarray(labels, np.int64), len(images)
        classes, blank = np.array([*names, ""])[labels], np.full(count, "")
        return cls(images, labels, classes, np.arange(count), np.ones(count, bool), blank, blank)

    @classmethod
    def joined(cls, splits: Sequence["Split"]) -> "Split":
        """With the columns that all of them have."""
        shared = [name for name in vars(splits[0]) if all(vars(split)[name] is not None for split in splits)]
        return cls(**{name: np.concatenate([vars(split)[name] for split in splits]) for name in shared})

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, indices: Any) -> "Split":
        """The images at `indices` (positions here, or a bool mask), keeping their ids. All of them are not copied."""
        every = np.arange(len(self))
        if np.array_equal(every[indices], every):
            return self
        return Split(**{name: column[indices] for name, column in vars(self).items() if column is not None})

    def of_classes(self, labels: Sequence[int]) -> "Split":
        return self.take(np.isin(self.labels, labels))


@dataclass(frozen=True)
class Dataset:
    name: str
    classes: tuple[str, ...]
    train: Split
    test: Split
    complete: bool  # The image counts are those of the publisher's full set.
    has_defects: bool = False  # Each class is tested against its own defective parts, and not against the others.
    shifts_preserve_class: bool = True
    pixel_rule: PixelRule = field(default_factory=PixelRule)  # By which its files became pixels.
    read_file: Callable[[Path, int], np.ndarray] = decode  # How a file becomes an image of a given side.
    own_side: int = 0  # The shorter side of the files, if they are the user's own; 0 for a published set.
    outliers: tuple["Dataset", ...] = ()  # The other sets that give the anomalies, if its own classes do not.

    @property
    def side(self) -> int:
        return self.train.images.shape[1]

    def name_of(self, labels: ArrayLike) -> str:
        return "+".join(self.classes[label] for label in np.ravel(labels))
