"""A model as a `jax.export` file, which runs without rotax."""

import dataclasses
import functools

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
from jax import Array

from rotax.export.checks import largest_difference, sample_frames
from rotax.images import framing
from rotax.images.resizing import filter_bands
from rotax.model import Model
from rotax.networks.convolution import traced_for

PLATFORMS = ("cpu", "cuda", "tpu")
TOLERANCE = 2e-3  # As a share of the largest score.


def p_value_table(count: int) -> np.ndarray:
    """By rank among so many scores. They are rounded down, so that exactly 5% is not above 0.05 in float32."""
    exact = np.arange(1, count + 2) / (count + 1)
    table = exact.astype(np.float32)
    return np.where(table > exact, np.nextafter(table, np.float32(0)), table)


def look_up_p_values(calibration: np.ndarray, normality: Array) -> Array:
    return jnp.asarray(p_value_table(len(calibration)))[jnp.searchsorted(calibration, normality, side="right")]


def frame_shape(model: Model) -> framing.Shape:
    """What the file takes: whole frames if the model has a region, and else the model's square."""
    region = model.pixel_rule.region
    return (region.mask.shape[0], region.mask.shape[1]) if region else (model.image_size, model.image_size)


def _resizing_matrix(length: int, side: int) -> np.ndarray:
    """[side, length]: the filter of `rotax.images.resizing`."""
    bands = [
        np.pad(weights, ((0, 0), (span.start, length - span.stop))) for span, weights in filter_bands(length, side)
    ]
    matrix = np.concatenate(bands)
    return (matrix / matrix.sum(axis=1, keepdims=True)).astype(np.float32)


def _prepared(model: Model, frame: Array) -> Array:
    """A frame of `frame_shape` as the model's input, following `rotax.images.framing`."""
    region = model.pixel_rule.region
    if region is None:
        return frame
    left, top, right, bottom = region.box
    pixels = jnp.where(region.inside[..., None], frame[top:bottom, left:right], framing.GREY)
    if model.pixel_rule.pads:
        above, beside = framing.margins((bottom - top, right - left))
        pixels = jnp.pad(pixels, ((above, above), (beside, beside), (0, 0)), "edge")
    rows, columns = (_resizing_matrix(length, model.image_size) for length in pixels.shape[:2])
    resized = jnp.einsum("yh,hwc,xw->yxc", rows, pixels.astype(jnp.float32), columns)
    return jnp.rint(resized).clip(0, 255).astype(jnp.uint8)


def serialise(model: Model) -> bytes:
    """uint8 [b, H, W, 3] -> (normality [b], p_value [b]), for any b. With no threshold, p-values are NaN."""

    # Both branches below close over these very arrays, and so the file holds them once.
    variables, fitted = jax.device_put((model.variables, model.fitted))
    model = dataclasses.replace(model, variables=variables, fitted=fitted)

    def normality_on(platform: str, images: Array) -> Array:
        with traced_for(platform):
            # One image at a time keeps memory flat, and keeps the symbolic size out of every method.
            return jax.lax.map(lambda image: model.pure_normality(_prepared(model, image)[None])[0], images)

    def score(images: Array) -> tuple[Array, Array]:
        # The CPU's way to convolve would be slow on an accelerator, and the accelerator's on a CPU.
        on_cpu, elsewhere = (functools.partial(normality_on, platform) for platform in ("cpu", "cuda"))
        normality = jax.lax.platform_dependent(images, cpu=on_cpu, default=elsewhere)
        if not len(model.calibration.scores):
            return normality, normality * jnp.nan
        return normality, look_up_p_values(model.calibration.scores, normality)

    height, width = frame_shape(model)
    frames = jax.ShapeDtypeStruct(jax.export.symbolic_shape(f"b, {height}, {width}, 3"), jnp.uint8)
    with jax.default_matmul_precision("highest"):
        exported = jax.export.export(jax.jit(score), platforms=PLATFORMS)(frames)
    return bytes(exported.serialize())


def check(content: bytes, model: Model) -> float:
    """Runs the serialised model beside the live one, and returns their largest difference in normality."""
    exported = jax.export.deserialize(bytearray(content))
    frames = sample_frames(model, frame_shape(model), 3)
    return largest_difference(model, exported.call, [frames], relative=TOLERANCE)
