"""The conditions under which a test set is shown: GROC's three viewpoints, and its photometric changes."""

import functools
import zlib
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rotax.system.chunks import map_chunks
from rotax.transforms import colour, geometry, sets
from rotax.transforms.views import to_bytes, to_float


def _one_of(transformations: sets.TransformationSet, key: Array, image: Array) -> Array:
    return transformations.apply(image, jax.random.randint(key, (), 0, len(transformations)))


def _amount(key: Array) -> Array:
    return jax.random.uniform(key, (), minval=-1, maxval=1)


def _sharpen(image: Array, amount: Array) -> Array:
    padded = jnp.pad(image, ((1, 1), (1, 1), (0, 0)), "edge")
    rows = padded[:-2] + 2 * padded[1:-1] + padded[2:]
    blurred = (rows[:, :-2] + 2 * rows[:, 1:-1] + rows[:, 2:]) / 16
    return image + amount * (image - blurred)


_CHANGES: dict[str, Callable[[Array, Array, bool], Array]] = {
    "anchor": lambda key, image, shifts: _one_of(sets.anchors(shifts), key, image),
    "random": geometry.random_viewpoint,
    "quarter_turned": lambda key, image, _: _one_of(sets.ROTATIONS, key, image),
    "brightness": lambda key, image, _: image * (1 + 0.4 * _amount(key)),
    "contrast": lambda key, image, _: colour.scale_contrast(image, 1 + 0.4 * _amount(key)),
    "sharpness": lambda key, image, _: _sharpen(image, _amount(key)),
    "temperature": lambda key, image, _: image * (1 + 0.2 * _amount(key) * jnp.array([[[1, 0, -1]]])),
}


@functools.partial(jax.jit, static_argnums=(0, 1))
def _change(name: str, shifts: bool, key: Array, images: Array, contents: Array) -> Array:
    def one(image: Array, content: Array) -> Array:
        return to_bytes(_CHANGES[name](jax.random.fold_in(key, content), to_float(image), shifts))

    return jax.vmap(one)(images, contents)


def seen_from(viewpoint: str, images: np.ndarray, seed: int, shifts: bool) -> np.ndarray:
    """uint8 [N, S, S, 3] under a viewpoint. Draws depend on the seed and an image's content, never on the method."""
    if viewpoint == "fixed":
        return images
    contents = np.array([zlib.crc32(image.tobytes()) for image in images], np.uint32)
    change = functools.partial(_change, viewpoint, shifts, jax.random.key(seed))
    return map_chunks(lambda chunk: change(*chunk), (images, contents), 64)
