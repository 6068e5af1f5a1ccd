"""Images and anomaly maps, made small and embedded."""

import base64
import io
from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from PIL import Image
from scipy import ndimage

from rotax.report.blocks import Picture

LONGEST_SIDE = 640  # About the size to which a click enlarges a picture.
LONGEST_LOSSLESS_SIDE = 64  # JPEG's 8-pixel blocks would show on smaller images, which the page enlarges.
HEAT_COLOURS, MOST_OPACITY = colormaps["autumn_r"], 0.45


def data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def shrunk(image: np.ndarray, longest_side: int = LONGEST_SIDE) -> np.ndarray:
    """A uint8 image of any size, grey or RGB, as RGB in its true proportions."""
    small = Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image).convert("RGB")
    small.thumbnail((longest_side, longest_side))
    return np.asarray(small)


def picture(image: np.ndarray, caption: str = "") -> Picture:
    kind = "png" if max(image.shape[:2]) <= LONGEST_LOSSLESS_SIDE else "jpeg"
    content = io.BytesIO()
    Image.fromarray(shrunk(image)).save(content, kind, quality=85)
    return Picture(data_uri(f"image/{kind}", content.getvalue()), caption)


def outlined(image: np.ndarray, mask: np.ndarray, colour: tuple[int, int, int]) -> np.ndarray:
    """The uint8 image [H, W, 3] with a line along the edge of the bool mask [H, W]."""
    width = max(max(mask.shape) // 200, 1)
    is_inner = ndimage.minimum_filter(mask, 2 * width + 1, mode="constant")
    return np.where((mask & ~is_inner)[..., None], np.array(colour, np.uint8), image)


@dataclass(frozen=True)
class HeatScale:
    """One range of colours for several anomaly maps, so that they can be compared."""

    low: float
    high: float

    def tinted(self, image: np.ndarray, heat: np.ndarray) -> np.ndarray:
        """The uint8 image [H, W, 3] under a map of any size: clear to `low`, then yellow, and red at `high`."""
        level = np.nan_to_num((heat.astype(np.float32) - self.low) / (self.high - self.low or 1.0)).clip(0, 1)
        level = np.sqrt(level)  # A faint defect must show on the scale that a gross one needs.
        level = np.asarray(Image.fromarray(level).resize(image.shape[1::-1], Image.Resampling.BILINEAR))
        colours = Image.fromarray(HEAT_COLOURS(level, bytes=True)).convert("RGB")
        opacity = Image.fromarray((255 * MOST_OPACITY * np.minimum(2 * level, 1)).astype(np.uint8))
        return np.asarray(Image.composite(colours, Image.fromarray(image), opacity))

    @property
    def colour_bar(self) -> Picture:
        white = np.full((1, LONGEST_LOSSLESS_SIDE, 3), 255, np.uint8)
        ramp = self.tinted(white, np.linspace(self.low, self.high, LONGEST_LOSSLESS_SIDE)[None])
        return picture(ramp, f"The map, from normal ({self.low:.3g}) to anomalous ({self.high:.3g})")
