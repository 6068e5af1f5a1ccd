"""Running a network in inference mode: an image becomes views, the views outputs, and the outputs features."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, MutableMapping
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jax import Array

from rotax.networks.equivariant import sharing_rotations
from rotax.networks.layers import Outputs, Variables, run_on_views, unit
from rotax.scoring.mapping import local_mesh, map_over_devices
from rotax.system.chunks import take_rows
from rotax.transforms.views import to_float

Features = dict[str, Array]
FeatureCache = MutableMapping[bytes, Features]

PIXELS_PER_CHUNK = 2**17


def single_view(key: Array, image: Array) -> Array:
    return image[None]


def pooled_features(outputs: Outputs) -> Features:
    return {"features": outputs["features"]}


@dataclasses.dataclass(frozen=True)
class Extractor:
    """`views` maps a key and an image [S, S, 3] to [V, S, S, 3]; `features` maps outputs [B, V, ...] to [B, ...].

    `in_fours` promises that every four views are the rotations of one image, as for a `Phase`.
    """

    network: nn.Module
    views: Callable[[Array, Array], Array] = single_view
    features: Callable[[Outputs], Features] = pooled_features
    in_fours: bool = False

    def __call__(self, variables: Variables, seed: Array, images: Array) -> Features:
        """uint8 [B, S, S, 3] -> features. Every image gets the same draws, so none depends on its batch.

        The features always include a unit `descriptor` [B, D], by which to find look-alike images.
        """
        views = jax.vmap(self.views, (None, 0))(jax.random.key(seed), to_float(images))
        network = sharing_rotations(self.network) if self.in_fours else self.network
        outputs, _ = run_on_views(network, variables, views)
        return self.of_outputs(outputs)

    def of_outputs(self, outputs: Outputs) -> Features:
        return {"descriptor": unit(outputs["features"][:, 0])} | self.features(outputs)


@functools.lru_cache(maxsize=64)
def of_rows(extractor: Extractor) -> Callable[[tuple[Variables, Array], Array], Features]:
    """One function for equal extractors, since compiled code is looked up by it."""
    return lambda variables_and_seed, images: extractor(*variables_and_seed, images)


@functools.lru_cache(maxsize=64)
def _views_of_one(extractor: Extractor, side: int) -> jax.ShapeDtypeStruct:
    image = jax.ShapeDtypeStruct((side, side, 3), np.float32)
    return jax.eval_shape(lambda image: extractor.views(jax.random.key(0), image), image)


@functools.lru_cache(maxsize=64)
def feature_shapes(extractor: Extractor, side: int) -> dict[str, Any]:
    """Of the features [1, ...] of one image."""

    def features(views: Array) -> Features:
        outputs, _ = extractor.network.init_with_output(jax.random.key(0), views, None)
        return extractor.of_outputs(jax.tree.map(lambda output: output[None], outputs))

    return jax.eval_shape(features, _views_of_one(extractor, side))


def feature_bytes(extractor: Extractor, side: int) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in feature_shapes(extractor, side).values())


def chunk_size(extractor: Extractor, side: int, platform: str) -> int:
    """The images that a device takes at once. A CPU is fastest with what its cache holds."""
    pixels = len(_views_of_one(extractor, side)) * side * side
    if extractor.in_fours and sharing_rotations(extractor.network) is not extractor.network:
        pixels //= 4  # Only the first of every four views is run.
    if platform != "cpu":
        return int(np.clip(8 * PIXELS_PER_CHUNK // pixels, 1, 1024))
    return int(np.clip(PIXELS_PER_CHUNK // pixels, 1, 128))


def extract(
    extractor: Extractor,
    variables: Variables,
    seed: int,
    images: np.ndarray,
    description: str = "",
    cache: FeatureCache | None = None,
    most_devices: int = 0,
) -> Features:
    """The features of any number of uint8 images. A cache is keyed by content, for one network and seed."""
    size, mesh = chunk_size(extractor, images.shape[1], jax.default_backend()), local_mesh(most_devices)

    def encode(images: np.ndarray) -> Features:
        constants = (variables, np.uint32(seed))
        at_once = size if len(images) > 1 else 1  # A camera's single frame should not wait for padding.
        return map_over_devices(of_rows(extractor), constants, images, at_once, mesh, description)

    if cache is None:
        return encode(images)
    keys = [hashlib.sha1(image.tobytes(), usedforsecurity=False).digest() for image in images]
    if missing := {key: row for row, key in enumerate(keys) if key not in cache}:
        fresh = encode(images[list(missing.values())])
        cache.update({key: take_rows(fresh, row) for row, key in enumerate(missing)})
    return jax.tree.map(lambda *rows: np.stack(rows), *(cache[key] for key in keys))
