"""Any rotation-trained method, with the layout score in place of its own."""

import jax
import jax.numpy as jnp
from jax import Array

from rotax.methods.method import Method
from rotax.methods.settings import MethodSettings
from rotax.networks.encoders import ENCODERS, build_encoder
from rotax.networks.heads import with_heads
from rotax.networks.layers import Outputs
from rotax.networks.layouts import join_rotations
from rotax.scoring import layout
from rotax.scoring.extraction import Extractor, Features
from rotax.transforms.geometry import flip_if
from rotax.transforms.sets import ROTATIONS


def with_layout_score(method: Method, settings: MethodSettings) -> Method:
    """The heads are discarded. Every method keeps its encoder's variables under one name, so any can be read so."""
    # An equivariant network's maps are layouts already. Any other has to see each rotation.
    is_equivariant = ENCODERS[settings.network.name].equivariant

    def views(key: Array, image: Array) -> Array:
        copies = jnp.stack([image, flip_if(True, image)]) if settings.augment.flip else image[None]
        return copies if is_equivariant else jax.vmap(ROTATIONS.apply)(copies).reshape(-1, *image.shape)

    def layouts(maps: Array) -> Array:
        return maps if is_equivariant else join_rotations(maps.reshape(len(maps), -1, 4, *maps.shape[2:]))

    def features(outputs: Outputs) -> Features:
        return layout.layout_features(layouts(outputs["earlier_map"]), layouts(outputs["last_map"]))

    encoder = with_heads(build_encoder(settings.network))
    return Method(method.phases, Extractor(encoder, views, features), layout.SCORER)
