"""The features that stage II trains on. The encoder is frozen, so each view is encoded once."""

import functools
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from rotax.config import Config
from rotax.networks.layers import Outputs, Variables, unit
from rotax.networks.layouts import pool_to_grid
from rotax.scoring.extraction import Extractor, FeatureCache, Features, extract, pooled_features
from rotax.transforms.geometry import flip_if
from rotax.transforms.sets import SETS
from rotax.transforms.views import ensemble_views


class Encoder(NamedTuple):
    """Stage I's result. `identity` is whatever decided its variables."""

    network: nn.Module
    variables: Variables
    seed: int
    identity: object


def _layout_features(outputs: Outputs) -> Features:
    """The last two maps, pooled to 2 x 2. A global mean would forget where things are, which is what a turn changes."""
    pooled = [pool_to_grid(outputs[name], 2) for name in ("earlier_map", "last_map")]
    vectors = [unit(each.reshape(*each.shape[:2], -1)) for each in pooled]
    return {"features": jnp.concatenate(vectors, axis=-1)}


@functools.lru_cache(maxsize=8)
def _extractor(network: nn.Module, stage2: Config, augment: Config) -> Extractor:
    def views(key: Array, image: Array) -> Array:
        drawn = ensemble_views(key, image[None], stage2.views, stage2.crop_area, augment)[0]
        return jnp.stack([flip_if(augment.flip and index % 2 == 1, view) for index, view in enumerate(drawn)])

    return Extractor(network, views, _layout_features if stage2.features == "layout" else pooled_features)


def feature_table(
    encoder: Encoder, config: Config, images: np.ndarray, cache: FeatureCache | None = None
) -> np.ndarray:
    """Unit features [N, K, J, D] of J views of each of the K transformations of uint8 images.

    Augmenting comes after transforming, with the same draws for every transformation, so the table of a turned
    image is the original's, rolled.
    """
    extractor = _extractor(encoder.network, config.stage2, config.stage1.augment)
    transformed = SETS[config.stage2.transformations].each(images)
    columns = [
        extract(extractor, encoder.variables, encoder.seed, each, cache=cache)["features"] for each in transformed
    ]
    table = np.stack(columns, axis=1)
    return (table / np.linalg.norm(table, axis=-1, keepdims=True).clip(1e-8)).astype(np.float16)
