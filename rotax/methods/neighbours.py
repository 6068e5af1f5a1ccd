"""Nearest neighbours on a pretrained encoder: of whole images (`knn`), or of patches (`patch`)."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rotax.methods.method import Method, MethodSettings
from rotax.methods.recipes import Recipes, extend
from rotax.methods.registry import NEIGHBOURS, always, register
from rotax.networks.encoders import PRETRAINED, build_encoder
from rotax.networks.layers import Outputs, Variables, unit
from rotax.networks.layouts import pool_to_grid
from rotax.scoring import lens, registration
from rotax.scoring.cover import cover, quota
from rotax.scoring.detectors import feature_scorer
from rotax.scoring.extraction import Extractor, Features
from rotax.scoring.neighbours import nearest
from rotax.scoring.patch_maps import smoothed
from rotax.scoring.scorer import Details, Fitted, Scorer

BANK_PATCHES = 12_000  # At this size, searching the bank is quicker than encoding.
AXES, PATCHES_FOR_AXES = 123, 3000  # Of shortened patches, and how many patches it takes to find those axes.
ALIGNMENTS = {"layout": registration, "lens": lens}  # By the name of their variables.
ROUND_ROWS = 512


def padded(bank: np.ndarray, neighbours: int = 1) -> np.ndarray:
    """[..., N, D] with rows of zeros up to a round number, so that a bank that grows is seldom compiled for."""
    rows = bank.shape[-2]
    missing = -rows % ROUND_ROWS if rows >= neighbours else 0
    return np.pad(bank, [*[(0, 0)] * (bank.ndim - 2), (0, missing), (0, 0)])


def whole_cosines(bank: Array, features: Features, neighbours: int) -> Array:
    """[B]: each image's mean cosine to its nearest few in a bank [N, D], which may be `padded`."""
    return nearest(unit(features["features"][:, 0]), bank, neighbours, jnp.where(bank.any(axis=1), 0, -jnp.inf))


def build(settings: MethodSettings) -> Method:
    scorer, neighbours = feature_scorer(settings.score, "knn"), settings.score.neighbours
    if settings.score.detector == "own":
        scorer = Scorer(
            score=lambda fitted, features: whole_cosines(fitted["bank"][0], features, neighbours),
            fit=scorer.fit,
            prepare=lambda fitted: {"bank": padded(fitted["bank"], neighbours)},
        )
    return Method((), Extractor(build_encoder(settings.network)), scorer)


def _last_patches(outputs: Outputs) -> Features:
    return {"patches": unit(outputs["patches"][:, 0]).astype(jnp.float16)}


def _inner_patches(output: str, outputs: Outputs) -> Features:
    """The descriptor is made of them too, so that the layers after them need not run."""
    patches = unit(outputs[output][:, 0])
    layout = pool_to_grid(patches, 2).reshape(len(patches), -1)
    return {"patches": patches.astype(jnp.float16), "descriptor": unit(layout)}


PATCHES_AT: dict[str, Callable[[Outputs], Features]] = {  # By `score.depth`.
    "early": functools.partial(_inner_patches, "early_patches"),
    "middle": functools.partial(_inner_patches, "middle_patches"),
    "last": _last_patches,
}


def main_axes(features: Features, width: int) -> np.ndarray:
    """[width, AXES]: those along which the patches [N, h, w, D] have most of their length, but for any places.

    They are of a cover of the patches, since a plain background would else take most of them.
    """
    vectors = fit_patches(features, PATCHES_FOR_AXES)["bank"][:, :width].astype(np.float32)
    return np.linalg.eigh(vectors.T @ vectors)[1][:, -AXES:].copy()


def _shortened(patches: Array, axes: Array) -> Array:
    """Unit vectors along the axes, and the length of the rest, in which much of a defect lies."""
    along = patches @ axes
    return jnp.concatenate([along, jnp.linalg.norm(patches - along @ axes.T, axis=-1, keepdims=True)], axis=-1)


