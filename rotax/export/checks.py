"""The frames that an exported file takes, and running the file beside the live model before it is written."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np
from PIL import Image

from rotax.errors import RunError, UserError
from rotax.images.decoding import read
from rotax.images.depth import PixelRule
from rotax.images.framing import Shape
from rotax.model import Model
from rotax.scoring.conformal import p_values

Outputs = Mapping[str, np.ndarray]


def frame_shape(rule: PixelRule, fixed_size: Shape | None = None) -> Shape | None:
    """The one height and width that a file takes, so that it judges no other camera's frames; None for any."""
    shape = rule.region.mask.shape if rule.region else rule.shape
    if not shape:
        return fixed_size
    height, width = shape
    if fixed_size and fixed_size != (height, width):
        raise UserError(f"This model is for frames of {width} x {height} pixels. Give --fixed-size no size.")
    return height, width


def frame_type(rule: PixelRule) -> type[np.generic]:
    """float32 holds the values of a deeper camera, whether they are whole, signed or neither."""
    return np.float32 if rule.value_range else np.uint8


def as_taken(rule: PixelRule, frame: np.ndarray) -> np.ndarray:
    """The batch of one frame that a file turns into these uint8 pixels [H, W, 3]."""
    low, high = rule.value_range or (0, 255)
    return (low + frame[None] * ((high - low) / 255)).astype(frame_type(rule))


def sample_frames(model: Model, shape: Shape | None) -> list[np.ndarray]:
    """A good frame and a flawed one, from the model's thumbnails. Without a shape, each has its own."""
    rng, side, gallery = np.random.default_rng(0), model.image_size, model.history.gallery
    pictures = gallery.thumbnails[[0, -1]] if gallery else rng.integers(256, size=(2, 8, 8, 3), dtype=np.uint8)
    pictures[1, : pictures.shape[1] // 2, : pictures.shape[2] // 2] ^= 128
    shapes = [shape] * 2 if shape else [(side + 9, 2 * side + 5), (side // 2 + 4, side // 3 + 1)]
    frames = []
    for picture, (height, width) in zip(pictures, shapes, strict=True):
        enlarged = np.asarray(Image.fromarray(picture).resize((width, height)))
        frames.append((enlarged + rng.normal(0, 4, enlarged.shape)).clip(0, 255).astype(np.uint8))
    return frames


def largest_difference(
    model: Model,
    run: Callable[[np.ndarray], Outputs],
    frames: Iterable[np.ndarray],
    absolute: float = 0.0,
    relative: float = 0.0,
) -> float:
    """Between the model and a file, in normality and in any map. It raises if that is beyond the tolerances."""
    differences, calibration = [], model.calibration.scores
    for frame in frames:
        live = model.score(read(frame, model.image_size, model.pixel_rule).pixels[None])
        outputs = run(as_taken(model.pixel_rule, frame))
        normality = np.asarray(outputs["normality"])
        gaps = [normality - live.normality]
        if "map" in outputs:
            gaps.append(outputs["map"] - model.canvas.anomaly_map(live.maps, (frame.shape[0], frame.shape[1])))
        difference = float(np.max([np.abs(gap).max() for gap in gaps]))
        is_close = difference <= absolute + relative * np.abs(live.normality).max()
        p_agrees = not len(calibration) or np.allclose(outputs["p_value"], p_values(calibration, normality))
        if not (is_close and p_agrees):
            raise RunError(f"The export disagrees with the model (by {difference:.3g}), so nothing was written.")
        differences.append(difference)
    return max(differences)
