"""Defect masks, which say where a defect truly is: finding them, reading them, and telling them from photos."""

import contextlib
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from rotax.errors import UserError
from rotax.images.decoding import Unreadable, dimensions, shape_of, upright_samples
from rotax.images.folders import RAW_SUFFIXES, find_images, listing
from rotax.images.formats import of_pillow
from rotax.system.files import local_path
from rotax.system.parallel import map_ahead
from rotax.system.progress import Progress, warn

MOST_LABELS = 16  # A bright mask with more levels has soft edges, and not one level for each kind of defect.
LOSSY_SUFFIXES = (".jpg", ".jpeg", ".webp")
_WORD = "(?:mask|label|gt|seg|segmentation|annotation|ground[-_ ]?truth)s?"
_MASK_NAME = re.compile(rf"(.+)[-_. ]{_WORD}|{_WORD}[-_](.+)")

BLANK = "are blank, so their images count as having no defect"
NEARLY_FULL = "mark over three quarters of their image. The background must be black, or palette index 0"
PHOTO = "look like photographs. Check that --masks names the folder of masks"
BAND = "hold 255 beside small labels. If 255 means 'ignore', set it to 0: it counts as defect"
NOT_TURNED = "lack the EXIF orientation of their photos. Each must match its photo as a viewer shows it"


def _image_named_by(mask: Path) -> str:
    """For a_mask.png, a_GT.png or mask_a.png that is "a"; for a name without such a word it is empty."""
    match = _MASK_NAME.fullmatch(mask.stem.lower())
    return match[1] or match[2] if match else ""


def _colour_and_opacity(file: Path) -> tuple[np.ndarray, np.ndarray]:
    """The samples [H, W, C], and bool [H, W] for what is not transparent."""
    samples, _ = upright_samples(file)
    if samples.shape[-1] in (2, 4):
        return samples[..., :-1], samples[..., -1] > 0
    return samples, np.ones(samples.shape[:2], bool)


def _looks_like_a_mask(file: Path) -> bool:
    """It has few colours, or is black and white but for the edges that JPEG or a soft brush leaves."""
    try:
        colour, _ = _colour_and_opacity(file)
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
        folders = file.relative_to(root).parts[:-1]
        is_in_mask_folder = any(re.fullmatch(_WORD, folder.lower()) for folder in folders)
        return _image_named_by(file) in names or (is_in_mask_folder and names[file.stem.lower()] > 1)

    called = set(filter(is_called_a_mask, files))
    pairs = [group for group in namesakes.values() if len(group) > 1]
    candidates, alike = sorted(called.union(*pairs)), set()
    with Progress("Looking for defect masks", len(candidates)) as progress:
        for file, is_alike in zip(candidates, map_ahead(_looks_like_a_mask, candidates, ahead=4), strict=True):
            if is_alike:
                alike.add(file)
            progress.advance()
    # If a.jpg and a.png both look like masks, they are one drawing in two formats.
    beside_a_photo = {file for group in pairs if not alike.issuperset(group) for file in group}
    return sorted(alike & (called | beside_a_photo))


def _shared_folders(image: Path, mask: Path) -> int:
    """How many of the folders just above them have the same names."""
    pairs = zip(reversed(image.absolute().parent.parts), reversed(mask.absolute().parent.parts), strict=False)
    return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _mask_of(image: Path, candidates: Sequence[Path], folder: Path) -> Path:
    """The one in like-named folders wins, and then a_mask.png or a.png over any other name."""
    usual_stems = {f"{image.stem}_mask".lower(), f"{image.name}.mask".lower(), image.stem.lower()}
    ranks = {mask: (_shared_folders(image, mask), mask.stem.lower() in usual_stems) for mask in candidates}
    if not ranks:
        raise UserError(f"{image} has no mask in {folder}. Add {image.stem}_mask.png, or leave out --masks.")
    best, *rivals = (mask for mask, rank in ranks.items() if rank == max(ranks.values()))
    if not _shared_folders(image, best) and best.parent != folder:
        raise UserError(
            f"{image} has no mask in {folder}. {best} is in a folder of another name, and so may be another "
            "defect's. Mirror the images' folders, or name the folder that holds the masks."
        )
    if rivals:
        raise UserError(f"Both {best} and {rivals[0]} could be the mask of {image}. Keep one.")
    return best


