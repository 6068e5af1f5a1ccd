"""A model as a `jax.export` file, which runs without rotax."""

import functools

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import max_dim, min_dim

from rotax.export.checks import frame_shape, frame_type, largest_difference, sample_frames
from rotax.images import framing
from rotax.images.depth import PixelRule
from rotax.model import Model
from rotax.system.machine import traced_for

PLATFORMS = ("cpu", "cuda", "tpu")
TOLERANCE = 2e-3  # As a share of the largest score.


def p_value_table(count: int) -> np.ndarray:
    """By rank among so many scores. They are rounded down, so that exactly 5% is not above 0.05 in float32."""
    exact = np.arange(1, count + 2) / (count + 1)
    table = exact.astype(np.float32)
    return np.where(table > exact, np.nextafter(table, np.float32(0)), table)


def look_up_p_values(calibration: np.ndarray, normality: Array) -> Array:
    return jnp.asarray(p_value_table(len(calibration)))[jnp.searchsorted(calibration, normality, side="right")]


def _padded(pixels: Array) -> Array:
    """`framing.padded`, for a height and a width that may be symbolic."""
    height, width, _ = pixels.shape
    for axis, length, other in ((0, height, width), (1, width, height)):
        margin = min_dim(max_dim(other - length, 0) // 2, framing.MOST_PADDING * length)
        pixels = pixels.take((jnp.arange(length + 2 * margin) - jnp.array(margin)).clip(0), axis, mode="clip")
    return pixels


def _prepared(rule: PixelRule, side: int, frame: Array) -> Array:
    """A frame [H, W, 3] as the model's input, following `rotax.images.decoding`."""
    pixels = frame.astype(jnp.float32)
    if rule.value_range:
        low, high = rule.value_range
        shares = (pixels - low) / (high - low or 1)
        pixels = jnp.where(pixels % 1 == 0, jnp.floor(256 * shares), jnp.rint(255 * shares)).clip(0, 255)
    if rule.region:
        left, top, right, bottom = rule.region.box
        pixels = jnp.where(rule.region.inside[..., None], pixels[top:bottom, left:right], framing.GREY)
    if rule.pads:
        pixels = _padded(pixels)
    resized = jax.image.resize(pixels, (side, side, 3), "cubic")
    return jnp.rint(resized).clip(0, 255).astype(jnp.uint8)


def _serialise(model: Model) -> bytes:
    """Frames [N, H, W, 3] -> `normality`, `p_value`, and `anomalous` if there is a threshold, each [N]."""
    # Both branches below close over these very arrays, and so the file holds them once.
    variables, fitted = jax.device_put((model.variables, model.fitted))
    model = model.replace(variables=variables, fitted=fitted)
    rule, calibration = model.pixel_rule, model.calibration

    def normality_on(platform: str, images: Array) -> Array:
        with traced_for(platform):
            # One image at a time keeps memory flat, and keeps the symbolic size out of every method.
            return jax.lax.map(lambda image: model.pure_normality(image[None])[0], images)

    def score(frames: Array) -> dict[str, Array]:
        images = jax.lax.map(functools.partial(_prepared, rule, model.image_size), frames)
        # The CPU's way to convolve would be slow on an accelerator, and the accelerator's on a CPU.
        on_cpu, elsewhere = (functools.partial(normality_on, platform) for platform in ("cpu", "cuda"))
        normality = jax.lax.platform_dependent(images, cpu=on_cpu, default=elsewhere)
        p_value = look_up_p_values(calibration.scores, normality) if len(calibration.scores) else normality * jnp.nan
        outputs = {"normality": normality, "p_value": p_value}
        if calibration.threshold is not None:
            outputs["anomalous"] = ~(normality >= calibration.threshold)  # A score of NaN must not pass.
        return outputs

    height, width = frame_shape(rule) or ("H", "W")
    frames = jax.ShapeDtypeStruct(jax.export.symbolic_shape(f"N, {height}, {width}, 3"), frame_type(rule))
    with jax.default_matmul_precision("highest"):
        exported = jax.export.export(jax.jit(score), platforms=PLATFORMS)(frames)
    return bytes(exported.serialize())


def checked_file(model: Model) -> tuple[bytes, float]:
    """The file, and its largest difference from the live model's normality."""
    content = _serialise(model)
    run = jax.export.deserialize(bytearray(content)).call
    frames = sample_frames(model, frame_shape(model.pixel_rule))[1:]  # Each size would be compiled anew.
    return content, largest_difference(model, run, frames, relative=TOLERANCE)
