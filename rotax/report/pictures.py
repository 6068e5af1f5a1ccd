"""Images and heat maps, made small and embedded."""

import base64
import io
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from PIL import Image
from scipy import ndimage

from rotax.report.blocks import ColourBar, Picture

LONGEST_SIDE = 256
LONGEST_LOSSLESS_SIDE = 64  # JPEG's 8-pixel blocks would show on smaller images, which the page enlarges.
HEAT_COLOURS = colormaps["inferno"]


def data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def picture(image: np.ndarray, caption: str = "") -> Picture:
    """From a uint8 image of any size, grey or RGB."""
    return Picture(_embed(_thumbnail(image)), caption)


@dataclass(frozen=True)
class HeatScale:
    """One range of colours for several anomaly maps, so that they can be compared."""

    low: float
    high: float

    @classmethod
    def spanning(cls, maps: Iterable[np.ndarray]) -> "HeatScale | None":
        values = np.concatenate([np.empty(0), *(heat[np.isfinite(heat)] for heat in maps)])
        return cls(float(values.min()), float(values.max())) if values.size else None

    def overlay(self, image: np.ndarray, heat: np.ndarray) -> Picture:
        """The map stretched over a grey copy of the image, so that every colour stands for a value."""
        grey = _thumbnail(image).convert("L").convert("RGB")
        level = np.nan_to_num((heat.astype(np.float32) - self.low) / (self.high - self.low or 1.0)).clip(0, 1)
        stretched = np.asarray(Image.fromarray(level).resize(grey.size, Image.Resampling.BILINEAR))
        return Picture(_embed(Image.blend(grey, _coloured(stretched), 0.65)), "anomaly map")

    @property
    def colour_bar(self) -> ColourBar:
        ramp = _coloured(np.linspace(0, 1, LONGEST_LOSSLESS_SIDE)[None])
        return ColourBar(_embed(ramp), f"normal, {self.low:.3g}", f"{self.high:.3g}, anomalous")


def outlined(image: np.ndarray, anomaly: np.ndarray, threshold: float) -> np.ndarray:
    """The uint8 image [H, W, 3], tinted as its map nears and passes the threshold, with a line round what does."""
    usual = min(float(np.median(anomaly)), threshold - 1e-6)
    nearness = (anomaly - usual) / (threshold - usual)
    opacity = Image.fromarray((130 * (2 * nearness - 1).clip(0, 1)).astype(np.uint8))
    tinted = np.array(Image.composite(_coloured((nearness / 2).clip(0, 1)), Image.fromarray(image), opacity))
    is_above = anomaly > threshold
    tinted[is_above & ~ndimage.binary_erosion(is_above, iterations=max(max(anomaly.shape) // 300, 1))] = (255, 0, 0)
    return tinted


def _coloured(level: np.ndarray) -> Image.Image:
    return Image.fromarray(HEAT_COLOURS(level, bytes=True)).convert("RGB")


def _thumbnail(image: np.ndarray) -> Image.Image:
    small = Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image).convert("RGB")
    small.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    return small


def _embed(image: Image.Image) -> str:
    kind = "png" if max(image.size) <= LONGEST_LOSSLESS_SIDE else "jpeg"
    stream = io.BytesIO()
    image.save(stream, kind, quality=85)
    return data_uri(f"image/{kind}", stream.getvalue())
