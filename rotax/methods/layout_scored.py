"""Any rotation-trained method, with one of the scores that read its maps in place of its own."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from rotax.methods.method import Method, MethodSettings
from rotax.methods.short_recipe import NEGATIVE_HEAD, rotation_head
from rotax.networks.encoders import ENCODERS, build_encoder
from rotax.networks.heads import WithHeads, with_heads
from rotax.networks.layers import Outputs, Training
from rotax.networks.layouts import join_rotations, pool_to_grid
from rotax.scoring import adaptive, layout, pixels, windows
from rotax.scoring.extraction import Extractor, Features
from rotax.scoring.partition import is_held_out
from rotax.transforms.geometry import flip_if, resample, warp
from rotax.transforms.sets import ROTATIONS
from rotax.transforms.views import to_bytes

# The window score's test views, besides the image: a share of its side, and -1, 0 or 1 from one corner to the other.
TEST_CROPS = ((0.84, -1), (0.84, 1), (0.75, 0))


def _copies(image: Array, settings: MethodSettings) -> Array:
    """[M, S, S, 3]: the image and, if the set allows flips, its mirror image."""
    return jnp.stack([image, flip_if(True, image)]) if settings.augment.flip else image[None]


def _views(key: Array, image: Array, settings: MethodSettings) -> Array:
    """An equivariant network's maps are layouts; any other has to see each rotation."""
    copies = _copies(image, settings)
    return copies if ENCODERS[settings.network.name].equivariant else ROTATIONS.apply_to_each(copies)


def _layout_features(outputs: Outputs, settings: MethodSettings) -> Features:
    """Layouts [B, M, h, h, C], where M counts the `_copies`."""
    earlier, last = outputs["earlier_map"], outputs["last_map"]
    if not ENCODERS[settings.network.name].equivariant:
        earlier, last = (join_rotations(each.reshape(len(each), -1, 4, *each.shape[2:])) for each in (earlier, last))
    return {"earlier": pool_to_grid(earlier, 1), "last": pool_to_grid(last, layout.NEIGHBOUR_GRID)}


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


def _of_images(outputs: Outputs) -> Features:
    images = outputs["images"][:, 0]
    return {"pixels": jax.vmap(pixels.statistics)(images), "held_out": is_held_out(to_bytes(images))}


def with_adaptive_score(method: Method, settings: MethodSettings) -> Method:
    """For a network of the short recipe, of whose heads it keeps the one that names negatives."""
    network = _WithImages(build_encoder(settings.network), (("negative", NEGATIVE_HEAD),))
    views_of_a_copy = 1 if ENCODERS[settings.network.name].equivariant else 4

    def features(outputs: Outputs) -> Features:
        last = _layout_features(outputs, settings)["last"]
        return _of_images(outputs) | {"last": last, "negative": outputs["negative"][:, ::views_of_a_copy]}

    views = functools.partial(_views, settings=settings)
    return Method(method.phases, Extractor(network, views, features), adaptive.SCORER)


def _test_crops(image: Array, settings: MethodSettings) -> list[Array]:
    side = jnp.full(2, len(image))
    return [resample(image, share * side, corner * (1 - share) * side / 2) for share, corner in TEST_CROPS]


def _tilts(image: Array, settings: MethodSettings) -> list[Array]:
    """Those below a quarter turn, since the network sees every view in its four rotations."""
    angles = settings.score.angles
    return [warp(image, 360 * step / angles) for step in range(1, angles // 4)]


def _mean_of_crops(by_view: Array, upright: Array) -> Array:
    return by_view[:, :, ::4].mean(axis=2)


def _in_best_pose(by_view: Array, upright: Array) -> Array:
    image, copy = jnp.indices(upright.shape[:2])
    return by_view[image, copy, upright.argmax(axis=2)]


def with_window_score(method: Method, settings: MethodSettings) -> Method:
    """For a network of the short recipe.

    The window score reads the mean over the test crops. The robust one reads whichever of `score.angles` turns
    the rotation head finds most upright.
    """
    network = _WithImages(
        build_encoder(settings.network), (("rotation", rotation_head(settings)), ("negative", NEGATIVE_HEAD))
    )
    if settings.score.detector == "robust":
        further_views, of_copy, scorer = _tilts, _in_best_pose, windows.ROBUST_SCORER
    else:
        further_views, of_copy, scorer = _test_crops, _mean_of_crops, windows.SCORER

    def views(key: Array, image: Array) -> Array:
        unturned = [view for copy in _copies(image, settings) for view in (copy, *further_views(copy, settings))]
        return ROTATIONS.apply_to_each(jnp.stack(unturned))

    def features(outputs: Outputs) -> Features:
        def by_view(name: str) -> Array:
            """[B, M, V, ...]."""
            return outputs[name].reshape(len(outputs[name]), 1 + settings.augment.flip, -1, *outputs[name].shape[2:])

        logits = by_view("rotation")
        upright = logits[..., 0] - logits.mean(axis=-1)
        # A turn of the image turns its mirror image the other way.
        by_turn = upright[:, 0, :4] + upright[:, 1:, ROTATIONS.order_after_mirror()].sum(axis=1)
        return _of_images(outputs) | {
            "last": pool_to_grid(of_copy(by_view("last_map"), upright), layout.NEIGHBOUR_GRID),
            "upright": of_copy(upright, upright),
            "negative": of_copy(by_view("negative"), upright),
            "is_found_upright": by_turn[:, 0] > by_turn[:, 1:].max(axis=1),
        }

    return Method(method.phases, Extractor(network, views, features, in_fours=True), scorer)