def find_masks(images: Sequence[str], folder: Path) -> list[Path]:
    """For a.png that is a.*, or a name such as a_mask.*, a_label.* or a_GT.*, at any depth."""
    if not folder.is_dir():
        raise UserError(f"There is no folder of masks {folder}. Check the path.")
    by_image = defaultdict(list)
    for mask in find_images(folder):
        by_image[mask.stem.lower()].append(mask)
        by_image[_image_named_by(mask)].append(mask)
    owners: dict[Path, Path] = {}
    for image in map(local_path, images):
        named = by_image[image.stem.lower()] + by_image[image.name.lower()]
        mask = _mask_of(image, [file for file in named if file.resolve() != image.resolve()], folder)
        if mask in owners:
            raise UserError(f"{mask} could be the mask of {owners[mask]} or of {image}. Mirror their folders.")
        owners[mask] = image
    return list(owners)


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
        colour, is_opaque = _colour_and_opacity(file)
    except Unreadable as reason:
        raise UserError(f"Cannot read the mask {file}: {reason}.") from None
    levels = colour.max(axis=-1) * is_opaque
    if palette := _palette(file):
        by_index = (colour != palette[0]).any(axis=-1) & is_opaque
        # An optimiser may have put black at another index, and black is then still the background.
        if by_index.sum() < np.count_nonzero(levels):
            return by_index.astype(np.uint8)
    return levels


def read_mask(file: Path) -> np.ndarray:
    """bool [H, W]: whatever is not black, transparent, or of a palette's index 0."""
    levels = _levels(file)
    are_numbered_defects = levels.dtype.kind != "f" and levels.max() < 128
    is_soft = len(np.unique(levels)) > MOST_LABELS and not are_numbered_defects
    return levels > (levels.max() / 2 if is_soft or file.suffix.lower() in LOSSY_SUFFIXES else 0)


def _is_turned_by_exif(file: Path) -> bool:
    with contextlib.suppress(OSError, ValueError), Image.open(file) as image:
        return of_pillow(image).orientation in range(2, 9)
    return False


def _faults(image: Path, file: Path) -> Iterator[str]:
    """What may be wrong with a mask. One of another size than its image is refused."""
    mask, shape = read_mask(file), shape_of(image)
    lacks_turn = _is_turned_by_exif(image) and not _is_turned_by_exif(file)
    if mask.shape != shape:
        turned = " once its EXIF orientation is applied" if lacks_turn else ""
        raise UserError(
            f"The mask {file} is {dimensions(mask.shape)} pixels, and {image} is {dimensions(shape)}{turned}. "
            "Give each mask its image's size."
        )
    if lacks_turn:
        yield NOT_TURNED
    if not _looks_like_a_mask(file):
        yield PHOTO
    elif not mask.any():
        yield BLANK
    elif mask.mean() > 0.75:
        yield NEARLY_FULL
    labels = set(_palette(file) or np.unique(_levels(file)).tolist()) - {0}
    has_small_labels = len(labels) > 1 and max(labels - {255}) < MOST_LABELS
    if 255 in labels and has_small_labels and file.suffix.lower() not in LOSSY_SUFFIXES:
        yield BAND


def check_masks(images: Sequence[str], masks: Sequence[Path]) -> None:
    """Refuses masks that cannot be right, and warns of those that may not be, before the far longer scoring."""
    by_fault = defaultdict(list)
    for image, mask in zip(images, masks, strict=True):
        with contextlib.suppress(Unreadable):  # The image gets its row's status later.
            for fault in _faults(local_path(image), mask):
                by_fault[fault].append(str(mask))
    if len(by_fault[BLANK]) == len(masks):
        raise UserError(f"The masks, such as {masks[0]}, mark no pixel. Draw defects white on black.")
    if 2 * len(by_fault[BLANK]) < len(masks):  # A few parts may be defective in a way that cannot be drawn.
        del by_fault[BLANK]
    for fault, files in by_fault.items():
        warn(listing(f"{len(files)} of {len(masks)} masks {fault}:", files))
