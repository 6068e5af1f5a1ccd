"""The variables of a network that is not trained here, loaded once for all classes and seeds."""

import functools
import hashlib
from pathlib import Path

from rotax.config import ENCODERS, Config
from rotax.networks.layers import Variables
from rotax.networks.pretrained import load_variables, weights_file


def _version(network: Config) -> tuple[Path, int]:
    path = weights_file(network.name, network.weights)
    return path, path.stat().st_mtime_ns


@functools.lru_cache(maxsize=2)
def _load(name: str, image_size: int, path: Path, modified: int) -> Variables:
    return load_variables(name, image_size, str(path))


@functools.lru_cache(maxsize=8)
def _checksum(path: Path, modified: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def frozen_variables(network: Config) -> Variables:
    return _load(network.name, network.image_size, *_version(network)) if network.name in ENCODERS else {}


def frozen_identity(network: Config) -> list[object]:
    """What decides a pretrained encoder's features: its weights, not where they lie."""
    return [network.name, network.image_size, _checksum(*_version(network))] if network.name in ENCODERS else []
