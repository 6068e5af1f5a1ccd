"""How usual an image's colours and textures are, by a Gaussian on 21 statistics that no turn or flip changes."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from rotax.scoring.detectors import score_gaussian
from rotax.scoring.scorer import Fitted

_TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]], np.float32)
DISTANCES = (1, 2, 4, 8)  # In pixels.
FLOOR = 1e-3  # A quarter of a grey level. It keeps flat and grey images finite.
SHRINKAGE = 0.02


def _mean_difference(planes: Array, distance: int) -> Array:
    down = jnp.abs(planes[distance:] - planes[:-distance])
    across = jnp.abs(planes[:, distance:] - planes[:, :-distance])
    return down.mean(axis=(0, 1)) + across.mean(axis=(0, 1))


def statistics(image: Array) -> Array:
    """[S, S, 3] -> [21], for the luminance and two colour differences.

    Of each: the mean, the log spread, the log mean difference between pixels at each distance, and Fisher's z
    of the correlation of its finest detail with that of the channel before.
    """
    planes = jnp.matmul(image, _TO_YCBCR.T, precision="highest")
    differences = [_mean_difference(planes, min(distance, len(image) - 1)) for distance in DISTANCES]
    logs = jnp.log(jnp.concatenate([planes.std(axis=(0, 1)), *differences]) + FLOOR)

    detail = jnp.concatenate([planes[1:, 1:] - planes[:-1, :-1], planes[1:, :-1] - planes[:-1, 1:]])
    detail /= jnp.sqrt((detail**2).mean(axis=(0, 1), keepdims=True)) + FLOOR
    correlations = (detail * jnp.roll(detail, 1, axis=2)).mean(axis=(0, 1))
    return jnp.concatenate([planes.mean(axis=(0, 1)), logs, jnp.arctanh(0.99 * correlations)])


def fit(of_normals: Array) -> Fitted:
    """To the statistics [N, 21] of normal images.

    Their scales differ, so it is the correlations that are shrunk.
    """
    values = np.asarray(of_normals, np.float64)
    covariance = np.cov(values.T)
    shrunk = (1 - SHRINKAGE) * covariance + np.diag(SHRINKAGE * covariance.diagonal() + FLOOR**2)
    whitening = np.linalg.cholesky(np.linalg.inv(shrunk))
    return {"mean": values.mean(axis=0).astype(np.float32), "whitening": whitening.astype(np.float32)}


def score(fitted: Fitted, of_images: Array) -> Array:
    """[B]: minus the log of the squared Mahalanobis distance."""
    return -jnp.log(1e-6 - score_gaussian(fitted, of_images))
