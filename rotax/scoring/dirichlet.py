"""GEOM's score: how likely a softmax vector is under a Dirichlet fitted to the training images' (Minka, 2000)."""

import numpy as np
import scipy


def _inverse_digamma(y: np.ndarray) -> np.ndarray:
    x = np.where(y >= -2.22, np.exp(y) + 0.5, -1 / np.minimum(y + np.euler_gamma, -1))
    for _ in range(5):
        x -= (scipy.special.digamma(x) - y) / scipy.special.polygamma(1, x)
    return x


def fit_dirichlet(log_probabilities: np.ndarray) -> np.ndarray:
    """The maximum-likelihood alpha [..., K] for log-probability vectors [N, ..., K]."""
    mean_log = log_probabilities.mean(axis=0, dtype=np.float64)
    mean = np.exp(log_probabilities).mean(axis=0, dtype=np.float64).clip(1e-300)
    spread = (mean * (np.log(mean) - mean_log)).sum(axis=-1, keepdims=True).clip(1e-6)
    alpha = mean * (mean.shape[-1] - 1) * np.euler_gamma / spread
    for _ in range(1000):
        before, alpha = alpha, _inverse_digamma(scipy.special.digamma(alpha.sum(axis=-1, keepdims=True)) + mean_log)
        if np.abs(alpha - before).max() < 1e-9:
            break
    return alpha.astype(np.float32)
