"""Maximum mean discrepancy (Gretton et al., 2012) with a sum of Gaussian kernels."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.spatial.distance import pdist


def _kernel(x: Array, y: Array, bandwidth: Array | float) -> Array:
    """The sum over s in 4, 2, 1, 1/2, 1/4 of exp(-d^2 / (s m)). Each term is the square of the one before."""
    squared = (x**2).sum(axis=1)[:, None] + (y**2).sum(axis=1)[None] - 2 * x @ y.T
    widest = jnp.exp(-squared / (4 * bandwidth))
    return widest + widest**2 + widest**4 + widest**8 + widest**16


def mmd_squared(x: Array, y: Array, bandwidth: Array | float) -> Array:
    """The unbiased estimate for samples [n, D] and [m, D], which Equation (1) misprints. It can be negative."""

    def within(sample: Array) -> Array:
        count = len(sample)
        return (_kernel(sample, sample, bandwidth) * (1 - jnp.eye(count))).sum() / (count * (count - 1))

    return within(x) + within(y) - 2 * _kernel(x, y, bandwidth).mean()


def median_squared_distance(vectors: np.ndarray) -> float:
    """Over about a thousand of the vectors [N, D]."""
    sample = vectors[:: math.ceil(len(vectors) / 1000)]
    return max(float(np.median(pdist(sample, "sqeuclidean"))), 1e-12)
