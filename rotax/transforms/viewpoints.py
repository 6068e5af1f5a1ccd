"""The conditions under which a test set is shown: GROC's three viewpoints, and its photometric changes."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rotax.transforms import colour, geometry, sets
from rotax.transforms.views import Change, changed_at_random


def _one_of(transformations: sets.TransformationSet, key: Array, image: Array) -> Array:
    return transformations.apply(image, jax.random.randint(key, (), 0, len(transformations)))


def _amount(key: Array) -> Array:
    return jax.random.uniform(key, (), minval=-1, maxval=1)


def _sharpen(image: Array, amount: Array) -> Array:
    padded = jnp.pad(image, ((1, 1), (1, 1), (0, 0)), "edge")
    rows = padded[:-2] + 2 * padded[1:-1] + padded[2:]
    blurred = (rows[:, :-2] + 2 * rows[:, 1:-1] + rows[:, 2:]) / 16
    return image + amount * (image - blurred)


@functools.cache
def _changes(shifts: bool) -> dict[str, Change]:
    """Cached, since compiled code is looked up by the function."""
    return {
        "anchor": functools.partial(_one_of, sets.anchors(shifts)),
        "random": functools.partial(geometry.random_viewpoint, shifts=shifts),
        "quarter_turned": functools.partial(_one_of, sets.ROTATIONS),
        "brightness": lambda key, image: image * (1 + 0.4 * _amount(key)),
        "contrast": lambda key, image: colour.scale_contrast(image, 1 + 0.4 * _amount(key)),
        "sharpness": lambda key, image: _sharpen(image, _amount(key)),
        "temperature": lambda key, image: image * (1 + 0.2 * _amount(key) * jnp.array([[[1, 0, -1]]])),
    }


def seen_from(viewpoint: str, images: np.ndarray, seed: int, shifts: bool) -> np.ndarray:
    """uint8 [N, S, S, 3] under a viewpoint.

    Draws depend on the seed and an image's content, never on the method.
    """
    if viewpoint == "fixed":
        return images
    return changed_at_random(_changes(shifts)[viewpoint], images, seed)
