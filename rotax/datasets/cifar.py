"""CIFAR-10 and CIFAR-100 from the publisher's binary or Python files, unpacked or in their archives."""

import io
import pickle
import tarfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rotax.datasets.downloads import Download
from rotax.datasets.layouts import Layout, reading
from rotax.datasets.splits import Dataset, Split
from rotax.images.resizing import resize_all

HOME = "https://www.cs.toronto.edu/~kriz"
IMAGE_BYTES = 3 * 32 * 32
FULL_COUNTS = (50_000, 10_000)


class Edition(NamedTuple):
    """The names in one of the two sets."""

    folders: tuple[str, str]  # Binary, then Python.
    batches: tuple[str, ...]  # The last is the test split. The binary version adds `.bin` to each.
    label_keys: tuple[str, ...]  # In the order of a binary record's leading bytes.
    names_files: tuple[str, str]
    names_key: str
    download: Download


CIFAR10 = Edition(
    folders=("cifar-10-batches-bin", "cifar-10-batches-py"),
    batches=(*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"),
    label_keys=("labels",),
    names_files=("batches.meta.txt", "batches.meta"),
    names_key="label_names",
    download=Download(
        f"{HOME}/cifar-10-binary.tar.gz", "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
    ),
)
CIFAR100 = Edition(
    folders=("cifar-100-binary", "cifar-100-python"),
    batches=("train", "test"),
    label_keys=("coarse_labels", "fine_labels"),
    names_files=("coarse_label_names.txt", "meta"),
    names_key="coarse_label_names",
    download=Download(
        f"{HOME}/cifar-100-binary.tar.gz", "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec"
    ),
)
# CSI's hand-typed table gives fine classes 25 to 39 these super-classes: each gets that of the one before it.
CSI_SUPER_CLASSES = dict(zip(range(25, 40), (5, 6, 13, 15, 3, 15, 0, 11, 1, 10, 12, 14, 16, 9, 11), strict=True))


def read_cifar(name: str, directory: Path, size: int) -> Dataset:
    """The classes of `cifar100` are its 20 super-classes, and `cifar100_csi` groups them as CSI's code does."""
    edition = CIFAR10 if name == "cifar10" else CIFAR100
    archives = edition.download.file_name, edition.download.file_name.replace("binary", "python")
    place = Layout((*edition.folders, *archives), edition.names_files, edition.download).find(directory)
    packed = {} if place.is_dir() else _unpacked(place)

    def content(file: str) -> bytes:
        return (place / file).read_bytes() if place.is_dir() else packed.pop(file)

    text, pickled = edition.names_files
    is_binary = text in packed or (place / text).is_file()
    with reading(place):
        classes = content(text).decode().split() if is_binary else _unpickled(content(pickled))[edition.names_key]

    def records(batch: str) -> np.ndarray:
        """uint8 [N, labels + 3072]: each image's labels, then its red, green and blue planes."""
        with reading(place / (file := f"{batch}.bin" if is_binary else batch)):
            if is_binary:
                rows = np.frombuffer(content(file), np.uint8).reshape(-1, len(edition.label_keys) + IMAGE_BYTES)
            else:
                columns = _unpickled(content(file))
                rows = np.column_stack([np.asarray(columns[key], np.uint8) for key in (*edition.label_keys, "data")])
            if not len(rows) or rows[:, 0].max() >= len(classes):
                raise ValueError(f"it has no images, or labels beyond the {len(classes)} names")
        return rows

    def split(batches: tuple[str, ...]) -> Split:
        rows = np.concatenate([records(batch) for batch in batches])
        labels = rows[:, 0].copy()
        if name == "cifar100_csi":
            for fine, coarse in CSI_SUPER_CLASSES.items():
                labels[rows[:, 1] == fine] = coarse
        images = rows[:, -IMAGE_BYTES:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        return Split.whole(resize_all(images, size), labels, classes)

    train, test = split(edition.batches[:-1]), split(edition.batches[-1:])
    return Dataset(name, tuple(classes), train, test, complete=(len(train), len(test)) == FULL_COUNTS)


def _unpacked(archive: Path) -> dict[str, bytes]:
    with reading(archive), tarfile.open(archive) as members:
        return {Path(it.name).name: stream.read() for it in members if (stream := members.extractfile(it))}


class _ArraysOnly(pickle.Unpickler):
    """Builds numpy arrays and plain containers, and refuses to call anything else."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = ("numpy.ndarray", "numpy.dtype", "numpy.core.multiarray._reconstruct", "_codecs.encode")
        if f"{module}.{name}".replace("._core.", ".core.") not in allowed:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}, which CIFAR's files never do")
        return super().find_class(module, name)


def _unpickled(content: bytes) -> Any:
    return _ArraysOnly(io.BytesIO(content), encoding="latin1").load()
