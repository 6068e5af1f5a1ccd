"""How much two pictures differ, beyond what a second shot of the same scene would: shake, exposure and noise."""

import functools
from typing import NamedTuple

import numpy as np
import scipy

BLUR = 1.0  # In pixels. A shift of under a pixel is then nearly linear in the picture's slopes.
MOST_SHIFT = 1 / 6  # Of the side.
LEAST_CORRELATION = 0.4  # Of their edges. Unrelated pictures are spared the rest of the work.
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
COLOUR_WEIGHT = 1 / 3  # JPEG and video keep colour far less well than brightness.
ROUNDING_VARIANCE = 1 / 12  # Of whole levels. In a smooth picture the blur does not average it away.
BORDER = 2
OVEREXPOSED = 245
DEVIATION_PER_MEDIAN = 1.4826  # Of a normal variable, for the median of its magnitude.


class Comparison(NamedTuple):
    # What is left unexplained, over the pictures' mean slope. About 0.03 for two frames of a scene.
    difference: float
    shift: float  # Between them, as a share of the side.


def _blurred(picture: np.ndarray) -> np.ndarray:
    return scipy.ndimage.gaussian_filter(picture, BLUR, axes=(0, 1), truncate=3)


@functools.cache
def _window(side: int) -> np.ndarray:
    taper = np.sqrt(np.hanning(side + 2)[1:-1], dtype=np.float32)
    return np.outer(taper, taper)


def edge_spectrum(picture: np.ndarray) -> np.ndarray:
    """Of a picture [S, S, 3], faded towards its border. Its magnitude hardly changes with a shift."""
    grey = _blurred(picture @ LUMA)
    return scipy.fft.fft2(scipy.ndimage.laplace(grey) * _window(len(picture)))


def _best_shift(first: np.ndarray, second: np.ndarray) -> tuple[int, int, float]:
    """By whole pixels down and right, and the correlation of the two pictures' edges there."""
    side = len(first)
    reach = int(MOST_SHIFT * side)
    shifts = np.arange(-reach, reach + 1)
    spectra = edge_spectrum(first), edge_spectrum(second)
    products = scipy.fft.ifft2(spectra[0] * spectra[1].conj()).real[np.ix_(shifts, shifts)]
    down, right = shifts[list(np.unravel_index(products.argmax(), products.shape))]
    lengths = np.linalg.norm(spectra, axis=(1, 2)) / side
    if (is_blank := lengths < 1e-3).any():  # A change of exposure would explain a blank frame as any scene.
        return 0, 0, float(is_blank.all())
    return int(down), int(right), float(products.max() / lengths.prod())


def _overlap(picture: np.ndarray, down: int, right: int) -> np.ndarray:
    side = len(picture)
    return picture[max(down, 0) : side + min(down, 0), max(right, 0) : side + min(right, 0)].astype(np.float32)


def _paler(picture: np.ndarray) -> np.ndarray:
    return COLOUR_WEIGHT * picture + (1 - COLOUR_WEIGHT) * (picture @ LUMA)[..., None]


def _camera_changes(picture: np.ndarray) -> np.ndarray:
    """[terms, H, W, 3]: to first order, what each small change of the camera adds to a picture."""
    down, right = np.gradient(picture, axis=(0, 1))
    y, x = (np.mgrid[: picture.shape[0], : picture.shape[1]][..., None] / len(picture) - 0.5).astype(np.float32)
    shake = [down, right, down * x, down * y, right * x, right * y]
    focus = [np.gradient(down, axis=0), np.gradient(right, axis=1), np.gradient(down, axis=1)]
    exposure = [np.ones_like(picture), picture, picture**2 / 255]
    return np.stack(shake + focus + exposure)


@functools.cache
def _noise_kept() -> float:
    """Of white noise, the energy that the blur keeps over the energy that it removes."""
    impulse = np.pad([[1.0]], 8)
    return float(np.square(_blurred(impulse)).sum() / np.square(impulse - _blurred(impulse)).sum())


def compare(first: np.ndarray, second: np.ndarray) -> Comparison:
    """Of uint8 pictures [S, S, 3], by the least-squares alignment of Lucas and Kanade."""
    down, right, correlation = _best_shift(first, second)
    shift = max(abs(down), abs(right)) / len(first)
    if correlation < LEAST_CORRELATION:
        return Comparison(np.inf, shift)
    first, second = _overlap(first, down, right), _overlap(second, -down, -right)
    inner = np.s_[..., BORDER:-BORDER, BORDER:-BORDER, :]
    # Where one shot is burnt out, no change of exposure explains the other.
    burnt = _blurred(((first > OVEREXPOSED) != (second > OVEREXPOSED)).astype(np.float32)) > 0.1
    usable = ~burnt[inner] if burnt.mean() < 0.5 else np.ones_like(burnt[inner])
    first, second = _paler(first), _paler(second)
    smooth_first, smooth_second = _blurred(first), _blurred(second)
    terms = _camera_changes((smooth_first + smooth_second) / 2)[inner][:, usable].astype(np.float64)
    smooth = (smooth_first - smooth_second)[inner][usable]
    unexplained = smooth - np.linalg.solve(terms @ terms.T + 1e-3 * np.eye(len(terms)), terms @ smooth) @ terms
    fine = (first - second)[inner][usable] - smooth
    # The median passes over the edges, where the fine difference is shake and not noise.
    noise = DEVIATION_PER_MEDIAN * np.median(np.abs(fine))
    excess = np.square(unexplained).mean() - _noise_kept() * noise**2 - ROUNDING_VARIANCE
    slope = np.square(terms[:2]).sum(axis=0).mean()
    return Comparison(float(np.sqrt(max(excess, 0) / max(slope, 1e-2))), shift)
