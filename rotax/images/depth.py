"""From samples of more than 8 bits to 8 bits, by one range for a whole set of images."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from rotax.images.framing import Region

ValueRange = tuple[float, float]

SENSOR_BITS = (8, 10, 12, 14, 16, 32)
UNIT_RANGE = (0.0, 1.0)
SIXTEEN_BIT_RANGE = (0.0, 65535.0)
# Values that fill less of their sensor's range are stretched instead. Floats in [0, 1] are mostly made from
# 8 bits, and should stay as their 8-bit twins are.
LEAST_FILL, LEAST_FILL_OF_UNIT_RANGE = 1 / 4, 1 / 16
HEADROOM = 1 / 8  # On either side of stretched values, so that a defect can be brighter than anything normal.
FENCE = 2  # An outlier lies beyond the usual values by more than so many times their spread.
SAMPLES_AT_ONCE = 2**20
ANOTHER_CAMERA = "from another camera: "  # It begins a caveat about an image of which the threshold says nothing.


class PixelRule(NamedTuple):
    """How a model turns samples into pixels."""

    value_range: ValueRange | None = None  # What becomes 0..255 in images of more than 8 bits.
    # The largest shares of outliers, such as dead pixels, below and above that range. Model files hold this name.
    stray_shares: Sequence[float] = (0.0, 0.0)
    colour_profiles: bool = False
    region: Region | None = None  # The part of each frame that is inspected.
    pads: bool = False  # Whether an oblong image is padded to a square, in place of being stretched.
    shape: Sequence[int] | None = None  # The height and width of the training images, if all had the same.
    is_grey: bool | None = None  # Whether they were grey; None if some were and some were not.

    @property
    def is_stretched(self) -> bool:
        """Whether the range is the images' own, and no sensor's."""
        return self.value_range not in (None, UNIT_RANGE, *((0.0, 2.0**bits - 1) for bits in SENSOR_BITS))


class Extent(NamedTuple):
    """Of one image's values, without its outliers."""

    low: float
    high: float
    outlier_shares: tuple[float, float]
    is_whole: bool
    is_widened: bool  # From 8 bits, so that stretching could add nothing.


def _within_fences(lows: np.ndarray, highs: np.ndarray, tail: float) -> np.ndarray:
    """Which spans are not outliers. The usual ones are all but a `tail` at each end."""
    low, high = np.quantile(lows, tail), np.quantile(highs, 1 - tail)
    reach = FENCE * (high - low) or math.inf
    return (lows >= low - reach) & (highs <= high + reach)


def _is_outlier(values: np.ndarray) -> np.ndarray:
    """bool [H, W, C]: far from the usual values, and alone or stuck. Spots on a dark field are neither."""
    is_far = ~_within_fences(values, values, 0.01)
    if not is_far.any():
        return is_far
    is_in_a_spot = scipy.ndimage.binary_opening(is_far, np.ones((3, 3, 1)))
    is_stuck = (values <= 0) | np.isin(values + 1, np.exp2(SENSOR_BITS))
    return is_far & (is_stuck | ~is_in_a_spot)


def extent_of(samples: np.ndarray) -> Extent | None:
    if samples.dtype == np.uint8:
        return None
    step = math.ceil((samples.size / SAMPLES_AT_ONCE) ** 0.5)
    values = samples[::step, ::step].astype(np.float64)
    kept = values[~_is_outlier(values)]
    low, high = float(kept.min()), float(kept.max())
    is_unit = samples.dtype.kind == "f" and 0 <= low <= high <= 1
    is_whole = not is_unit and not (kept % 1).any()
    steps = (1 / 255,) if is_unit else (256, 257)
    is_widened = high > 0 and any(np.abs(kept / step - np.rint(kept / step)).max() < 1e-3 for step in steps)
    outlier_shares = float((values < low).mean()), float((values > high).mean())
    return Extent(low, high, outlier_shares, is_whole, bool(is_widened))


def _sensor_range(low: float, high: float, is_whole: bool) -> ValueRange | None:
    """The range that such values were most likely recorded in, so that a dark image stays dark."""
    if not is_whole:
        return UNIT_RANGE if 0 <= low <= high <= 1 else None
    starts_and_bits = ((-(2.0 ** (bits - 1)) if low < 0 else 0.0, bits) for bits in SENSOR_BITS)
    ranges = ((start, start + 2.0**bits - 1) for start, bits in starts_and_bits)
    return next((each for each in ranges if each[0] <= low and high <= each[1]), None)


