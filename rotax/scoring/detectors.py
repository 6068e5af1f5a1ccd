"""Interchangeable one-class detectors on feature vectors: nearest neighbours, KDE, a Gaussian and OC-SVM."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rotax.networks.layers import unit
from rotax.scoring.extraction import Features
from rotax.scoring.neighbours import log_sum_exp, nearest
from rotax.scoring.scorer import Fitted, Scorer, ScoreSettings


def _gamma(vectors: np.ndarray, sharpness: float) -> np.float32:
    return np.float32(sharpness / max(vectors.shape[1] * vectors.var(), 1e-12))


def fit_kde(vectors: np.ndarray) -> Fitted:
    return {"bank": vectors, "gamma": _gamma(vectors, 10)}


def score_kde(fitted: Fitted, vectors: Array) -> Array:
    """DROC's (1 / gamma) log sum_m exp(2 gamma cos(f, F_m))."""
    bank, gamma = fitted["bank"], fitted["gamma"]
    return log_sum_exp(2 * gamma * vectors, bank, jnp.zeros(len(bank))) / gamma


def _ledoit_wolf(centred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The estimate's eigenvalues and eigenvectors, from one product where scikit-learn takes three."""
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    squared_lengths = np.einsum("nd,nd->n", centred, centred)
    noise = ((squared_lengths**2).mean() - (variances**2).sum()) / len(centred)
    from_sphere = ((variances - variances.mean()) ** 2).sum()
    share = np.clip(noise / from_sphere, 0, 1) if from_sphere else 0.0
    return (1 - share) * variances + share * variances.mean(), axes


def whitening(vectors: np.ndarray, shrinkage: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
    """The mean, and W such that (x - mean) @ W has unit covariance under Ledoit and Wolf's shrunk estimate.

    `shrinkage` moves that estimate further towards a sphere.
    """
    variances, axes = _ledoit_wolf(vectors - vectors.mean(axis=0, dtype=np.float64))
    variances = (1 - shrinkage) * variances + shrinkage * variances.mean()
    scales = np.maximum(variances, 1e-6 * variances.max() + 1e-12) ** -0.5
    return vectors.mean(axis=0, dtype=np.float32), ((axes * scales) @ axes.T).astype(np.float32)


def fit_gaussian(vectors: np.ndarray, shrinkage: float = 0.0) -> Fitted:
    return dict(zip(("mean", "whitening"), whitening(vectors, shrinkage), strict=True))


def score_gaussian(fitted: Fitted, vectors: Array) -> Array:
    """Minus the squared Mahalanobis distance."""
    whitened = jnp.matmul(vectors - fitted["mean"][None], fitted["whitening"], precision="highest")
    return -(whitened**2).sum(axis=1)


def fit_ocsvm(vectors: np.ndarray, sharpness: float = 10) -> Fitted:
    """Kernel exp(-gamma |a - b|^2) with gamma = sharpness / (d x variance), and nu = 0.5."""
    from sklearn.svm import OneClassSVM

    gamma = _gamma(vectors, sharpness)
    svm = OneClassSVM(gamma=float(gamma), nu=0.5).fit(vectors)
    offsets = np.full(len(vectors), -np.inf, np.float32)
    offsets[svm.support_] = np.log(svm.dual_coef_[0]) - gamma * (svm.support_vectors_**2).sum(axis=1)
    return {"bank": vectors, "offsets": offsets, "gamma": gamma}


def score_ocsvm(fitted: Fitted, vectors: Array) -> Array:
    """log sum_m alpha_m k(x, x_m). It ranks as the decision function does, and does not underflow into ties."""
    gamma = fitted["gamma"]
    return log_sum_exp(2 * gamma * vectors, fitted["bank"], fitted["offsets"]) - gamma * (vectors**2).sum(axis=1)


def feature_scorer(score: ScoreSettings, own: str) -> Scorer:
    """Scores `features` [B, G, D], at unit length, with one detector for each of the G views, and averages.

    The detector is `score.detector`, or the method's `own`.
    """
    detectors: dict[str, tuple[Callable[[np.ndarray], Fitted], Callable[[Fitted, Array], Array]]] = {
        "knn": (lambda vectors: {"bank": vectors}, lambda fitted, x: nearest(x, fitted["bank"], score.neighbours)),
        "kde": (fit_kde, score_kde),
        "gaussian": (fit_gaussian, score_gaussian),
        "ocsvm": (fit_ocsvm, score_ocsvm),
    }
    fit_one, score_one = detectors[own if score.detector == "own" else score.detector]

    def fit(features: Features) -> Fitted:
        by_view = np.asarray(unit(features["features"])).swapaxes(0, 1)
        return jax.tree.map(lambda *arrays: np.stack(arrays), *map(fit_one, by_view))

    def mean_score(fitted: Fitted, features: Features) -> Array:
        by_view = unit(features["features"]).swapaxes(0, 1)
        return jax.lax.map(lambda pair: score_one(*pair), (fitted, by_view)).mean(axis=0)

    return Scorer(mean_score, fit)
