"""MVTec AD: each category has good training images, and good and defective test images, perhaps with masks."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from rotax.datasets.layouts import Layout, find_root, read_split
from rotax.datasets.selection import class_groups
from rotax.datasets.splits import Dataset, Split
from rotax.images.decoding import Unreadable, decode, header
from rotax.images.defect_masks import read_mask
from rotax.images.folders import find_images, subfolders
from rotax.system.parallel import map_ahead
from rotax.system.progress import Progress

LAYOUT = Layout(
    "MVTec AD",
    "mvtec/<category>/ with train/good/, test/good/, test/<defect>/N.png "
    "and, if there are masks, ground_truth/<defect>/N_mask.png",
    "https://www.mvtec.com/company/research/datasets/mvtec-ad and unpack it.",
)
FULL_COUNTS = {
    "bottle": (209, 83),
    "cable": (224, 150),
    "capsule": (219, 132),
    "carpet": (280, 117),
    "grid": (264, 78),
    "hazelnut": (391, 110),
    "leather": (245, 124),
    "metal_nut": (220, 115),
    "pill": (267, 167),
    "screw": (320, 160),
    "tile": (230, 117),
    "toothbrush": (60, 42),
    "transistor": (213, 100),
    "wood": (247, 79),
    "zipper": (240, 151),
}


def read_mvtec(directory: Path, size: int, classes: str = "all") -> Dataset:
    """Names every category on disk, but reads only the chosen ones.

    Labels and ids do not depend on the choice.
    """
    root = find_root(
        directory, ("mvtec", "mvtec_anomaly_detection", "mvtec_ad"), lambda place: bool(_categories(place))
    )
    if root is None:
        raise LAYOUT.error(f"it is not in {directory}")
    categories = _categories(root)
    names = tuple(category.resolve().name if category == root else category.name for category in categories)
    chosen = sorted({label for group in class_groups(names, classes) for label in group})
    train_files = [find_images(category / "train" / "good") for category in categories]
    test_files = [find_images(category / "test") for category in categories]

    train, _ = _read_chosen("train", train_files, chosen, size)
    test, files = _read_chosen("test", test_files, chosen, size)
    defective = np.array([file.parent.name != "good" for file in files])
    masks = np.zeros((len(files), size, size), bool)
    has_masks = np.array([any((file.parents[2] / "ground_truth").glob("*/*")) for file in files])
    rows = np.flatnonzero(defective & has_masks)
    with Progress(f"Reading {LAYOUT.title} masks", len(rows)) as progress:
        for row, mask in zip(rows, map_ahead(lambda row: _mask(files[row], size), rows), strict=True):
            masks[row] = mask
            progress.advance()

    complete = all(FULL_COUNTS.get(names[i]) == (len(train_files[i]), len(test_files[i])) for i in chosen)
    kinds = [f"{names[label]}/{file.parent.name}" for label, file in zip(test.labels, files, strict=True)]
    test = replace(test, defective=defective, masks=masks, class_names=np.array(kinds, object))
    is_published = all(names[label] in FULL_COUNTS for label in chosen)
    return Dataset("mvtec", names, train, test, complete, own_side=0 if is_published else min(header(files[0]).shape))


def _categories(folder: Path) -> list[Path]:
    """The category folders in `folder`, or `folder` itself if it is one."""
    return [place for place in (folder, *subfolders(folder)) if (place / "train" / "good").is_dir()]


def _read_chosen(part: str, by_category: list[list[Path]], chosen: list[int], size: int) -> tuple[Split, list[Path]]:
    labels = np.repeat(np.arange(len(by_category)), [len(files) for files in by_category])
    ids = np.flatnonzero(np.isin(labels, chosen))
    files = [file for label in chosen for file in by_category[label]]
    return replace(read_split(LAYOUT, part, files, labels[ids].tolist(), size), ids=ids), files


def _mask(image: Path, size: int) -> np.ndarray:
    file = image.parents[2] / "ground_truth" / image.parent.name / f"{image.stem}_mask.png"
    try:
        if (its := header(file).shape) != (own := header(image).shape):
            raise Unreadable(f"it is {its[1]} x {its[0]} pixels, and its image {own[1]} x {own[0]}")
        return decode(255 * read_mask(file).astype(np.uint8), size)[..., 0] > 127
    except Unreadable as reason:
        raise LAYOUT.error(f"cannot read {file} ({reason})") from None
