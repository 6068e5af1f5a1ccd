"""A one-class SVM (Schoelkopf et al., 2000) on the pixels themselves."""

import flax.linen as nn
import jax
import numpy as np
from jax import Array

from rotax.config import Config
from rotax.methods.method import Method, Recipes
from rotax.networks.layers import Outputs, Training
from rotax.scoring.detectors import fit_ocsvm, score_ocsvm
from rotax.scoring.extraction import Extractor
from rotax.scoring.scorer import Scorer

RECIPES: Recipes = {"paper": {"score.max_fit": 5000}, "cpu": {"score.max_fit": 2000}}
LARGEST_SIDE = 64


class Pixels(nn.Module):
    def __call__(self, images: Array, training: Training | None = None) -> Outputs:
        side = min(images.shape[1], LARGEST_SIDE)
        return {
            "features": 2 * jax.image.resize(images, (len(images), side, side, 3), "linear").reshape(len(images), -1)
            - 1
        }


def build(config: Config) -> Method:
    scorer = Scorer(
        lambda fitted, features: score_ocsvm(fitted, features["features"][:, 0]),
        lambda features: fit_ocsvm(np.asarray(features["features"][:, 0]), sharpness=1),
    )
    return Method((), Extractor(Pixels()), scorer)