def rule_for(extents: Sequence[Extent]) -> PixelRule:
    """For a new model, given the extents of those of its training images that have more than 8 bits."""
    if not extents:
        return PixelRule(colour_profiles=True)
    # Floats in [0, 1] keep their own range beside whole numbers.
    extents = [each for each in extents if each.is_whole or not 0 <= each.low <= each.high <= 1] or extents
    lows, highs, outlier_shares, is_whole, is_widened = map(np.array, zip(*extents, strict=True))
    usual = _within_fences(lows, highs, 0.1)
    low, high = float(lows[usual].min()), float(highs[usual].max())
    sensor = _sensor_range(low, high, is_whole[usual].all())
    least_fill = LEAST_FILL_OF_UNIT_RANGE if sensor == UNIT_RANGE else LEAST_FILL
    if is_widened[usual].all() and 0 <= low <= high <= SIXTEEN_BIT_RANGE[1]:
        value_range = UNIT_RANGE if sensor == UNIT_RANGE else SIXTEEN_BIT_RANGE
    elif sensor and (low == high or high - low >= least_fill * (sensor[1] - sensor[0])):
        value_range = sensor
    else:
        value_range = low - HEADROOM * (high - low), high + HEADROOM * (high - low)
        if sensor == UNIT_RANGE:
            value_range = max(value_range[0], 0.0), min(value_range[1], 1.0)
    return PixelRule(value_range, tuple(outlier_shares[usual].max(axis=0).tolist()), colour_profiles=True)


def _range_in_force(samples: np.ndarray, value_range: ValueRange | None, in_unit_range: bool) -> ValueRange:
    floats = samples.dtype.kind == "f"
    natural = UNIT_RANGE if floats else SIXTEEN_BIT_RANGE
    low, high = value_range or natural
    is_for_unit_floats = 0 <= low <= high <= 1
    # A range found for integers would turn floats in [0, 1] black, and theirs would turn integers white.
    would_be_black = floats and (in_unit_range or (high >= 255 and 0 <= samples.min() <= samples.max() <= 1))
    would_be_white = not floats and is_for_unit_floats
    return natural if would_be_white or (would_be_black and not is_for_unit_floats) else (low, high)


def _to_8_bits(samples: np.ndarray, low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
    """Also counts the samples below and above the range. It goes band by band, to spare memory."""
    pixels, clipped = np.empty(samples.shape, np.uint8), np.zeros(2, int)
    rows = max(SAMPLES_AT_ONCE // samples[0].size, 1)
    for band in (slice(start, start + rows) for start in range(0, len(samples), rows)):
        shares = (samples[band].astype(np.float64) - low) / (high - low or 1)
        clipped += np.count_nonzero(shares < 0), np.count_nonzero(shares > 1)
        # Equal bins undo both ways of widening integers: repeating the bits and shifting them.
        pixels[band] = (np.rint(shares * 255) if samples.dtype.kind == "f" else shares * 256).clip(0, 255)
    return pixels, clipped


def by_rule(samples: np.ndarray, rule: PixelRule, in_unit_range: bool = False) -> tuple[np.ndarray, list[str]]:
    """uint8 pixels, and any caveat about them. `in_unit_range` promises that floats are in [0, 1]."""
    if samples.dtype == np.uint8:
        caveat = ANOTHER_CAMERA + "it has 8 bits, and the model is of deeper images"
        return samples, [caveat] if rule.is_stretched else []
    low, high = _range_in_force(samples, rule.value_range, in_unit_range)
    pixels, clipped = _to_8_bits(samples, low, high)
    of_the_model = f"the model's range of {low:g} to {high:g}"
    if rule.is_stretched and (low, high) != rule.value_range:
        return pixels, [ANOTHER_CAMERA + "its values are of another kind than the training images'"]
    if (clipped > 2 * np.array(rule.stray_shares) * samples.size).any():
        share = clipped.sum() / samples.size
        camera = ANOTHER_CAMERA if share > 0.5 else ""  # A hot spot is a defect, and must get its verdict.
        return pixels, [f"{camera}{100 * share:.3g}% of its values lie outside {of_the_model}"]
    if samples.dtype.kind == "f" or rule.is_stretched or not (samples % 257).any():
        return pixels, []
    if np.ptp(pixels) < 16 <= np.ptp(samples):
        return pixels, [ANOTHER_CAMERA + f"its values fill under a sixteenth of {of_the_model}"]
    if rule.value_range is None and pixels.max() < 64:
        return pixels, [ANOTHER_CAMERA + "it seems to have fewer than 16 bits, and the model is of 8-bit images"]
    return pixels, []


def opacity(alpha: np.ndarray) -> np.ndarray:
    """uint8. A camera of 12 bits writes 4,095 for opaque, whatever the file could hold."""
    if alpha.dtype == np.uint8:
        return alpha
    opaque = 1 if alpha.dtype.kind == "f" else np.iinfo(alpha.dtype).max
    if int(alpha.max()) + 1 in (2**bits for bits in SENSOR_BITS):
        opaque = int(alpha.max())
    return _to_8_bits(alpha, 0, opaque)[0]
