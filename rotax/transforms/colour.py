"""Random changes of colour. Each function maps one image [H, W, 3] in [0, 1] to another."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

Plane = Array | float
JITTER_PROBABILITY = 0.8
# atan(t) / t on [0, 1] as a polynomial in t^2, highest power first (Abramowitz and Stegun, 4.4.49).
_ARCTANGENT = (
    0.0028662257,
    -0.0161657367,
    0.0429096138,
    -0.07528964,
    0.1065626393,
    -0.1420889944,
    0.1999355085,
    -0.3333314528,
    1.0,
)


def luminance(image: Array) -> Array:
    return 0.299 * image[..., :1] + 0.587 * image[..., 1:2] + 0.114 * image[..., 2:]


def maybe_grey(key: Array, image: Array, probability: float) -> Array:
    return jnp.where(jax.random.bernoulli(key, probability), luminance(image), image)


def scale_contrast(image: Array, factor: Plane) -> Array:
    """About each channel's own mean."""
    mean = image.mean((0, 1), keepdims=True)
    return mean + factor * (image - mean)


def _polar_turns(y: Array, x: Array) -> Array:
    """atan2(y, x) in turns, to float32's precision.

    XLA's own calls the C library for each pixel of a CPU's batch.
    """
    longer = jnp.maximum(jnp.abs(x), jnp.abs(y))
    ratio = jnp.minimum(jnp.abs(x), jnp.abs(y)) / jnp.maximum(longer, 1e-30)
    series = functools.reduce(lambda total, term: total * ratio**2 + term, _ARCTANGENT, jnp.zeros_like(ratio))
    angle = ratio * series
    angle = jnp.where(jnp.abs(y) > jnp.abs(x), jnp.pi / 2 - angle, angle)
    return jnp.where(x < 0, jnp.pi - angle, angle) * jnp.where(y < 0, -1, 1) / (2 * jnp.pi)


def shift_hsv(image: Array, hue_turn: Plane, saturation_factor: Plane, value_factor: Plane) -> Array:
    """CSI's HSV step, whose hue is the polar angle on the way in and the hexagon's on the way out."""
    red, green, blue = image[..., 0], image[..., 1], image[..., 2]
    value = jnp.maximum(red, jnp.maximum(green, blue))
    saturation = (value - jnp.minimum(red, jnp.minimum(green, blue))) / jnp.maximum(value, 1e-8)
    hue = _polar_turns(3**0.5 * (green - blue), 2 * red - green - blue) + hue_turn
    saturation, value = (saturation * saturation_factor).clip(0, 1), (value * value_factor).clip(0, 1)

    def channel(offset: int) -> Array:
        turns = hue + offset / 6
        sector = 6 * (turns - jnp.floor(turns))
        return value - value * saturation * jnp.minimum(sector, 4 - sector).clip(0, 1)

    return jnp.stack([channel(5), channel(3), channel(1)], axis=-1)


def csi_jitter(key: Array, image: Array, strength: float, contrast_first: Array | bool) -> Array:
    """With probability 0.8, a change of contrast and one in HSV.

    At strength 0.4 the hue moves up to 0.0708 turns.
    """
    draws = jax.random.uniform(key, (5,), minval=-1, maxval=1)
    contrast, saturation, value = 1 + strength * draws[:3]
    jittered = scale_contrast(image, jnp.where(contrast_first, contrast, 1)).clip(0, 1)
    hue_turn = draws[3] * strength / 4 * 255 / 360  # CSI's code scales its hue by 255 / 360.
    jittered = shift_hsv(jittered, hue_turn, saturation, value)
    jittered = scale_contrast(jittered, jnp.where(contrast_first, 1, contrast)).clip(0, 1)
    is_jittered = draws[4] < 2 * JITTER_PROBABILITY - 1  # The draw is uniform from -1 to 1.
    return jnp.where(is_jittered, jittered, image)


def droc_jitter(key: Array, image: Array, strength: float) -> Array:
    """Added brightness, then contrast, saturation and hue, each by up to `strength`."""
    brightness, contrast, saturation, hue = jax.random.uniform(key, (4,), minval=-strength, maxval=strength)
    return shift_hsv(scale_contrast(image + brightness, 1 + contrast).clip(0, 1), hue, 1 + saturation, 1.0)
