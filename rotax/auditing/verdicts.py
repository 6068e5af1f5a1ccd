"""From cross-fitted stage II scores to calibrated probabilities and a verdict on each image.

The paper's rule cannot tell a sideways photo from one with no "up". Here the set is a mixture: a share of its
images was transformed away from the usual pose, and softmax(sharpness x scores) weighs the poses of each.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp, softmax

from rotax.scoring.groups import group_folds, tight_clusters
from rotax.two_sides.stage_two import Estimator

FOLDS = 5
MIN_IMAGES = 20
# The usual pose must be the majority's, or a sharp but meaningless score would explain a set with no "up".
MISPLACED_SHARES = (0.01, 0.45)
CONFIDENT, FLAT = 0.6, 0.45
MISS_COST = 1.5  # Overlooking a turned image is worse than showing the curator an upright one.
SAFE_SHARE = 0.25  # Halfway between a transformation that always shows and one that never does.


class Calibrated(NamedTuple):
    estimator: Estimator  # Its scores are already multiplied by the sharpness.
    held_out: np.ndarray  # [N, K]: each training image's probabilities, from a layer that never saw it.
    wins: np.ndarray  # [K]: the share of images that each transformation leaves at least as typical.


def _log_prior(misplaced: float, poses: int) -> np.ndarray:
    return np.log([1 - misplaced, *[misplaced / (poses - 1)] * (poses - 1)])


def _sharpness(scores: np.ndarray) -> float:
    """The inverse temperature under which the given poses are likeliest. It is 0 if nothing tells them apart."""
    scale = max(scores.std(axis=1).mean(), 1e-12)

    def negative_log_likelihood(parameters: np.ndarray) -> float:
        weighed = log_softmax(parameters[0] * scores / scale, axis=1) + _log_prior(parameters[1], scores.shape[1])
        return -logsumexp(weighed, axis=1).mean()

    return minimize(negative_log_likelihood, [1.0, 0.1], bounds=[(0, 10), MISPLACED_SHARES]).x[0] / scale


def cross_fit(table: np.ndarray, fit: Callable[[np.ndarray], Estimator], seed: int) -> Calibrated:
    """Each fold is scored by a layer fitted on the others, since a layer overfits the images that it sees."""
    copies = tight_clusters(table[:, :, 0].astype(np.float32), largest=len(table) // (2 * FOLDS))
    folds = group_folds(copies, FOLDS, seed)
    layers, scores = [fit(table[~fold]) for fold in folds], np.empty(table.shape[:2])
    for fold, layer in zip(folds, layers, strict=True):
        scores[fold] = layer.scores(table[fold])
    sharpness = _sharpness(scores)
    weights = sharpness * np.mean([layer.weights for layer in layers], axis=0)
    wins = (scores >= scores[:, :1]).mean(axis=0)
    return Calibrated(Estimator(weights), held_out=softmax(sharpness * scores, axis=1), wins=wins)


def judge(probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each image's verdict [N] and the quarter turns that right it, from its rotations' probabilities [N, 4].

    `turned` must also outweigh how rare turned images are in this set, so that a clean set has no false alarms.
    """
    shares = np.linspace(MISPLACED_SHARES[0], 0.95, 95)
    priors = np.exp([_log_prior(share, 4) for share in shares])
    prior = priors[np.log(probabilities @ priors.T).sum(axis=0).argmax()]
    best, top = probabilities.argmax(axis=1), probabilities.max(axis=1)
    turned = (best > 0) & (top >= CONFIDENT) & (MISS_COST * top * prior[best] > probabilities[:, 0] * prior[0])
    upright = (best == 0) & (top >= CONFIDENT)
    verdicts = np.select([turned, upright, top < FLAT], ["turned", "upright", "orientation-free"], "unsure")
    return verdicts, best * turned


def upright_share(vectors: np.ndarray) -> float:
    """A quick test for a consistent "up" on a few images' vectors [N, 4, D], one for each rotation.

    It is how often the direction from turned to upright, found on the other images, picks the upright one.
    Chance is a quarter.
    """
    centred = vectors - vectors.mean(axis=1, keepdims=True)
    centred /= np.linalg.norm(centred, axis=2, keepdims=True).clip(1e-12)
    directions = centred[:, 0].sum(axis=0) - centred[:, 0]
    scores = np.einsum("nkd,nd->nk", centred, directions)
    return float((scores[:, 0] > scores[:, 1:].max(axis=1)).mean())
