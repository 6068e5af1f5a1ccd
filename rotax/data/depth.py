"""From samples of more than 8 bits to 8 bits, by one range for a whole set of images."""

from collections.abc import Iterable

import numpy as np

ValueRange = tuple[float, float]

SENSOR_BITS = (8, 10, 12, 14, 16)
UNIT_RANGE = (0.0, 1.0)
SIXTEEN_BIT_RANGE = (0.0, 65535.0)


def range_of(samples: np.ndarray) -> ValueRange:
    """The range that these samples were most likely recorded in, so that a dark image stays dark."""
    low, high = float(samples.min()), float(samples.max())
    if _in_unit_range(samples):
        return UNIT_RANGE
    if low < 0 or high > SIXTEEN_BIT_RANGE[1] or (samples.dtype.kind == "f" and (samples % 1).any()):
        return low, high
    if high > 0 and not (samples % 257).any():  # 8 bits widened to 16, however dark.
        return SIXTEEN_BIT_RANGE
    return 0.0, next(2.0**bits - 1 for bits in SENSOR_BITS if high < 2**bits)


def widest(ranges: Iterable[ValueRange | None]) -> ValueRange | None:
    known = [span for span in ranges if span]
    return (min(low for low, _ in known), max(high for _, high in known)) if known else None


def to_8_bits(samples: np.ndarray, value_range: ValueRange | None = None) -> np.ndarray:
    """Maps `value_range` to 0..255. With None, that is [0, 1] for floats and 16 bits for integers."""
    if samples.dtype == np.uint8:
        return samples
    floats = samples.dtype.kind == "f"
    natural = UNIT_RANGE if floats else SIXTEEN_BIT_RANGE
    low, high = value_range or natural
    # A range found for integers would turn floats in [0, 1] black, and theirs would turn integers white.
    would_be_black = floats and high >= 255 and _in_unit_range(samples)
    would_be_white = not floats and (low, high) == UNIT_RANGE
    if would_be_black or would_be_white:
        low, high = natural
    shares = (samples.astype(np.float64) - low) / (high - low or 1)
    # Equal bins undo both ways of widening integers: repeating the bits and shifting them.
    return (np.rint(shares * 255) if floats else shares * 256).clip(0, 255).astype(np.uint8)


def _in_unit_range(samples: np.ndarray) -> bool:
    return samples.dtype.kind == "f" and samples.min() >= 0 and samples.max() <= 1
