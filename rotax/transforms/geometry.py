"""Flips, crops and warps of one square image [S, S, C]. Angles are counter-clockwise degrees."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from rotax.system.machine import platform_traced_for

LARGEST_SIDE_BY_PRODUCTS = 64  # Their work grows as the side's fourth power.


def flip_if(flipped: ArrayLike, image: Array) -> Array:
    return jnp.where(flipped, image[..., ::-1, :], image)


def halved(image: Array) -> Array:
    """At half the side, by the mean of each 2 x 2 pixels."""
    even = len(image) - len(image) % 2
    rows = image[0:even:2] + image[1:even:2]  # A CPU takes far longer over a mean of such short axes.
    return (rows[:, 0:even:2] + rows[:, 1:even:2]) / 4


def resample(image: Array, size: Array, offset: Array) -> Array:
    """Stretches a window of `size` (height, width), centred `offset` pixels from the middle, over the whole image.

    Bilinear with half-pixel centres. It is separable, and so two small matrix products.
    """
    side = len(image)
    pixels, middle = jnp.arange(side, dtype=jnp.float32), (side - 1) / 2
    sources = (middle + offset[:, None] + (pixels - middle)[None] * size[:, None] / side).clip(0, side - 1)
    rows, columns = jnp.maximum(1 - jnp.abs(sources[:, :, None] - pixels[None, None]), 0)
    return jnp.einsum("ah,hwc,bw->abc", rows, image, columns, precision="highest")


def draw_crop(key: Array, side: int, areas: tuple[float, float]) -> tuple[Array, Array]:
    """CSI's window: the first of ten draws of area and aspect ratio that fits, at an offset of whole half pixels."""
    draws = jax.random.uniform(key, (11, 2))
    area = areas[0] + (areas[1] - areas[0]) * draws[:10, 0]
    ratio = (4 / 3) ** (2 * draws[:10, 1] - 1)
    sizes = jnp.round(side * jnp.sqrt(jnp.stack([area / ratio, area * ratio], axis=1)))
    fits = (sizes <= side).all(axis=1)
    size = jnp.where(fits.any(), sizes[fits.argmax()], side)
    slack = side - size
    return size, (jnp.floor(draws[10] * (2 * slack + 1)) - slack) / 2


def square_crop(key: Array, image: Array, min_area: float) -> Array:
    """DROC's crop: a square whose side, not its area, is uniform."""
    side, draws = len(image), jax.random.uniform(key, (3,))
    shortest = max(round(side * min_area**0.5), 1)
    size = shortest + jnp.floor(draws[0] * (side - shortest + 1))
    slack = side - size
    return resample(image, jnp.stack([size, size]), jnp.floor(draws[1:] * (slack + 1)) - slack / 2)


def padded_crop(key: Array, image: Array) -> Array:
    pad = len(image) // 8
    row, column = jax.random.randint(key, (2,), 0, 2 * pad + 1)
    return jax.lax.dynamic_slice(jnp.pad(image, ((pad, pad), (pad, pad), (0, 0))), (row, column, 0), image.shape)


def _sampled_by_products(image: Array, sources: Array, fill: float | None) -> Array:
    """A TPU multiplies far faster than it gathers."""
    last = len(image) - 1
    if fill is None:
        sources, fill = last - jnp.abs(sources % max(2 * last, 1) - last), 0.0
    rows, columns = jnp.maximum(1 - jnp.abs(sources[..., None] - jnp.arange(last + 1).reshape(1, 1, 1, -1)), 0)
    return fill + jnp.einsum("abh,hwc,abw->abc", rows, image - fill, columns, precision="highest")


def sample_at(image: Array, sources: Array, fill: float | None = None) -> Array:
    """The image at rows and columns [2, S, S], bilinearly.

    The border is mirrored unless a `fill` value is given.
    """
    if platform_traced_for() == "tpu" and len(image) <= LARGEST_SIDE_BY_PRODUCTS:
        return _sampled_by_products(image, sources, fill)
    mode = "mirror" if fill is None else "constant"

    def sample(plane: Array) -> Array:
        return jax.scipy.ndimage.map_coordinates(plane, list(sources), order=1, mode=mode, cval=fill or 0.0)

    return jax.vmap(sample, in_axes=2, out_axes=2)(image)


def warp(
    image: Array, degrees: ArrayLike, down: ArrayLike = 0.0, right: ArrayLike = 0.0, fill: float | None = None
) -> Array:
    """Shifts, then turns about the centre."""
    middle = (len(image) - 1) / 2
    y, x = jnp.mgrid[: len(image), : len(image)] - middle
    cos, sin = jnp.cos(jnp.radians(degrees)), jnp.sin(jnp.radians(degrees))
    sources = jnp.stack([middle + cos * y + sin * x - down, middle + cos * x - sin * y - right])
    return sample_at(image, sources, fill)


def random_viewpoint(key: Array, image: Array, shifts: bool) -> Array:
    """GROC's T*: any angle, and shifts of up to a quarter of the side."""
    angle, down, right = jax.random.uniform(key, (3,), minval=-1, maxval=1)
    reach = len(image) / 4 if shifts else 0.0
    return warp(image, 180 * angle, reach * down, reach * right)
