"""A model as a `jax.export` file, which runs without rotax."""

import dataclasses
import functools

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
from jax import Array

from rotax.errors import RunError
from rotax.images.resizing import resize_all
from rotax.model import Model
from rotax.networks.convolution import traced_for
from rotax.scoring.conformal import p_values

PLATFORMS = ("cpu", "cuda", "tpu")
TOLERANCE = 2e-3


def p_value_table(count: int) -> np.ndarray:
    """By rank among so many scores. It is rounded down, since exactly 5% must not come out a hair above in float32."""
    exact = np.arange(1, count + 2) / (count + 1)
    table = exact.astype(np.float32)
    return np.where(table > exact, np.nextafter(table, np.float32(0)), table)


def look_up_p_values(calibration: np.ndarray, normality: Array) -> Array:
    return jnp.asarray(p_value_table(len(calibration)))[jnp.searchsorted(calibration, normality, side="right")]


def serialise(model: Model) -> bytes:
    """uint8 [b, S, S, 3] -> (normality [b], p_value [b]), for any b. With no threshold, p-values are NaN."""

    # Both branches below close over these very arrays, and so the file holds them once.
    model = dataclasses.replace(model, variables=jax.device_put(model.variables), fitted=jax.device_put(model.fitted))

    def normality_on(platform: str, images: Array) -> Array:
        with traced_for(platform):
            # One image at a time keeps memory flat, and keeps the symbolic size out of every method.
            return jax.lax.map(lambda image: model.pure_normality(image[None])[0], images)

    def score(images: Array) -> tuple[Array, Array]:
        # The CPU's way to convolve would be slow on an accelerator, and the accelerator's on a CPU.
        on_cpu, elsewhere = (functools.partial(normality_on, platform) for platform in ("cpu", "cuda"))
        normality = jax.lax.platform_dependent(images, cpu=on_cpu, default=elsewhere)
        if model.calibration is None:
            return normality, normality * jnp.nan
        return normality, look_up_p_values(model.calibration, normality)

    shape = jax.export.symbolic_shape(f"b, {model.image_size}, {model.image_size}, 3")
    with jax.default_matmul_precision("highest"):
        exported = jax.export.export(jax.jit(score), platforms=PLATFORMS)(jax.ShapeDtypeStruct(shape, jnp.uint8))
    return bytes(exported.serialize())


def check(content: bytes, model: Model) -> float:
    """Runs the serialised model beside the live one, and returns their largest difference in normality."""
    images = resize_all(np.random.default_rng(0).integers(256, size=(3, 8, 8, 3), dtype=np.uint8), model.image_size)
    if model.exemplars:
        images[1:] = resize_all(model.exemplars.thumbnails[:2], model.image_size)
    live = model.score(images).normality
    normality, p_value = map(np.asarray, jax.export.deserialize(bytearray(content)).call(images))
    difference = float(np.abs(normality - live).max())
    p_agrees = model.calibration is None or np.allclose(p_value, p_values(model.calibration, normality))
    if not (difference <= TOLERANCE * np.abs(live).max() and p_agrees):
        raise RunError(
            f"The export disagrees with the model (by {difference:.3g} in normality), so nothing was written."
        )
    return difference
