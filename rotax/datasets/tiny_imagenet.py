"""Tiny-ImageNet. Its test images have no public labels, so the validation images are the test split."""

from pathlib import Path

from rotax.datasets.layouts import Layout, read_split, reading
from rotax.datasets.splits import Dataset
from rotax.images.folders import find_images

LAYOUT = Layout(("tiny-imagenet-200",), ("wnids.txt",), "http://cs231n.stanford.edu/tiny-imagenet-200.zip")
FULL_COUNTS = (100_000, 10_000)


def read_tiny_imagenet(directory: Path, size: int) -> Dataset:
    root = LAYOUT.find(directory)
    classes = tuple(sorted((root / "wnids.txt").read_text("utf-8-sig", "replace").split()))
    train_files = [(file, label) for label, wnid in enumerate(classes) for file in find_images(root / "train" / wnid)]
    with reading(annotations := root / "val" / "val_annotations.txt"):
        rows = filter(None, map(str.split, annotations.read_text("utf-8-sig").splitlines()))
        test_files = [(root / "val" / "images" / name, classes.index(wnid)) for name, wnid, *_ in rows]
    train, test = (
        read_split("Tiny-ImageNet train", train_files, size),
        read_split("Tiny-ImageNet val", test_files, size),
    )
    return Dataset("tiny_imagenet", classes, train, test, complete=(len(train), len(test)) == FULL_COUNTS)
