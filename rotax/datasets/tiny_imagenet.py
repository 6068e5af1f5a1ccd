"""Tiny-ImageNet. Its test images have no public labels, so the validation images are the test split."""

from pathlib import Path

from rotax.datasets.layouts import Layout, Listed, read_split, reading
from rotax.datasets.splits import Dataset
from rotax.images.folders import find_images

LAYOUT = Layout(("tiny-imagenet-200",), ("wnids.txt",), "http://cs231n.stanford.edu/tiny-imagenet-200.zip")
FULL_COUNTS = (100_000, 10_000)


def read_tiny_imagenet(directory: Path, size: int) -> Dataset:
    root = LAYOUT.find(directory)
    classes = tuple(sorted((root / "wnids.txt").read_text("utf-8-sig", "replace").split()))
    listed = [Listed(file, label, it) for label, it in enumerate(classes) for file in find_images(root / "train" / it)]
    train = read_split("Tiny-ImageNet train", listed, size)
    with reading(annotations := root / "val" / "val_annotations.txt"):
        rows = filter(None, map(str.split, annotations.read_text("utf-8-sig").splitlines()))
        listed = [Listed(root / "val" / "images" / name, classes.index(wnid), wnid) for name, wnid, *_ in rows]
    test = read_split("Tiny-ImageNet val", listed, size)
    return Dataset("tiny_imagenet", classes, train, test, complete=(len(train), len(test)) == FULL_COUNTS)
