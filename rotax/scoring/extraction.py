"""Running a network in inference mode: an image becomes views, the views outputs, and the outputs features."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, MutableMapping

import flax.linen as nn
import jax
import numpy as np
from jax import Array

from rotax.chunks import map_chunks, take_rows
from rotax.networks.equivariant import sharing_rotations
from rotax.networks.layers import Outputs, Variables, run_on_views, unit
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
        with jax.default_matmul_precision("highest"):  # Or an accelerator would round, and move the threshold.
            outputs, _ = run_on_views(network, variables, views)
        return self.features(outputs) | {"descriptor": unit(outputs["features"][:, 0])}


_compiled = jax.jit(Extractor.__call__, static_argnums=0)


@functools.lru_cache(maxsize=64)
def _chunk_size(extractor: Extractor, side: int) -> int:
    image = jax.ShapeDtypeStruct((side, side, 3), np.float32)
    pixels = len(jax.eval_shape(extractor.views, jax.random.key(0), image)) * side * side
    if jax.default_backend() != "cpu":
        return int(np.clip(32 * PIXELS_PER_CHUNK // pixels, 1, 1024))
    return int(np.clip(PIXELS_PER_CHUNK // pixels, 1, 128))


def extract(
    extractor: Extractor,
    variables: Variables,
    seed: int,
    images: np.ndarray,
    description: str = "",
    cache: FeatureCache | None = None,
) -> Features:
    """The features of any number of uint8 images. A cache is keyed by content, and serves one network and seed."""
    run = functools.partial(_compiled, extractor, jax.device_put(variables), np.uint32(seed))
    size = _chunk_size(extractor, images.shape[1])
    # XLA leaves some operations to one core of a CPU, and a second chunk keeps the others busy meanwhile.
    at_once = 2 if jax.default_backend() == "cpu" else 1
    if cache is None:
        return map_chunks(run, images, size, description, at_once)
    keys = [hashlib.sha1(image.tobytes(), usedforsecurity=False).digest() for image in images]
    if missing := {key: row for row, key in enumerate(keys) if key not in cache}:
        fresh = map_chunks(run, images[list(missing.values())], size, description, at_once)
        cache.update({key: take_rows(fresh, row) for row, key in enumerate(missing)})
    return jax.tree.map(lambda *rows: np.stack(rows), *(cache[key] for key in keys))
