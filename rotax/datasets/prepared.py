"""Any labelled image data set that TensorFlow Datasets has prepared in the array_record format."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from rotax.datasets.splits import Dataset, Split
from rotax.errors import UserError
from rotax.images.decoding import decode, header
from rotax.system.parallel import map_counting

PREFIX = "tfds:"
SIZE_FOR_MIXED_IMAGES = 64


def read_prepared(name: str, directories: list[Path], size: int) -> Dataset:
    """`name` is `<name>[/<config>][:<version>]`. A `size` of 0 keeps square images of one size as they are."""
    remedy = (
        "To prepare it, `pip install tensorflow mlcroissant`, and then "
        f"`tfds build {name} --file_format=array_record --data_dir={directories[0]}`."
    )
    if not (folder := next(filter(None, (_newest(name, directory) for directory in directories)), None)):
        raise UserError(f"{PREFIX}{name} is not in {' or '.join(map(str, directories))}. {remedy}")
    try:
        return _read(PREFIX + name, folder, size)
    except MemoryError:
        raise
    except Exception as error:  # TFDS and array_record share no narrower base class.
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise UserError(f"Cannot read {folder}: {cause}. {remedy}") from error


def _newest(name: str, directory: Path) -> Path | None:
    """The folder of the newest version that matches. `directory` may be the data set's own."""
    path, _, version = name.partition(":")
    is_its_own = directory.name == path.partition("/")[0] and not (directory / path).is_dir()
    found = [
        info.parent for info in ((directory.parent if is_its_own else directory) / path).rglob("dataset_info.json")
    ]
    found = [place for place in found if re.fullmatch(re.escape(version) or r"\d+\.\d+\.\d+", place.name)]
    if len(configs := sorted({place.parent.name for place in found})) > 1:
        raise UserError(f"{path} has the configs {', '.join(configs)}. Name one, as in {PREFIX}{path}/{configs[0]}.")
    return max(found, key=lambda place: [int(number) for number in re.findall(r"\d+", place.name)], default=None)


def _read(name: str, folder: Path, size: int) -> Dataset:
    import tensorflow_datasets as tfds

    # Opening the folder, and not the name, keeps TFDS from searching the network for a builder.
    builder = tfds.builder_from_directory(folder)
    image = _feature_key(builder.info.features, tfds.features.Image, "image")
    label = _feature_key(builder.info.features, tfds.features.ClassLabel, "label")
    sources = builder.as_data_source(decoders={image: tfds.decode.SkipDecoding()})
    # Some sets keep their test labels secret.
    held_out = [part for part in ("test", "validation") if part in sources and sources[part][0][label] >= 0]
    if "train" not in sources or not held_out:
        raise ValueError(f"it needs labelled train and test or validation splits, and has {', '.join(sources)}")
    parts, classes = (sources["train"], sources[held_out[0]]), tuple(builder.info.features[label].names)
    if not size:
        side, _ = header(parts[0][0][image]).shape
        is_one_size = all(header(record[image]).shape == (side, side) for part in parts for record in part)
        size = side if is_one_size else SIZE_FOR_MIXED_IMAGES

    def split(records: Any) -> Split:
        images, labels = np.empty((len(records), size, size, 3), np.uint8), np.empty(len(records), int)
        examples = map_counting(lambda record: (decode(record[image], size), record[label]), records, f"Reading {name}")
        for row, example in enumerate(examples):
            images[row], labels[row] = example
        return Split.whole(images, labels, classes)

    return Dataset(name, classes, split(parts[0]), split(parts[1]), complete=True)


def _feature_key(features: Any, kind: type, usual: str) -> str:
    keys = [key for key, feature in features.items() if isinstance(feature, kind)]
    if usual not in keys and len(keys) != 1:
        raise ValueError(f"it needs one {kind.__name__} feature, or one named {usual!r}, but has {len(keys)}")
    return usual if usual in keys else keys[0]
