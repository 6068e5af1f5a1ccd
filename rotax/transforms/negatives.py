"""Changes that usually make an image anomalous, whether or not it has an "up". They are in neither paper.

Like a rotation, each has two sides: a grey image with its channels permuted is still normal. So they form a
set of transformations, which stage II can judge.
"""

import itertools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rotax.transforms import colour, geometry
from rotax.transforms.views import changed_at_random

_OTHER_CHANNEL_ORDERS = np.array(list(itertools.permutations(range(3)))[1:])
_WARP_GRID = 4
_WARP_SPREAD = 0.08  # Of the displacements, as a share of the side.


def permute_channels(key: Array, image: Array) -> Array:
    return image[..., jax.random.choice(key, _OTHER_CHANNEL_ORDERS)]


def invert_luminance(key: Array, image: Array) -> Array:
    return image + 1 - 2 * colour.luminance(image)


def warp_smoothly(key: Array, image: Array) -> Array:
    side = len(image)
    coarse = _WARP_SPREAD * side * jax.random.normal(key, (2, _WARP_GRID, _WARP_GRID))
    displacements = jax.image.resize(coarse, (2, side, side), "cubic")
    return geometry.sample_at(image, jnp.mgrid[:side, :side] + displacements)


def tilt(key: Array, image: Array) -> Array:
    angle_key, sign_key = jax.random.split(key)
    degrees = jax.random.uniform(angle_key, minval=30, maxval=60)
    return geometry.warp(image, degrees * jax.random.rademacher(sign_key, ()))


CHANGES = {"recoloured": permute_channels, "inverted": invert_luminance, "warped": warp_smoothly, "tilted": tilt}


class Negatives:
    """The identity, then each change.

    Draws depend on an image's content, so stage II judges the copies that train.
    """

    def __init__(self) -> None:
        self.names = ["none", *CHANGES]

    def each(self, images: np.ndarray) -> Iterator[np.ndarray]:
        yield images
        for seed, change in enumerate(CHANGES.values()):
            yield changed_at_random(change, images, seed)


NEGATIVES = Negatives()
