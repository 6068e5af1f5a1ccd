"""The random views that contrastive methods train on and are tested with."""

import dataclasses
import functools
import zlib
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rotax.system import keys
from rotax.system.chunks import map_chunks
from rotax.transforms import colour, geometry

Change = Callable[[Array, Array], Array]  # From a key and an image [S, S, 3] to another image.
SMALL_CROP_AREAS = (0.2, 0.5)


@dataclasses.dataclass(frozen=True)
class Augmentation:
    flip: bool = True  # Whether a mirror image is as normal as the image.
    shifts: bool = True  # Whether the anchors include shifts.
    min_area: float = keys.key(0.08, low=0.01, high=1)  # The smallest crop, as a share of the image.
    jitter: float = keys.key(0.4, high=1)  # The strength of the colour jitter.
    grey: float = keys.key(0.2, high=1)  # The probability of a grey view.
    before_rotation: bool = False  # Whether the four rotations of an image share one crop and jitter.
    tilt: float = keys.key(0.0, high=45)  # The largest random turn, in degrees.


def random_flip(key: Array, image: Array, augment: Augmentation) -> tuple[Array, Array]:
    """The image, mirrored half of the time if the settings allow it, and whether it was."""
    flipped = jax.random.bernoulli(key, 0.5 * augment.flip)
    return geometry.flip_if(flipped, image), flipped


def random_tilt(key: Array, image: Array, degrees: float) -> Array:
    """The image, turned half of the time by up to so many degrees either way.

    The other half keeps its sharpness.
    """
    chance_key, angle_key = jax.random.split(key)
    angle = jax.random.uniform(angle_key, minval=-degrees, maxval=degrees)
    return geometry.warp(image, angle * jax.random.bernoulli(chance_key))


def csi_view(
    key: Array, image: Array, order_key: Array, areas: tuple[float, float], jitter: float, grey: float
) -> Array:
    """Colour jitter, greyscale and a resized crop, as in CSI. `order_key` decides which jitter step is first."""
    jitter_key, grey_key, crop_key = jax.random.split(key, 3)
    if jitter:
        image = colour.csi_jitter(jitter_key, image, jitter, jax.random.bernoulli(order_key))
    image = colour.maybe_grey(grey_key, image, grey)
    size, offset = geometry.draw_crop(crop_key, len(image), areas)
    return geometry.resample(image, size, offset)


def csi_views(key: Array, images: Array, batch_key: Array, augment: Augmentation) -> Array:
    """An independent training view of each of [V, S, S, 3]."""

    def view(key: Array, image: Array) -> Array:
        return csi_view(key, image, batch_key, (augment.min_area, 1.0), augment.jitter, augment.grey)

    return jax.vmap(view)(jax.random.split(key, len(images)), images)


def small_crop(key: Array, image: Array, order_key: Array) -> Array:
    """[S / 2, S / 2, 3]: a part of the image, with CSI's full colour jitter and greyscale."""
    crop_key, jitter_key, grey_key = jax.random.split(key, 3)
    window = geometry.draw_crop(crop_key, len(image), SMALL_CROP_AREAS)
    crop = geometry.halved(geometry.resample(image, *window))
    jittered = colour.csi_jitter(jitter_key, crop, strength=0.4, contrast_first=jax.random.bernoulli(order_key))
    return colour.maybe_grey(grey_key, jittered, probability=0.2)


def ensemble_views(key: Array, images: Array, count: int, area: float, augment: Augmentation) -> Array:
    """`count` test views of each of [K, S, S, 3], as [K, count, S, S, 3]; with a count of 0, the images themselves.

    All K share the draws, so the views of a turned image are the original's in another order.
    """
    if not count:
        return images[:, None]

    def view(key: Array, image: Array) -> Array:
        return csi_view(key, image, jax.random.fold_in(key, 3), (area, area), augment.jitter, augment.grey)

    return jax.vmap(jax.vmap(view, (0, None)), (None, 0))(jax.random.split(key, count), images)


def droc_view(key: Array, image: Array, augment: Augmentation) -> Array:
    crop_key, flip_key, jitter_key, grey_key = jax.random.split(key, 4)
    image, _ = random_flip(flip_key, geometry.square_crop(crop_key, image, augment.min_area), augment)
    return colour.maybe_grey(grey_key, colour.droc_jitter(jitter_key, image, augment.jitter), augment.grey)


def droc_views(key: Array, image: Array, count: int, augment: Augmentation) -> Array:
    return jax.vmap(lambda key: droc_view(key, image, augment))(jax.random.split(key, count))


def flipped_copies(key: Array, image: Array, augment: Augmentation) -> tuple[Array, Array]:
    """Two copies [2, S, S, 3], flipped independently, and which of them were."""
    return jax.vmap(lambda key: random_flip(key, image, augment))(jax.random.split(key))


def to_float(images: Array) -> Array:
    return images.astype(jnp.float32) / 255


def to_bytes(images: Array) -> Array:
    return jnp.round(images.clip(0, 1) * 255).astype(jnp.uint8)


@functools.partial(jax.jit, static_argnums=0)
def _change_each(change: Change, key: Array, images: Array, contents: Array) -> Array:
    def one(image: Array, content: Array) -> Array:
        return to_bytes(change(jax.random.fold_in(key, content), to_float(image)))

    return jax.vmap(one)(images, contents)


def changed_at_random(change: Change, images: np.ndarray, seed: int) -> np.ndarray:
    """uint8 [N, S, S, 3], each changed by draws that depend on the seed and on the image's own content."""
    contents = np.array([zlib.crc32(image.tobytes()) for image in images], np.uint32)
    key = jax.random.key(seed)
    return map_chunks(lambda chunk: _change_each(change, key, *chunk), (images, contents), 64)
