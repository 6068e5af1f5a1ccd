"""Tiny-ImageNet. Its test images have no public labels, so the validation images are the test split."""

from pathlib import Path

from rotax.datasets.layouts import Layout, find_root, read_split
from rotax.datasets.splits import Dataset
from rotax.images.folders import find_images

LAYOUT = Layout(
    "Tiny-ImageNet",
    "tiny-imagenet-200/ with wnids.txt, train/<wnid>/images/, val/images/ and val/val_annotations.txt",
    "http://cs231n.stanford.edu/tiny-imagenet-200.zip and unzip it.",
)
FULL_COUNTS = (100_000, 10_000)


def read_tiny_imagenet(directory: Path, size: int) -> Dataset:
    root = find_root(directory, ("tiny-imagenet-200",), lambda place: (place / "wnids.txt").is_file())
    if root is None:
        raise LAYOUT.error(f"it is not in {directory}")
    classes = tuple(sorted(row[0] for row in _rows(root / "wnids.txt")))

    train: dict[Path, int] = {}
    for label, wnid in enumerate(classes):
        if not (files := find_images(root / "train" / wnid)):
            raise LAYOUT.error(f"{root / 'train' / wnid} holds no images")
        train |= dict.fromkeys(files, label)

    test: dict[Path, int] = {}
    annotations = root / "val" / "val_annotations.txt"
    for row in _rows(annotations):
        if len(row) < 2 or row[1] not in classes:
            raise LAYOUT.error(f"{annotations} gives {row[0]} no class from wnids.txt")
        test[root / "val" / "images" / row[0]] = classes.index(row[1])

    train_split = read_split(LAYOUT, "train", [*train], [*train.values()], size)
    test_split = read_split(LAYOUT, "test", [*test], [*test.values()], size)
    complete = (len(train), len(test)) == FULL_COUNTS
    return Dataset("tiny_imagenet", classes, train_split, test_split, complete)


def _rows(file: Path) -> list[list[str]]:
    if not file.is_file():
        raise LAYOUT.error(f"{file} is missing")
    return [line.split() for line in file.read_text("utf-8-sig", "replace").splitlines() if line.strip()]
