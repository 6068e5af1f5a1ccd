"""Three terms from one pass of a pretrained encoder, with weights that need no labels. It is in no paper.

The whole image, as in `knn`, tells one kind of thing from another. The worst patches, as in `patch`, find a small
flaw. The texture is the mean patch, whitened, and tells scenes apart. The weights follow the likeness of the normal
images, which is low for photos of a kind of thing, higher for scenes, and nearly 1 for one part under one camera.
The weights and those levels were chosen on training images of CIFAR-10, EuroSAT and MVTec AD.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from rotax.methods import neighbours
from rotax.methods.method import Method, MethodSettings
from rotax.methods.registry import FITTED_SCORE, register
from rotax.networks.encoders import build_encoder
from rotax.networks.layers import Outputs, unit
from rotax.scoring import terms
from rotax.scoring.detectors import whitening
from rotax.scoring.extraction import Extractor, Features
from rotax.scoring.neighbours import nearest
from rotax.scoring.scorer import Details, Fitted, Scorer

WHOLE, PATCHES, TEXTURE = NAMES = ("whole image", "patches", "texture")
WEIGHTS = {"photos": (0.94, 0.03, 0.03), "scenes": (0.2, 0.05, 0.75), "parts": (0.15, 0.45, 0.4)}
# The likeness at which each of those holds. From the last on, a `Detector` keeps to the patches alone.
LEVELS = {
    "dinov2-small": (0.45, 0.65, 0.88),
    "dinov2-base": (0.45, 0.65, 0.88),  # Taken over from the small one.
    "resnet18": (0.7, 0.85, 0.92),
    "vit-base": (0.55, 0.75, 0.85),
}
BANK_PATCHES = 4000
MOST_COMPARED = 200
SHRINKAGE = 0.1
FLOOR = 1e-3  # Added to a distance, so that its log is finite.
SMALLEST_SPREAD = 0.1  # Of a term. Two or three images would understate it.


def likeness(vectors: np.ndarray) -> float:
    """Of two or more unit vectors [N, D]: the upper quartile of their cosines, which a few copies do not move."""
    vectors = vectors[:: -(-len(vectors) // MOST_COMPARED)]
    return float(np.quantile((vectors @ vectors.T)[np.triu_indices(len(vectors), 1)], 0.75))


def weights(encoder: str, wholes: np.ndarray) -> np.ndarray:
    weights_at = dict(zip(LEVELS[encoder], WEIGHTS.values(), strict=True))
    return terms.blend(likeness(wholes) if len(wholes) > 1 else 1, weights_at)


def scales(unseen: np.ndarray) -> Fitted:
    """From the terms [N, T] of held-out images. Where there is none, the terms stay as they are."""
    if not len(unseen):
        return {"centres": np.zeros(len(NAMES), np.float32), "spreads": np.ones(len(NAMES), np.float32)}
    fitted = terms.scales(unseen)
    return fitted | {"spreads": fitted["spreads"].clip(SMALLEST_SPREAD)}


def _features(outputs: Outputs) -> Features:
    patches = unit(outputs["early_patches"][:, 0]).astype(jnp.float16)
    return {"features": outputs["features"], "patches": patches, "texture": outputs["texture"][:, 0]}


def fit_images(wholes: np.ndarray, textures: np.ndarray) -> Fitted:
    """For the terms that have one vector [N, D] for each image. The mean counts as one of the textures."""
    mean, whiten = whitening(textures, SHRINKAGE)
    whiten /= np.float32(len(mean) ** 0.5)  # A typical squared distance is then about 1.
    whitened = np.pad((textures - mean) @ whiten, ((0, 1), (0, 0)))
    return {"wholes": wholes, "mean": mean, "whitening": whiten, "textures": whitened}


def _fit_terms(features: Features) -> Fitted:
    wholes = np.asarray(unit(features["features"][:, 0]))
    return neighbours.fit_patches(features, BANK_PATCHES) | fit_images(wholes, np.asarray(features["texture"]))


def _prepare(fitted: Fitted) -> Fitted:
    banks = {name: neighbours.padded(fitted[name]) for name in ("bank", "textures")}
    return fitted | banks | {"wholes": neighbours.padded(fitted["wholes"], 2)}


def as_term(distances: Any) -> Any:
    """In numpy or JAX."""
    return -distances.__array_namespace__().log(distances.clip(0) + FLOOR)


def _unjoined(fitted: Fitted, features: Features) -> Details:
    """The patches' details, with the `values` of all three terms."""
    details = Details.of(neighbours.patch_cosines(fitted, features))
    whole = 1 - neighbours.whole_cosines(fitted["wholes"], features, 2)
    own, others = (features["texture"] - fitted["mean"][None]) @ fitted["whitening"], fitted["textures"]
    texture = (own**2).sum(axis=1) - nearest(2 * own, others, 1, -(others**2).sum(axis=1))
    return details._replace(values=as_term(jnp.stack([whole, 1 - details.normality, texture], axis=1)))


def terms_of(encoder: str) -> terms.Terms:
    def rule(first_fit: Fitted, _: Features) -> np.ndarray:
        return weights(encoder, np.asarray(first_fit["wholes"]))

    return terms.Terms(NAMES, _fit_terms, lambda *both: _unjoined(*both).values, rule, by_fisher=True)


def joined(encoder: str, fitted: Fitted, values: Array | np.ndarray) -> Array:
    """[B, T] -> normality. The root makes it fall by about 1 for each deviation of a term that weighs 1."""
    return -jnp.sqrt(-2 * terms_of(encoder).parts(fitted, values).sum(axis=1))


def build(settings: MethodSettings) -> Method:
    encoder = settings.network.name

    def explain(fitted: Fitted, features: Features) -> Details:
        details = _unjoined(fitted, features)
        return details._replace(normality=joined(encoder, fitted, details.values))

    scorer = Scorer(lambda *both: explain(*both).normality, terms_of(encoder).fit, explain=explain, prepare=_prepare)
    return Method((), Extractor(build_encoder(settings.network), features=_features), scorer)


register("auto", build, neighbours.KNN, FITTED_SCORE, compares_patches=True, **neighbours.ON_A_BANK)
