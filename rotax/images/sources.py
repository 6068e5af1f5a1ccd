"""Whatever a user passes as `images`, as one named sequence that is decoded on demand."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image

from rotax.errors import UserError
from rotax.images.decoding import Decoded, Picture, Survey, Unreadable, read, survey
from rotax.images.defect_masks import masks_among
from rotax.images.depth import PixelRule
from rotax.images.folders import find_images, listing
from rotax.images.framing import Region
from rotax.system.files import local_path
from rotax.system.parallel import LOOK_AHEAD, map_ahead
from rotax.system.progress import warn

ACCEPTED = "a folder, a file, an array, or a list of paths, PIL images or arrays"
MAX_CHANNELS = 4


@dataclass(frozen=True, eq=False)
class ImageSource:
    names: list[str] = field(repr=False)  # A file's path as it was given; the index of an image in memory.
    pictures: list[Picture] = field(repr=False)

    @classmethod
    def of(cls, images: Any) -> "ImageSource":
        """From a folder, a file, an array [N, H, W] or [N, H, W, C], or a list of paths and images."""
        if isinstance(images, ImageSource):
            return images
        if _is_numeric_array(images):
            batch = _checked(np.asarray(images), "The array", batched=True)
            return cls([str(index) for index in range(len(batch))], list(batch))
        if isinstance(images, str | os.PathLike) or not isinstance(images, Iterable):
            images = [images]
        entries = [entry for index, image in enumerate(images) for entry in _entries(image, index)]
        if not entries:
            raise UserError(f"The list of images is empty. Give {ACCEPTED}.")
        return cls([name for name, _ in entries], [picture for _, picture in entries])

    def __len__(self) -> int:
        return len(self.names)

    def take(self, indices: Iterable[int] | np.ndarray) -> "ImageSource":
        """The images at `indices` (positions, or a bool mask), keeping their names."""
        rows = np.arange(len(self))[list(indices)]
        return ImageSource([self.names[row] for row in rows], [self.pictures[row] for row in rows])

    def parts(self, length: int) -> Iterator["ImageSource"]:
        for start in range(0, len(self), length):
            yield ImageSource(self.names[start : start + length], self.pictures[start : start + length])

    def joined(self, other: "ImageSource") -> "ImageSource":
        return ImageSource(self.names + other.names, self.pictures + other.pictures)

    def without_repeats(self) -> "ImageSource":
        """A file that several of the given folders lead to counts once."""
        first_rows: dict[object, int] = {}
        for row, picture in enumerate(self.pictures):
            first_rows.setdefault(os.path.realpath(picture) if isinstance(picture, os.PathLike) else row, row)
        return self.take(first_rows.values())

    def square_side(self) -> int | None:
        """The side of the images, if they are all arrays of one square shape."""
        sides = {picture.shape[:2] if isinstance(picture, np.ndarray) else (0, 1) for picture in self.pictures}
        (height, width), *others = sides
        return height if height == width and not others else None

    def survey(self, region: Region | None = None) -> Survey:
        return survey(self.pictures, region)

    def stream(self, size: int, rule: PixelRule, ahead: int = LOOK_AHEAD) -> Iterator[Decoded | Unreadable]:
        """Exactly one item per image, in order: its pixels at that size, or the reason why there are none."""

        def attempt(picture: Picture) -> Decoded | Unreadable:
            try:
                return read(picture, size, rule)
            except Unreadable as reason:
                return Unreadable(str(reason))  # A fresh one has no traceback to keep half-decoded pixels alive.

        return map_ahead(attempt, self.pictures, ahead)


def _entries(image: Any, index: int) -> list[tuple[str, Picture]]:
    if isinstance(image, Image.Image):
        return [(str(index), image)]
    if _is_numeric_array(image):
        return [(str(index), _checked(np.asarray(image), f"Image {index}", batched=False))]
    if not isinstance(image, str | os.PathLike):
        raise UserError(f"Cannot read a value of type {type(image).__name__} as an image. Give {ACCEPTED}.")
    given = os.fsdecode(image)
    path = local_path(given)
    if not given or not path.exists():
        raise UserError(f"There is no file or folder {given!r}. Check the path.")
    if not path.is_dir():
        return [(given, path)]
    if not (files := find_images(path)):
        raise UserError(f"There are no image files in {given} or below it. Check the folder.")
    names = {file: f"{given.rstrip(os.sep)}{os.sep}{file.relative_to(path)}" for file in files}
    if masks := [names.pop(file) for file in masks_among(files, path)]:
        warn(listing(f"Left out {len(masks)} file(s) that seem to be defect masks of other images:", masks))
    return [(name, file) for file, name in names.items()]


def _is_numeric_array(value: Any) -> bool:
    return hasattr(value, "__array__") and np.asarray(value).dtype.kind not in "OUST"


def _checked(array: np.ndarray, subject: str, batched: bool) -> np.ndarray:
    shape = array.shape[batched:]
    is_one_image = batched and len(shape) == 2 and shape[1] in (1, 3, 4)
    if not array.size or is_one_image or len(shape) not in (2, 3) or shape[2:] > (MAX_CHANNELS,):
        raise UserError(
            f"{subject} has shape {array.shape}. An image is [H, W], or [H, W, C] with 1 to 4 channels last, and not "
            "empty. An array is a batch of images, so give a single one as [image]."
        )
    if array.dtype.kind == "f":
        if not 0 <= array.min() <= array.max() <= 1:
            found = f"{subject} holds floats from {array.min():g} to {array.max():g}, outside [0, 1]"
            raise UserError(f"{found}. Divide floats in [0, 255] by 255, undo any normalisation, and replace NaN.")
    elif array.dtype.kind != "u" or array.itemsize > 2:
        raise UserError(f"{subject} has dtype {array.dtype}. Convert it to uint8, uint16, or floats in [0, 1].")
    return array
