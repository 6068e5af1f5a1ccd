"""Any rotation-trained method, with the layout score or the adaptive one in place of its own."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from rotax.methods.method import Method
from rotax.methods.settings import MethodSettings
from rotax.methods.short_recipe import NEGATIVE_HEAD
from rotax.networks.encoders import ENCODERS, build_encoder
from rotax.networks.heads import WithHeads, with_heads
from rotax.networks.layers import Outputs, Training
from rotax.networks.layouts import join_rotations
from rotax.scoring import adaptive, layout, pixels
from rotax.scoring.extraction import Extractor, Features
from rotax.scoring.partition import is_held_out
from rotax.transforms.geometry import flip_if
from rotax.transforms.sets import ROTATIONS
from rotax.transforms.views import to_bytes


def _views(key: Array, image: Array, settings: MethodSettings) -> Array:
    """The image and its mirror image.

    An equivariant network's maps are layouts; any other has to see each rotation.
    """
    copies = jnp.stack([image, flip_if(True, image)]) if settings.augment.flip else image[None]
    return copies if ENCODERS[settings.network.name].equivariant else ROTATIONS.apply_to_each(copies)


def _layout_features(outputs: Outputs, settings: MethodSettings) -> Features:
    maps = [outputs["earlier_map"], outputs["last_map"]]
    if not ENCODERS[settings.network.name].equivariant:
        maps = [join_rotations(each.reshape(len(each), -1, 4, *each.shape[2:])) for each in maps]
    return layout.layout_features(*maps)


def with_layout_score(method: Method, settings: MethodSettings) -> Method:
    """The heads are discarded.

    Every method keeps its encoder's variables under one name, so any can be read so.
    """
    encoder = with_heads(build_encoder(settings.network))
    views = functools.partial(_views, settings=settings)
    features = functools.partial(_layout_features, settings=settings)
    return Method(method.phases, Extractor(encoder, views, features), layout.SCORER)


class _WithImages(WithHeads):
    """Gives its input too, of which the adaptive score reads the pixels."""

    def __call__(self, images: Array, training: Training | None = None) -> Outputs:
        return super().__call__(images, training) | {"images": images}


def with_adaptive_score(method: Method, settings: MethodSettings) -> Method:
    """For a network of the short recipe, of whose heads it keeps the one that names negatives."""
    network = _WithImages(build_encoder(settings.network), (("negative", NEGATIVE_HEAD),))
    views_of_a_copy = 1 if ENCODERS[settings.network.name].equivariant else 4

    def features(outputs: Outputs) -> Features:
        images = outputs["images"][:, 0]
        return {
            "last": _layout_features(outputs, settings)["last"],
            "negative": outputs["negative"][:, ::views_of_a_copy],
            "pixels": jax.vmap(pixels.statistics)(images),
            "held_out": is_held_out(to_bytes(images)),
        }

    views = functools.partial(_views, settings=settings)
    return Method(method.phases, Extractor(network, views, features), adaptive.SCORER)
