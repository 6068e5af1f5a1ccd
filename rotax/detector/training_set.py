"""From what a user says of their images to arrays: labels, groups, the region, and the pixels themselves."""

import dataclasses
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rotax.errors import UserError
from rotax.images.depth import PixelRule
from rotax.images.reading import Rows, listing, map_images
from rotax.images.sameness import are_copies, digests_of
from rotax.images.sources import ImageSource
from rotax.scoring.extraction import Extractor, feature_bytes
from rotax.scoring.training_record import KnownDefects
from rotax.system import machine
from rotax.system.arguments import check_choice
from rotax.system.progress import warn

GROUPINGS = ("auto", "folders", "none")
LESS_MEMORY = "Lower the image size, or give fewer images."


class TrainingSet(NamedTuple):
    """Those of a source's images that could be read."""

    images: np.ndarray  # uint8 [N, S, S, 3], at the model's input size.
    names: list[str]
    rows: np.ndarray  # [N], in the source.
    digests: np.ndarray  # uint64 [N]
    own_side: int  # The usual shorter side of what was inspected in them, before resizing.

    def take(self, is_kept: np.ndarray) -> "TrainingSet":
        if is_kept.all():
            return self  # The images may be too many to copy.
        names = [self.names[row] for row in np.flatnonzero(is_kept)]
        return TrainingSet(self.images[is_kept], names, self.rows[is_kept], self.digests[is_kept], self.own_side)


def check_images_fit(count: int, side: int, extractor: Extractor | None = None) -> None:
    """With any features that are held beside them."""
    needed = machine.PROCESS_BYTES + count * (3 * side**2 + (2 * feature_bytes(extractor, side) if extractor else 0))
    if needed > (available := machine.host_bytes()):
        raise UserError(
            f"Fitting {count:,} images of {side} pixels needs about {needed / 1e9:.1f} GB, "
            f"and this process has {available / 1e9:.1f} GB. {LESS_MEMORY}"
        )


def read_images(source: ImageSource, side: int, rule: PixelRule) -> tuple[TrainingSet, Rows]:
    rows = map_images(np.asarray, source, side, rule, "Decoding")
    names = [source.names[row] for row in rows.readable]
    shapes = [rule.region.inside.shape] if rule.region else rows.shapes or [(side, side)]
    own_side = int(np.median(np.min(shapes, axis=1)))
    return TrainingSet(rows.values, names, rows.readable, digests_of(rows.values), own_side), rows


def without_defects(normal: TrainingSet, known: TrainingSet | KnownDefects | None) -> TrainingSet:
    """A copy of a known defect must not be learnt."""
    if not known:
        return normal
    defects = known.images
    is_defect = np.isin(normal.digests, digests_of(defects)) | are_copies(normal.images, defects, normal.own_side)
    if is_defect.any():
        names = normal.take(is_defect).names
        warn(listing(f"Left out {len(names)} normal image(s) that are also known defects:", names))
    return normal.take(~is_defect)


def numbered_after(source: ImageSource, earlier_names: Iterable[str]) -> ImageSource:
    """An image in memory is named by a number, which goes on from those of earlier images."""
    first = 1 + max((int(name) for name in earlier_names if name.isdecimal()), default=-1)
    pairs = zip(source.names, source.pictures, strict=True)
    names = [name if isinstance(picture, os.PathLike) else str(first + int(name)) for name, picture in pairs]
    return dataclasses.replace(source, names=names)


def defects_among(y: Any, count: int) -> np.ndarray:
    """bool [N]: which of so many images the labels call defective."""
    if y is None:
        return np.zeros(count, bool)
    labels = np.asarray(y).ravel().tolist()
    if set(labels) <= {1, -1} and -1 in labels:
        if len(labels) != count:
            raise UserError(f"y must have a label for each of the {count} images, and has {len(labels)}.")
        return np.array(labels) == -1
    if len(set(labels)) > 1:
        found = ", ".join(sorted(map(str, set(labels)))[:4])
        raise UserError(f"y holds the labels {found}. Give +1 for a normal image and -1 for a defect, or no y.")
    return np.zeros(count, bool)


def group_labels(groups: Any, source: ImageSource) -> np.ndarray | None:
    """A label for each image of the source, or "" for one that stands alone. None asks for groups to be found."""
    if groups is None or isinstance(groups, str):
        check_choice("groups", groups or "auto", GROUPINGS)
        if groups == "folders":
            return np.array([str(Path(name).absolute().parent) for name in source.names])
        return np.full(len(source), "") if groups == "none" else None
    labels = np.array([str(label) for label in groups] if np.iterable(groups) else [])
    if len(labels) != len(source):
        raise UserError(f"groups must have a label for each of the {len(source)} images, and has {len(labels)}.")
    return labels
