"""A one-class SVM (Schoelkopf et al., 2000) on the pixels themselves.

GEOM's code tunes nu and gamma on test AUROC. We fix nu at 0.5 and gamma at 1 / (d x variance).
"""

import flax.linen as nn
import jax
import numpy as np
from jax import Array

from rotax.methods.method import Method, MethodSettings
from rotax.methods.recipes import Recipes
from rotax.methods.registry import FITTED_SCORE, register
from rotax.networks.layers import Outputs, Training
from rotax.scoring.detectors import fit_ocsvm, score_ocsvm
from rotax.scoring.extraction import Extractor
from rotax.scoring.scorer import Scorer

LARGEST_SIDE = 64


class Pixels(nn.Module):
    def __call__(self, images: Array, training: Training | None = None) -> Outputs:
        side = min(images.shape[1], LARGEST_SIDE)
        pixels = jax.image.resize(images, (len(images), side, side, 3), "linear")
        return {"features": 2 * pixels.reshape(len(images), -1) - 1}


def build(settings: MethodSettings) -> Method:
    scorer = Scorer(
        lambda fitted, features: score_ocsvm(fitted, features["features"][:, 0]),
        lambda features: fit_ocsvm(np.asarray(features["features"][:, 0]), sharpness=1),
    )
    return Method((), Extractor(Pixels()), scorer)


RECIPES: Recipes = {"paper": {"score.max_fit": 5000}, "cpu": {"score.max_fit": 2000}}

register("ocsvm", build, RECIPES, FITTED_SCORE, trains=False)
