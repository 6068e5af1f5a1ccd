"""Nearest neighbours on a pretrained encoder: of whole images (`knn`), or of patches (`patch`)."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from rotax.methods.method import Method
from rotax.methods.recipes import Recipes, extend
from rotax.methods.registry import NEIGHBOURS, always, register
from rotax.methods.settings import MethodSettings
from rotax.networks.encoders import PRETRAINED, build_encoder
from rotax.networks.layers import Outputs, unit
from rotax.networks.layouts import pool_to_grid
from rotax.scoring.cover import one_cover
from rotax.scoring.detectors import feature_scorer
from rotax.scoring.extraction import Extractor, Features
from rotax.scoring.neighbours import nearest
from rotax.scoring.scorer import Fitted, Scorer

BANK_PATCHES = 16_000  # At this size, searching the bank is quicker than encoding.


def build(settings: MethodSettings) -> Method:
    return Method((), Extractor(build_encoder(settings.network)), feature_scorer(settings.score, "knn"))


def last_patches(outputs: Outputs) -> Features:
    return {"patches": unit(outputs["patches"][:, 0]).astype(jnp.float16)}


def middle_patches(outputs: Outputs) -> Features:
    """The descriptor is made of them too, so that the layers after them need not run."""
    patches = unit(outputs["middle_patches"][:, 0])
    layout = pool_to_grid(patches, 2).reshape(len(patches), -1)
    return {"patches": patches.astype(jnp.float16), "descriptor": unit(layout)}


def fit_patches(features: Features) -> Fitted:
    """One bank for all positions, and the image that each of its rows is from."""
    patches = np.asarray(features["patches"])
    picks = one_cover(patches.reshape(len(patches), -1, patches.shape[-1]), BANK_PATCHES)
    return {"bank": picks.vectors, "owners": picks.images}


def build_patch(settings: MethodSettings) -> Method:
    def score(fitted: Fitted, features: Features) -> Array:
        """[B, h, w]: each patch's cosine to the nearest normal one."""
        patches = features["patches"].astype(jnp.float32)
        cosines = nearest(patches.reshape(-1, patches.shape[-1]), fitted["bank"], settings.score.neighbours)
        return cosines.reshape(patches.shape[:-1])

    features = middle_patches if settings.score.depth == "middle" else last_patches
    return Method((), Extractor(build_encoder(settings.network), features=features), Scorer(score, fit_patches))


KNN: Recipes = {
    "paper": {"network.name": "dinov2-small", "score.neighbours": 2, "score.angles": 8},
    "cpu": {"data.max_train": 200, "data.max_test": 1000},
    "smoke": {"network.image_size": 56},
}
PATCH = extend(
    KNN,
    paper={"score.neighbours": 1, "score.max_fit": 1000, "score.depth": "middle"},
    cpu={"data.max_train": 0, "data.max_test": 300},
) | {
    "paper/mvtec": {"data.image_size": 448, "network.image_size": 448},
    "smoke/mvtec": {"data.image_size": 56},
}
_ON_A_BANK = {"trains": False, "networks": PRETRAINED, "has_bank": True}

register("knn", build, KNN, NEIGHBOURS, takes_detector=True, **_ON_A_BANK)
register("patch", build_patch, PATCH, NEIGHBOURS | always("score.depth"), compares_patches=True, **_ON_A_BANK)
