"""A pretrained encoder's weights, from the Hugging Face hub or a local file, loaded once."""

import functools
import hashlib
from pathlib import Path
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from rotax.errors import UserError
from rotax.networks.encoders import ENCODERS, HubFile, NetworkSettings, build_encoder
from rotax.networks.layers import Variables
from rotax.system.files import local_path


def weights_file(name: str, weights: str = "") -> Path:
    """The local file if one is named, else the hub's, downloaded once and then read from the hub's cache."""
    if weights:
        path = local_path(weights)
        path = path / "model.safetensors" if path.is_dir() else path
        if not path.is_file():
            raise UserError(f"There is no weights file {path}. {_how_to_fetch(name)}")
        return path
    import huggingface_hub

    pinned = cast(HubFile, ENCODERS[name].weights)
    try:
        # Given a revision that its cache holds, the hub's client does not touch the network.
        path = Path(huggingface_hub.hf_hub_download(pinned.repository, "model.safetensors", revision=pinned.revision))
    except Exception as error:  # The hub passes on the errors of whichever HTTP client it is built on.
        raise UserError(f"Could not download {name} ({type(error).__name__}). {_how_to_fetch(name)}") from error
    if _checksum(path, path.stat().st_mtime_ns) != pinned.sha256:
        raise UserError(
            f"The downloaded weights of {name} have the wrong checksum. Delete {path.resolve()}, and retry."
        )
    return path


def _how_to_fetch(name: str) -> str:
    repository, revision, _ = cast(HubFile, ENCODERS[name].weights)
    return (
        f"Fetch https://huggingface.co/{repository}/resolve/{revision}/model.safetensors and pass its path "
        "as --weights (weights= in Python; network.weights or stage1.network.weights in a config)."
    )


def _file_version(network: NetworkSettings) -> tuple[Path, int]:
    """The caches below are keyed by this, so that a file that is replaced is read again."""
    path = weights_file(network.name, network.weights)
    return path, path.stat().st_mtime_ns


@functools.lru_cache(maxsize=2)
def _load(network: NetworkSettings, path: Path, modified: int) -> Variables:
    name, side, encoder = network.name, network.image_size, build_encoder(network)
    refusal = f"{path} does not hold the weights of {name}. Name the encoder it is for, or get the right file."
    try:
        converted = encoder.convert(safetensors.numpy.load_file(path), side // ENCODERS[name].side_step)
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"{refusal} {_how_to_fetch(name)}") from error
    variables = {collection: {"backbone": tree} for collection, tree in converted.items()}
    expected = jax.eval_shape(encoder.init, jax.random.key(0), jax.ShapeDtypeStruct((1, side, side, 3), jnp.float32))
    if jax.tree.map(np.shape, variables) != jax.tree.map(np.shape, expected):
        raise UserError(f"{refusal} {_how_to_fetch(name)}")
    return jax.tree.map(lambda array: np.ascontiguousarray(array, np.float32), variables)


@functools.lru_cache(maxsize=8)
def _checksum(path: Path, modified: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def pretrained_variables(network: NetworkSettings) -> Variables:
    """Of `build_encoder(network)`. They are empty for a network that is not pretrained."""
    if not ENCODERS[network.name].pretrained:
        return {}
    return _load(network, *_file_version(network))


def pretrained_identity(network: NetworkSettings) -> list[object]:
    """What decides a pretrained encoder's features: its weights, not where they lie."""
    if not ENCODERS[network.name].pretrained:
        return []
    rounding = [] if network.precision == "float32" else [network.precision]
    return [network.name, network.image_size, _checksum(*_file_version(network)), *rounding]
