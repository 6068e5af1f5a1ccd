"""The masks that say where a defect is: finding each image's, and reading it."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rotax.errors import UserError
from rotax.images.decoding import Unreadable, shape_of, upright_samples
from rotax.images.folders import find_images
from rotax.system.files import local_path

MOST_LABELS = 16  # A bright mask with more levels has soft edges, and not one level for each kind of defect.
LOSSY_SUFFIXES = (".jpg", ".jpeg", ".webp")


def _shared_folders(image: Path, mask: Path) -> int:
    """How many of the folders just above them have the same names."""
    pairs = zip(reversed(image.absolute().parent.parts), reversed(mask.absolute().parent.parts), strict=False)
    return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))


def find_masks(images: Sequence[str], folder: Path) -> list[Path]:
    """For a.png that is a_mask.*, a.png.mask.* or a.*, at any depth. Of several, the one in like-named folders wins."""
    if not folder.is_dir():
        raise UserError(f"There is no folder of masks {folder}. Check the path.")
    by_stem = defaultdict(list)
    for mask in find_images(folder):
        by_stem[mask.stem.lower()].append(mask)
    found: dict[Path, Path] = {}
    for image in map(local_path, images):
        stems = (f"{image.stem}_mask", f"{image.name}.mask", image.stem)
        candidates = [mask for stem in stems for mask in by_stem[stem.lower()] if mask.resolve() != image.resolve()]
        nearness = [_shared_folders(image, mask) for mask in candidates]
        best = [mask for mask, shared in zip(candidates, nearness, strict=True) if shared == max(nearness)]
        if not best:
            raise UserError(f"{image} has no mask in {folder}. Add {image.stem}_mask.png, or leave out the masks.")
        if not max(nearness) and best[0].parent != folder:
            raise UserError(
                f"{image} has no mask in {folder}. {best[0]} is in a folder of another name, and so may be another "
                "defect's. Mirror the images' folders, or name the folder that holds the masks."
            )
        if len(best) > 1:
            raise UserError(f"Both {best[0]} and {best[1]} could be the mask of {image}. Keep one.")
        if best[0] in found:
            raise UserError(f"{best[0]} could be the mask of {found[best[0]]} or of {image}. Mirror their folders.")
        found[best[0]] = image
    return list(found)


def read_mask(file: Path) -> np.ndarray:
    """bool [H, W]: whatever is neither black nor transparent."""
    try:
        samples = np.atleast_3d(upright_samples(file).samples)
    except Unreadable as reason:
        raise UserError(f"Cannot read the mask {file}: {reason}.") from None
    has_alpha = samples.shape[-1] in (2, 4)
    levels = samples[..., :-1].max(axis=-1) * (samples[..., -1] > 0) if has_alpha else samples.max(axis=-1)
    are_numbered_defects = levels.dtype.kind != "f" and levels.max() < 128
    is_soft = len(np.unique(levels)) > MOST_LABELS and not are_numbered_defects
    return levels > (levels.max() / 2 if is_soft or file.suffix.lower() in LOSSY_SUFFIXES else 0)


def check_masks(images: Sequence[str], masks: Sequence[Path]) -> None:
    """Before the scoring, which takes far longer."""
    for image, mask in zip(images, masks, strict=True):
        with contextlib.suppress(Unreadable):  # The image gets its row's status later.
            if (its := read_mask(mask).shape) != (own := shape_of(local_path(image))):
                raise UserError(
                    f"The mask {mask} is {its[1]} x {its[0]} pixels, and {image} is {own[1]} x {own[0]}. "
                    "Give each mask its image's size."
                )
