"""MVTec AD: each category has good training images, and good and defective test images, perhaps with masks."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from rotax.datasets.layouts import Layout, Listed, read_split
from rotax.datasets.selection import class_groups
from rotax.datasets.splits import Dataset, Split
from rotax.images.decoding import decode, header
from rotax.images.defect_masks import read_mask
from rotax.images.folders import find_images, subfolders
from rotax.system.parallel import map_counting

HOME = "https://www.mvtec.com/company/research/datasets/mvtec-ad"
LAYOUT = Layout(("mvtec", "mvtec_anomaly_detection", "mvtec_ad"), ("*/train/good", "train/good"), HOME)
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
    """Names every category on disk, but reads only the chosen ones. Labels and ids do not depend on the choice."""
    root = LAYOUT.find(directory)
    categories = [place for place in (root, *subfolders(root)) if (place / "train" / "good").is_dir()]
    names = tuple(category.resolve().name if category == root else category.name for category in categories)
    chosen = {label for group in class_groups(names, classes) for label in group}

    def read(part: str) -> tuple[Split, list[Path]]:
        every = [
            Listed(file, label, names[label] if part == "train/good" else f"{names[label]}/{file.parent.name}")
            for label, category in enumerate(categories)
            for file in find_images(category / part)
        ]
        own = {position: image for position, image in enumerate(every) if image.label in chosen}
        split = read_split(f"MVTec AD {part}", list(own.values()), size)
        return replace(split, ids=np.array(list(own))), [image.file for image in own.values()]

    def mask_of(image: Path) -> np.ndarray:
        truth, kind = image.parents[2] / "ground_truth", image.parent.name
        if kind == "good" or not any(truth.glob("*/*")):
            return np.zeros((size, size), bool)
        mask = read_mask(truth / kind / f"{image.stem}_mask.png", image)
        return decode(255 * mask.astype(np.uint8), size)[..., 0] > 127

    (train, _), (test, files) = read("train/good"), read("test")
    masks = np.array(list(map_counting(mask_of, files, "Reading MVTec AD masks")))
    test = replace(test, is_normal=np.array([file.parent.name == "good" for file in files]), masks=masks)
    counts = {names[label]: (np.sum(train.labels == label), np.sum(test.labels == label)) for label in chosen}
    own_side = 0 if counts.keys() <= FULL_COUNTS.keys() else min(header(files[0]).shape)
    complete = counts.items() <= FULL_COUNTS.items()
    return Dataset("mvtec", names, train, test, complete, has_defects=True, own_side=own_side)
