"""From what a user says of their images to arrays: labels, groups, the region, and the pixels themselves."""

import dataclasses
import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from rotax.errors import UserError
from rotax.images.decoding import Unreadable, shape_of, upright_samples
from rotax.images.depth import PixelRule
from rotax.images.framing import Region, Shape
from rotax.images.reading import Rows, listing, map_images, say_failures
from rotax.images.sources import ImageSource
from rotax.system import machine
from rotax.system.arguments import check_choice
from rotax.system.files import local_path
from rotax.system.progress import warn

GROUPINGS = ("auto", "folders", "none")
LESS_MEMORY = "Lower the image size, or give fewer images."


class TrainingSet(NamedTuple):
    """Those of a source's images that could be read."""

    images: np.ndarray  # uint8 [N, S, S, 3], at the model's input size.
    names: list[str]
    rows: np.ndarray  # [N], in the source.
    digests: np.ndarray  # uint64 [N]

    def take(self, is_kept: np.ndarray) -> "TrainingSet":
        if is_kept.all():
            return self  # The images may be too many to copy.
        names = [self.names[row] for row in np.flatnonzero(is_kept)]
        return TrainingSet(self.images[is_kept], names, self.rows[is_kept], self.digests[is_kept])


def digests_of(images: np.ndarray) -> np.ndarray:
    """uint64 [N], equal for images with the same pixels."""
    digests = b"".join(hashlib.blake2b(image.tobytes(), digest_size=8).digest() for image in images)
    return np.frombuffer(digests, "<u8").copy()


def check_images_fit(count: int, side: int, feature_bytes: int) -> None:
    needed = machine.PROCESS_BYTES + count * (3 * side**2 + 2 * feature_bytes)
    work = f"Fitting {count:,} images of {side} pixels"
    machine.check_fits(work, needed, machine.host_bytes(), "this process", LESS_MEMORY)


def read_images(source: ImageSource, side: int, rule: PixelRule) -> tuple[TrainingSet, Rows]:
    rows = map_images(np.asarray, source, side, rule, "Decoding")
    say_failures(source, rows)
    names = [source.names[row] for row in rows.readable]
    return TrainingSet(rows.values, names, rows.readable, digests_of(rows.values)), rows


def without_defects(normal: TrainingSet, defects: np.ndarray) -> TrainingSet:
    """An image that is also among the known `defects` [K, S, S, 3] must not be learnt."""
    is_defect = np.isin(normal.digests, digests_of(defects))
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
        warn("The labels y are ignored, and all images taken as normal. Give +1 for normal, -1 for a defect.")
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


def _commonest_shape(source: ImageSource) -> Shape:
    shapes: Counter[Shape] = Counter()
    for picture in source.pictures:
        with suppress(Unreadable):
            shapes[shape_of(picture)] += 1
    if not shapes:
        raise UserError(f"None of the images can be read. Check the files, such as {source.names[0]}.")
    return shapes.most_common(1)[0][0]


def _box_mask(box: Any, frame: Shape) -> np.ndarray:
    written = ",".join(map(str, box)) if np.iterable(box) else str(box)
    if not re.fullmatch(r" *-?\d+ *(, *-?\d+ *){3}", written):
        raise UserError(f"The region {written} is no box. Give four whole numbers: left,top,right,bottom.")
    (left, top, right, bottom), (height, width) = map(int, written.split(",")), frame
    if left >= right or top >= bottom:
        raise UserError(f"The region {written} is empty. Give left,top,right,bottom, not a width and height.")
    if left < 0 or top < 0 or right > width or bottom > height:
        raise UserError(f"The region {written} reaches outside the frame, which is {width} x {height} pixels.")
    mask = np.zeros(frame, bool)
    mask[top:bottom, left:right] = True
    return mask


def _picture_mask(picture: Path | Image.Image | np.ndarray, frame: Shape) -> np.ndarray:
    subject = f"The region's picture {picture}" if isinstance(picture, Path) else "The region's picture"
    try:
        samples = upright_samples(picture).samples.astype(np.float32)
    except Unreadable as reason:
        raise UserError(f"{subject} cannot be read: {reason}. Give a picture or a box.") from None
    if samples.shape[:2] != frame:
        raise UserError(
            f"{subject} is {samples.shape[1]} x {samples.shape[0]} pixels, and the images are "
            f"{frame[1]} x {frame[0]}. Give it their size."
        )
    has_alpha = samples.shape[2] in (2, 4)
    brightness = samples[..., :-1].max(axis=2) * samples[..., -1] if has_alpha else samples.max(axis=2)
    if brightness.max() <= 0:
        raise UserError(f"{subject} is all black, so the region is empty. Make it white over the part.")
    return brightness > brightness.max() / 2


def read_region(region: Any, source: ImageSource) -> Region | None:
    """From a box or a picture, for frames of the size that most of the source's have."""
    if region is None:
        return None
    frame = _commonest_shape(source)
    if isinstance(region, str) and re.fullmatch(r"[-\d., ]+", region):
        return Region(_box_mask(region.split(","), frame))
    if isinstance(region, str | os.PathLike):
        return Region(_picture_mask(local_path(region), frame))
    if isinstance(region, Image.Image):
        return Region(_picture_mask(region, frame))
    if np.ndim(region) in (2, 3):
        return Region(_picture_mask(np.asarray(region, np.float32), frame))
    return Region(_box_mask(region, frame))
