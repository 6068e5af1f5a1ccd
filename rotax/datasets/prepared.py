"""Any labelled image data set that TensorFlow Datasets has prepared in the array_record format."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from rotax.datasets.layouts import Layout
from rotax.datasets.splits import NO_CLASS, Dataset, Split
from rotax.images.decoding import decode
from rotax.system.parallel import map_ahead
from rotax.system.progress import Progress

PREFIX = "tfds:"
SIZE_FOR_MIXED_IMAGES = 64


def tfds_directory() -> Path:
    """Where TFDS keeps data sets unless told otherwise."""
    return Path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets").expanduser()


def read_prepared(name: str, directories: list[Path], size: int) -> Dataset:
    """`name` is `<name>[/<config>][:<version>]`. A `size` of 0 keeps square images of one size as they are."""
    layout = Layout(
        PREFIX + name,
        "<name>/[<config>/]<version>/dataset_info.json, with labelled images in train and test or validation splits",
        "`pip install tensorflow mlcroissant`, and then "
        f"`tfds build {name} --file_format=array_record --data_dir={directories[0]}`.",
    )
    folder = _locate(layout, name, directories)
    try:
        import tensorflow_datasets as tfds

        # Opening the folder, and not the name, keeps TFDS from searching the network for a builder.
        builder = tfds.builder_from_directory(folder)
        features = builder.info.features
        image_key = _feature_key(features, tfds.features.Image, "image")
        label_key = _feature_key(features, tfds.features.ClassLabel, "label")
        sources = builder.as_data_source(decoders={image_key: tfds.decode.SkipDecoding()})
        # Some sets keep their test labels secret.
        test_parts = [part for part in ("test", "validation") if part in sources]
        held_out = [part for part in test_parts if sources[part][0][label_key] >= 0]
        if "train" not in sources or not held_out:
            raise ValueError(f"its splits are {', '.join(sources)}")
        parts = sources["train"], sources[held_out[0]]
        size = size or _common_size(parts, image_key)
        train, test = (_read_split(layout, part, image_key, label_key, size) for part in parts)
    except MemoryError:
        raise
    except Exception as error:  # TFDS and array_record share no narrower base class.
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise layout.error(f"cannot read {folder}: {cause}") from error
    return Dataset(layout.title, tuple(features[label_key].names), train, test, complete=True)


def _locate(layout: Layout, name: str, directories: list[Path]) -> Path:
    """The folder of the newest version that matches."""
    path, _, version = name.partition(":")
    for directory in directories:
        base = (
            directory.parent
            if directory.name == path.partition("/")[0] and not (directory / path).is_dir()
            else directory
        )
        found = [info.parent for info in (base / path).rglob("dataset_info.json")]
        found = [place for place in found if re.fullmatch(re.escape(version) or r"\d+\.\d+\.\d+", place.name)]
        if len(configs := sorted({place.parent.name for place in found})) > 1:
            example = f"{path}/{configs[0]}"
            raise layout.error(f"add one of its configs to the name, as in {example} ({', '.join(configs)})")
        if found:
            return max(found, key=lambda place: [int(number) for number in re.findall(r"\d+", place.name)])
    raise layout.error(f"it is not prepared in {' or '.join(map(str, directories))}")


def _feature_key(features: Any, kind: type, usual: str) -> str:
    keys = [key for key, feature in features.items() if isinstance(feature, kind)]
    if usual not in keys and len(keys) != 1:
        raise ValueError(f"it needs one {kind.__name__} feature, or one named {usual!r}, but has {len(keys)}")
    return usual if usual in keys else keys[0]


def _common_size(parts: tuple[Any, Any], image_key: str) -> int:
    side = len(decode(parts[0][0][image_key]))
    with Progress("Checking image sizes", sum(map(len, parts))) as progress:
        for image in map_ahead(decode, (record[image_key] for part in parts for record in part)):
            if image.shape[:2] != (side, side):
                return SIZE_FOR_MIXED_IMAGES
            progress.advance()
    return side


def _read_split(layout: Layout, source: Any, image_key: str, label_key: str, size: int) -> Split:
    images, labels = np.empty((len(source), size, size, 3), np.uint8), np.full(len(source), NO_CLASS)
    decoded = map_ahead(lambda record: (decode(record[image_key], size), record[label_key]), source)
    with Progress(f"Reading {layout.title}", len(source)) as progress:
        for row, example in enumerate(decoded):
            images[row], labels[row] = example
            progress.advance()
    return Split.whole(images, labels)