@dataclasses.dataclass(frozen=True)
class PatchExtractor(Extractor):
    """A detector may add to the encoder's variables. With a `shortening`, the patches are shortened along its `axes`.

    With a `layout` or a `lens`, they are of the usual view of each image and have their places. `is_seen` [B, h, w]
    then marks those that count, and `in_view` [B, 2, h, w] says where each patch of the frame lies among them.
    """

    def __call__(self, variables: Variables, seed: Array, images: Array) -> Features:
        name = next((name for name in ALIGNMENTS if name in variables), None)
        if name:
            alignment, fitted = ALIGNMENTS[name], variables[name]
            images, poses = jax.lax.map(functools.partial(alignment.in_usual_view, fitted), images)
        features = super().__call__(variables, seed, images)
        patches = features["patches"].astype(jnp.float32)
        if "shortening" in variables:
            patches = _shortened(patches, variables["shortening"]["axes"])
        if name:
            grid = patches.shape[1]
            places = jnp.broadcast_to(alignment.places(fitted, grid), (*patches.shape[:3], 4))
            patches = unit(jnp.concatenate([patches, places], axis=-1))
            features["is_seen"] = jax.vmap(lambda pose: alignment.is_seen(fitted, pose, grid))(poses)
            features["in_view"] = jax.vmap(lambda pose: alignment.in_view(fitted, pose, grid))(poses)
        return features | {"patches": patches.astype(jnp.float16)}


def fit_patches(features: Features, size: int = 0) -> Fitted:
    """A bank of about that size which covers the patches."""
    patches = np.asarray(features["patches"])
    patches = patches.reshape(len(patches), -1, patches.shape[-1])
    quotas = np.full((len(patches), 1), quota(size or BANK_PATCHES, *patches.shape[:2]))
    return {"bank": cover(patches, quotas, patches[0, :0], quotas[:0]).vectors}


def patch_cosines(fitted: Fitted, features: Features, neighbours: int = 1) -> Array:
    """[B, h, w]: each patch's cosine to the nearest normal one."""
    patches = features["patches"].astype(jnp.float32)
    return nearest(patches.reshape(-1, patches.shape[-1]), fitted["bank"], neighbours).reshape(patches.shape[:-1])


def build_patch(settings: MethodSettings) -> Method:
    score = functools.partial(patch_cosines, neighbours=settings.score.neighbours)

    def explain(fitted: Fitted, features: Features) -> Details:
        cosines = jnp.where(features.get("is_seen", True), score(fitted, features), 1)
        details = Details.of(smoothed(cosines) if settings.score.smooth else cosines)._replace(by_patch=cosines)
        if "in_view" in features:
            return details._replace(maps=jax.vmap(registration.sampled)(details.maps, features["in_view"]))
        return details

    encoder, patches = build_encoder(settings.network), PATCHES_AT[settings.score.depth]
    scorer = Scorer(score, fit_patches, explain=explain, prepare=lambda fitted: {"bank": padded(fitted["bank"])})
    return Method((), PatchExtractor(encoder, features=patches), scorer)


KNN: Recipes = {
    "paper": {"network.name": "dinov2-small", "score.neighbours": 2, "score.angles": 8},
    "cpu": {"data.max_train": 200, "data.max_test": 1000},
    "smoke": {"network.image_size": 56},
}
PATCH = extend(
    KNN,
    paper={"score.neighbours": 1, "score.max_fit": 1000, "score.depth": "early", "score.smooth": True},
    cpu={"data.max_train": 0, "data.max_test": 300},
) | {
    "paper/mvtec": {"data.image_size": 448, "network.image_size": 448},
    "smoke/mvtec": {"data.image_size": 56},
}
ON_A_BANK = {"trains": False, "networks": PRETRAINED, "has_bank": True}

register("knn", build, KNN, NEIGHBOURS, takes_detector=True, **ON_A_BANK)
PATCH_READS = NEIGHBOURS | always("score.depth", "score.smooth")
register("patch", build_patch, PATCH, PATCH_READS, compares_patches=True, **ON_A_BANK)
