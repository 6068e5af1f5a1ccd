"""CIFAR-10 and CIFAR-100 from the publisher's binary or Python files, unpacked or in their archives."""

import codecs
import io
import pickle
import tarfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rotax.datasets.downloads import Download, fetch
from rotax.datasets.layouts import Layout, find_root
from rotax.datasets.splits import Dataset, Split
from rotax.images.resizing import resize_all

HOME = "https://www.cs.toronto.edu/~kriz"
IMAGE_BYTES = 3 * 32 * 32
FULL_COUNTS = (50_000, 10_000)


@dataclass(frozen=True)
class Edition:
    """The names in one of the two sets. The binary version adds `.bin` to each batch's name."""

    title: str
    folders: tuple[str, str]  # Binary, then Python.
    train: tuple[str, ...]
    test: str
    label_keys: tuple[str, ...]  # In the order of a binary record's leading bytes.
    names_text: str
    names_pickle: str
    names_key: str
    download: Download

    @property
    def archives(self) -> tuple[str, str]:
        return self.download.file_name, self.download.file_name.replace("binary", "python")

    @property
    def binary_files(self) -> tuple[str, ...]:
        return *(f"{batch}.bin" for batch in (*self.train, self.test)), self.names_text

    @property
    def python_files(self) -> tuple[str, ...]:
        return *self.train, self.test, self.names_pickle

    @property
    def layout(self) -> Layout:
        folder = f"{self.folders[0]}/ with {', '.join(self.binary_files)}"
        expected = f"{folder}; or {self.folders[1]}/, {' or '.join(self.archives)}"
        return Layout(self.title, expected, self.download.url)


CIFAR10 = Edition(
    title="CIFAR-10",
    folders=("cifar-10-batches-bin", "cifar-10-batches-py"),
    train=tuple(f"data_batch_{number}" for number in range(1, 6)),
    test="test_batch",
    label_keys=("labels",),
    names_text="batches.meta.txt",
    names_pickle="batches.meta",
    names_key="label_names",
    download=Download(
        url=f"{HOME}/cifar-10-binary.tar.gz",
        size=170052171,
        sha256="c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
    ),
)
CIFAR100 = Edition(
    title="CIFAR-100",
    folders=("cifar-100-binary", "cifar-100-python"),
    train=("train",),
    test="test",
    label_keys=("coarse_labels", "fine_labels"),
    names_text="coarse_label_names.txt",
    names_pickle="meta",
    names_key="coarse_label_names",
    download=Download(
        url=f"{HOME}/cifar-100-binary.tar.gz",
        size=168513733,
        sha256="58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
    ),
)

# CSI's hand-typed table gives fine classes 25 to 39 these super-classes: each gets that of the one before it.
CSI_SUPER_CLASSES = dict(zip(range(25, 40), (5, 6, 13, 15, 3, 15, 0, 11, 1, 10, 12, 14, 16, 9, 11), strict=True))


def read_cifar(name: str, directory: Path, size: int) -> Dataset:
    """The classes of `cifar100` are its 20 super-classes, and `cifar100_csi` groups them as CSI's code does."""
    edition = CIFAR10 if name == "cifar10" else CIFAR100
    regrouped = CSI_SUPER_CLASSES if name == "cifar100_csi" else {}
    place = _locate(edition, directory)
    files = _contents(edition, place)
    binary = not files.keys().isdisjoint(edition.binary_files[:-1])
    *batch_files, names_file = wanted = edition.binary_files if binary else edition.python_files
    if missing := [file for file in wanted if file not in files]:
        raise edition.layout.error(f"{place} lacks {', '.join(missing)}")

    file, batches = names_file, []
    try:
        classes = tuple(files[file].decode().split() if binary else _unpickle(files[file])[edition.names_key])
        for file in batch_files:
            batches.append(_records(edition, files.pop(file), binary))
            if batches[-1][:, 0].max() >= len(classes):
                raise ValueError(f"it has labels beyond the {len(classes)} names in {names_file}")
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise edition.layout.error(f"{place / file} is truncated or damaged ({error})") from error

    def split(records: np.ndarray) -> Split:
        labels = records[:, 0].copy()
        for fine, coarse in regrouped.items():
            labels[records[:, 1] == fine] = coarse
        images = records[:, -IMAGE_BYTES:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        return Split.whole(resize_all(images, size), labels)

    train, test = split(np.concatenate(batches[:-1])), split(batches[-1])
    return Dataset(name, classes, train, test, complete=(len(train), len(test)) == FULL_COUNTS)


def _locate(edition: Edition, directory: Path) -> Path:
    """The folder or archive to read. Only when there is no trace of either is the archive downloaded."""
    names = (*edition.folders, *edition.archives)
    files = (*edition.binary_files, *edition.python_files)

    def holds_data(place: Path) -> bool:
        return place.is_file() or any((place / file).is_file() for file in files)

    return find_root(directory, names, holds_data) or fetch(edition.download, directory)


def _contents(edition: Edition, place: Path) -> dict[str, bytes]:
    wanted = {*edition.binary_files, *edition.python_files}
    if place.is_dir():
        return {file: (place / file).read_bytes() for file in wanted if (place / file).is_file()}
    try:
        with tarfile.open(place) as archive:
            files = (member for member in archive if member.isfile())
            members = ((Path(member.name).name, archive.extractfile(member)) for member in files)
            return {file: stream.read() for file, stream in members if stream and file in wanted}
    except (tarfile.TarError, EOFError, zlib.error, OSError) as error:
        raise edition.layout.error(f"{place} is truncated or not a tar archive; replace it") from error


def _records(edition: Edition, content: bytes, binary: bool) -> np.ndarray:
    """uint8 [N, labels + 3072]: each image's labels, then its red, green and blue planes."""
    width = len(edition.label_keys) + IMAGE_BYTES
    if binary:
        if not content or len(content) % width:
            raise ValueError(f"{len(content)} bytes are not a whole number of {width}-byte records")
        return np.frombuffer(content, np.uint8).reshape(-1, width)
    batch = _unpickle(content)
    labels = [np.array(batch[key], np.uint8) for key in edition.label_keys]
    return np.column_stack([*labels, np.asarray(batch["data"], np.uint8)]).reshape(len(labels[0]), width)


class _ArraysOnly(pickle.Unpickler):
    """Builds numpy arrays and plain containers, and refuses to call anything else."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            ("numpy", "ndarray"): np.ndarray,
            ("numpy", "dtype"): np.dtype,
            ("numpy.core.multiarray", "_reconstruct"): np.empty(0).__reduce__()[0],
            ("_codecs", "encode"): codecs.encode,
        }
        try:
            return allowed[module.replace("._core.", ".core."), name]
        except KeyError:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}, which CIFAR's files never do") from None


def _unpickle(content: bytes) -> Any:
    return _ArraysOnly(io.BytesIO(content), encoding="latin1").load()
