"""Defect masks, which say where a defect truly is: finding them, reading them, and telling them from photos."""

import contextlib
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from rotax.errors import UserError
from rotax.images.decoding import Unreadable, dimensions, header, split_alpha, upright_samples
from rotax.images.folders import RAW_SUFFIXES, find_images, listing
from rotax.system.files import local_path
from rotax.system.parallel import map_counting
from rotax.system.progress import warn

MOST_LABELS = 16  # A bright mask with more levels has soft edges, and not one level for each kind of defect.
LOSSY_SUFFIXES = (".jpg", ".jpeg", ".webp")
_WORD = "(?:mask|label|gt|seg|segmentation|annotation|ground[-_ ]?truth)s?"
_MASK_NAME = re.compile(rf"(.+)[-_. ]{_WORD}|{_WORD}[-_](.+)")


def _image_named_by(mask: Path) -> str:
    """For a_mask.png, a_GT.png or mask_a.png that is "a"; for a name without such a word it is empty."""
    match = _MASK_NAME.fullmatch(mask.stem.lower())
    return match[1] or match[2] if match else ""


def _looks_like_a_mask(file: Path) -> bool:
    """It has few colours, or is black and white but for the edges that JPEG or a soft brush leaves."""
    try:
        colour, _ = split_alpha(upright_samples(file)[0])
    except Unreadable:
        return False
    step = max(min(colour.shape[:2]) // 256, 1)
    levels = colour[::step, ::step].sum(axis=-1, dtype=float)
    dark, bright = (levels <= 0.1 * levels.max()).mean(), (levels >= 0.9 * levels.max()).mean()
    return len(np.unique(levels)) <= MOST_LABELS or (dark > 0.5 and dark + bright > 0.9)


def masks_among(files: Sequence[Path], root: Path) -> list[Path]:
    """The files below `root` that both look like masks and are named after another of them."""
    names = Counter(name.lower() for file in files for name in (file.stem, file.name))
    namesakes = defaultdict(list)
    for file in files:
        if file.suffix.lower() not in RAW_SUFFIXES:
            namesakes[file.parent, file.stem.lower()].append(file)

    def is_called_a_mask(file: Path) -> bool:
        is_in_mask_folder = any(re.fullmatch(_WORD, folder.lower()) for folder in file.relative_to(root).parts[:-1])
        return _image_named_by(file) in names or (is_in_mask_folder and names[file.stem.lower()] > 1)

    called = set(filter(is_called_a_mask, files))
    pairs = [group for group in namesakes.values() if len(group) > 1]
    candidates = sorted(called.union(*pairs))
    alike = set(itertools.compress(candidates, map_counting(_looks_like_a_mask, candidates, "Looking for masks")))
    # If a.jpg and a.png both look like masks, they are one drawing in two formats.
    beside_a_photo = {file for group in pairs if not alike.issuperset(group) for file in group}
    return sorted(alike & (called | beside_a_photo))


def _mask_of(image: Path, candidates: Sequence[Path], folder: Path) -> Path:
    """The one in the most like-named folders wins, and then a_mask.png or a.png over any other name."""
    usual_stems = {f"{image.stem}_mask".lower(), f"{image.name}.mask".lower(), image.stem.lower()}
    ranks = {}
    for mask in candidates:
        above = zip(image.absolute().parents, mask.absolute().parents, strict=False)
        shared_folders = list(itertools.takewhile(lambda pair: pair[0].name == pair[1].name, above))
        if shared_folders or mask.parent == folder:  # One in a folder of another name may be another defect's.
            ranks[mask] = len(shared_folders), mask.stem.lower() in usual_stems
    if not ranks:
        raise UserError(f"{image} has no mask. Put {image.stem}_mask.png in {folder} or {folder / image.parent.name}.")
    best, *rivals = (mask for mask, rank in ranks.items() if rank == max(ranks.values()))
    if rivals:
        raise UserError(f"Both {best} and {rivals[0]} could be the mask of {image}. Keep one.")
    return best


def find_masks(images: Sequence[str], folder: Path) -> dict[str, Path]:
    """By image. For a.png that is a.*, or a name such as a_mask.*, a_label.* or a_GT.*, at any depth.

    Masks that cannot be right are refused, and a warning names those that may not be, before the far longer scoring.
    """
    by_image = defaultdict(list)
    for mask in find_images(folder):
        by_image[mask.stem.lower()].append(mask)
        by_image[_image_named_by(mask)].append(mask)
    owners: dict[Path, Path] = {}
    doubts = []
    for image in map(local_path, images):
        named = by_image[image.stem.lower()] + by_image[image.name.lower()]
        mask = _mask_of(image, [file for file in named if file.resolve() != image.resolve()], folder)
        if mask in owners:
            raise UserError(f"{mask} could be the mask of {owners[mask]} or of {image}. Mirror their folders.")
        owners[mask] = image
        with contextlib.suppress(Unreadable):  # The image gets its row's status later.
            if doubt := _doubt(mask, image):
                doubts.append(f"{mask} {doubt}")
    if doubts:
        warn(listing(f"{len(doubts)} of {len(images)} masks may be wrong:", doubts))
    return dict(zip(images, owners, strict=True))


def _palette(file: Path) -> dict[int, list[int]]:
    """The colour of index 0 and of each index in use; empty for a file without a palette."""
    with contextlib.suppress(OSError, ValueError, IndexError), Image.open(file) as image:
        if image.mode == "P":
            colours = np.reshape(image.getpalette() or [], (-1, 3))
            return {index: colours[index].tolist() for index in {0, *np.unique(np.asarray(image)).tolist()}}
    return {}


def _levels(file: Path) -> np.ndarray:
    """[H, W], with 0 for the background."""
    try:
        colour, alpha = split_alpha(upright_samples(file)[0])
    except Unreadable as reason:
        raise UserError(f"Cannot read the mask {file}: {reason}.") from None
    is_opaque = True if alpha is None else alpha[..., 0] > 0
    levels = colour.max(axis=-1) * is_opaque
    if palette := _palette(file):
        by_index = (colour != palette[0]).any(axis=-1) & is_opaque
        # An optimiser may have put black at another index, and black is then still the background.
        if by_index.sum() < np.count_nonzero(levels):
            return by_index.astype(np.uint8)
    return levels


def read_mask(file: Path, image: Path | None = None) -> np.ndarray:
    """bool [H, W]: whatever is not black, transparent, or of a palette's index 0. It must be of its `image`'s size."""
    levels = _levels(file)
    if image and levels.shape != (shape := header(image).shape):
        sizes = f"is {dimensions(levels.shape)} pixels, and {image} is {dimensions(shape)} as a viewer shows it"
        raise UserError(f"The mask {file} {sizes}. Give each mask its image's size.")
    are_numbered_defects = levels.dtype.kind != "f" and levels.max() < 128
    is_soft = len(np.unique(levels)) > MOST_LABELS and not are_numbered_defects
    return levels > (levels.max() / 2 if is_soft or file.suffix.lower() in LOSSY_SUFFIXES else 0)


def _doubt(file: Path, image: Path) -> str:
    """What may be wrong with an image's mask, if anything."""
    marked, labels = read_mask(file, image).mean(), set(_palette(file) or np.unique(_levels(file)).tolist()) - {0}
    if header(image).orientation in range(2, 9) and header(file).orientation not in range(2, 9):
        return "lacks the EXIF orientation of its photo, which it must match as a viewer shows it"
    if not _looks_like_a_mask(file):
        return "looks like a photograph"
    if not 0 < marked <= 0.75:
        return f"marks {marked:.0%} of its image. Defects must be drawn on black, or on palette index 0"
    if 255 in labels and 0 < max(labels - {255}, default=0) < MOST_LABELS and file.suffix.lower() not in LOSSY_SUFFIXES:
        return "holds 255 beside small labels. If 255 means 'ignore', set it to 0: it counts as defect"
    return ""
