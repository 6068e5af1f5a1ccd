"""The features that stage II trains on. The encoder is frozen, so each view is encoded once."""

import functools

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from rotax.config import Config
from rotax.networks.layers import Outputs, unit
from rotax.scoring.extraction import Extractor, Features
from rotax.transforms.geometry import flip_if
from rotax.transforms.sets import SETS
from rotax.transforms.views import ensemble_views


@functools.lru_cache(maxsize=8)
def table_extractor(network: nn.Module, stage2: Config, augment: Config) -> Extractor:
    """Gives `table` [B, K, J, D]. Augmenting comes after transforming, with the same draws for every transformation."""
    transformations = SETS[stage2.transformations]

    def views(key: Array, image: Array) -> Array:
        drawn = ensemble_views(key, transformations.apply(image), stage2.views, stage2.crop_area, augment)
        each = [flip_if(augment.flip and j % 2 == 1, drawn[:, j]) for j in range(drawn.shape[1])]
        return jnp.stack(each, axis=1).reshape(-1, *image.shape)

    def table(outputs: Outputs) -> Features:
        features = unit(outputs["features"]).astype(jnp.float16)
        return {"table": features.reshape(len(features), len(transformations), -1, features.shape[-1])}

    return Extractor(network, views, table)
