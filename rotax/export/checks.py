"""Running an exported file beside the live model, before it is written."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from rotax.errors import RunError
from rotax.images.decoding import read
from rotax.images.framing import Shape
from rotax.images.resizing import resize
from rotax.model import Model, Scores
from rotax.scoring.conformal import p_values


def sample_frames(model: Model, shape: Shape, count: int) -> np.ndarray:
    """uint8 [count, H, W, 3]: the model's thumbnails if it has any, enlarged and with noise."""
    rng = np.random.default_rng(0)
    pictures = model.history.gallery.thumbnails if model.history.gallery else rng.integers(256, size=(count, 8, 8, 3))
    height, width = shape
    enlarged = [resize(pictures[row % len(pictures)].astype(np.uint8), max(shape)) for row in range(count)]
    frames = np.stack(enlarged)[:, :height, :width]
    return (frames + rng.normal(0, 4, frames.shape)).clip(0, 255).astype(np.uint8)


def live_scores(model: Model, frames: Iterable[np.ndarray]) -> Scores:
    return model.score(np.stack([read(frame, model.image_size, model.pixel_rule).pixels for frame in frames]))


def largest_difference(
    model: Model,
    run: Callable[[np.ndarray], Sequence[np.ndarray]],
    batches: Iterable[np.ndarray],
    absolute: float = 0.0,
    relative: float = 0.0,
) -> float:
    """Between the model and a file, which `run` gives frames to get normality, p-values and perhaps maps.

    It raises if they differ by more than the tolerances allow.
    """
    differences = []
    for frames in batches:
        live = live_scores(model, frames)
        normality, p_value, *maps = map(np.asarray, run(frames))
        gaps = [normality - live.normality]
        if maps:
            gaps.append(maps[0] - model.canvas.anomaly_map(live.maps, frames.shape[1:3]))
        difference = float(np.max([np.abs(gap).max() for gap in gaps]))
        is_close = difference <= absolute + relative * np.abs(live.normality).max()
        p_agrees = not len(model.calibration.scores) or np.allclose(
            p_value, p_values(model.calibration.scores, normality)
        )
        if not (is_close and p_agrees):
            raise RunError(f"The export disagrees with the model (by {difference:.3g}), so nothing was written.")
        differences.append(difference)
    return max(differences)
