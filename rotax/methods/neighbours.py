"""Nearest neighbours on a pretrained encoder: of whole images (`knn`), or of patches (`patch`). Nothing is trained."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from rotax.methods.method import Method
from rotax.methods.settings import MethodSettings
from rotax.networks.encoders import build_encoder
from rotax.networks.layers import Outputs, unit
from rotax.scoring.detectors import feature_scorer
from rotax.scoring.extraction import Extractor, Features
from rotax.scoring.neighbours import nearest
from rotax.scoring.scorer import Fitted, Scorer

BANK_PATCHES = 30_000


def build(settings: MethodSettings) -> Method:
    return Method((), Extractor(build_encoder(settings.network)), feature_scorer(settings.score, "knn"))


def patch_features(outputs: Outputs) -> Features:
    return {"patches": unit(outputs["patches"][:, 0]).astype(jnp.float16)}


def fit_patches(features: Features) -> Fitted:
    """One bank for all positions, cut to a size that keeps scoring quicker than encoding."""
    patches = features["patches"].reshape(-1, features["patches"].shape[-1])
    return {"bank": patches[np.sort(np.random.default_rng(0).permutation(len(patches))[:BANK_PATCHES])]}


def build_patch(settings: MethodSettings) -> Method:
    def score(fitted: Fitted, features: Features) -> Array:
        """[B, h, w]: each patch's cosine to the nearest normal one."""
        patches = features["patches"].astype(jnp.float32)
        cosines = nearest(patches.reshape(-1, patches.shape[-1]), fitted["bank"], settings.score.neighbours)
        return cosines.reshape(patches.shape[:-1])

    return Method((), Extractor(build_encoder(settings.network), features=patch_features), Scorer(score, fit_patches))
