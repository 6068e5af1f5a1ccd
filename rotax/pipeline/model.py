"""The fitted model, which benchmarks, the command line and the Python classes all score with."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rotax.chunks import map_chunks
from rotax.config import Config
from rotax.methods.method import Method
from rotax.methods.registry import build_method
from rotax.networks.layers import Variables
from rotax.pipeline.blocks import resized_blocks
from rotax.scoring import conformal
from rotax.scoring.extraction import FeatureCache, Features, extract
from rotax.scoring.patch_maps import grid_patches, to_pixels
from rotax.scoring.scorer import Fitted, Scorer
from rotax.scoring.search import best_turn, turned_features


class Scores(NamedTuple):
    normality: np.ndarray  # [N]
    angles: np.ndarray  # [N]: the turn that viewpoint search chose.
    maps: np.ndarray  # Normality by patch [N, h, w] where the method has it, else [N].


class Gallery(NamedTuple):
    """Some of the training images, to show beside an anomalous one."""

    names: list[str]
    thumbnails: np.ndarray
    descriptors: np.ndarray


@functools.partial(jax.jit, static_argnums=0)
def _score(scorer: Scorer, fitted: Fitted, features: Features) -> Array:
    return scorer.score(fitted, features)


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    config: Config
    seed: int
    image_size: int
    variables: Variables
    fitted: Fitted = dataclasses.field(default_factory=dict)
    value_range: tuple[float, float] | None = None  # How images of more than 8 bits are scaled.
    calibration: np.ndarray | None = None  # Ascending scores of normal images that it did not learn from.
    false_alarm_rate: float | None = None
    gallery: Gallery | None = None

    @property
    def method(self) -> Method:
        return build_method(self.config)

    @property
    def threshold(self) -> float | None:
        """The normality below which an image is anomalous."""
        if self.calibration is None or self.false_alarm_rate is None:
            return None
        return conformal.threshold(self.calibration, self.false_alarm_rate)

    def judge(self, normality: np.ndarray) -> tuple[list[float | None], list[str]]:
        """Each score's p-value and verdict; None and "" where the model has no threshold."""
        if self.calibration is None:
            return [None] * len(normality), [""] * len(normality)
        verdicts = np.where(normality < np.float32(self.threshold), "anomalous", "normal")
        return conformal.p_values(self.calibration, normality).tolist(), verdicts.tolist()

    @functools.cached_property
    def _on_device(self) -> tuple[Variables, Fitted]:
        return jax.device_put((self.variables, self.fitted))

    def features(self, images: np.ndarray, description: str = "", cache: FeatureCache | None = None) -> Features:
        """Of uint8 images [N, S, S, 3], or of patches for a model that trained on patches."""
        blocks = resized_blocks(images, self.config.patches.size or self.image_size, description)
        parts = [extract(self.method.extractor, self._on_device[0], self.seed, block, cache=cache) for block in blocks]
        return jax.tree.map(lambda *rows: np.concatenate(rows), *parts)

    def descriptors(self, images: np.ndarray, description: str = "", cache: FeatureCache | None = None) -> np.ndarray:
        """Unit vectors [N, D] by which to find look-alikes, without holding every image's other features."""
        blocks = resized_blocks(images, self.image_size, description)
        return np.concatenate([self.features(block, cache=cache)["descriptor"] for block in blocks])

    def score(self, images: np.ndarray, description: str = "", cache: FeatureCache | None = None) -> Scores:
        """Scores any number of uint8 images [N, S, S, 3] in bounded memory."""

        def score_features(features: Features) -> Array:
            values = sum(leaf[0].size for leaf in features.values())
            size = int(np.clip(2**17 // values, 1, 64))
            return map_chunks(functools.partial(_score, self.method.scorer, self._on_device[1]), features, size)

        parts = [
            jax.device_get(
                self._search(jnp.asarray(block), lambda x: self.features(np.asarray(x), cache=cache), score_features)
            )
            for block in resized_blocks(images, self.image_size, description)
        ]
        return Scores(*map(np.concatenate, zip(*parts, strict=True)))

    def pure_normality(self, images: Array) -> Array:
        """`score(images).normality` as a pure function of uint8 [B, image_size, image_size, 3], for export."""
        variables, fitted = jax.tree.map(jnp.asarray, (self.variables, self.fitted))
        features_of = functools.partial(self.method.extractor, variables, jnp.uint32(self.seed))
        return self._search(images, features_of, functools.partial(self.method.scorer.score, fitted))[0]

    def _search(
        self, images: Array, features_of: Callable[[Array], Features], score: Callable[[Features], Array]
    ) -> tuple[Array, Array, Array]:
        size, stride = self.config.patches.size, self.config.patches.stride

        def patch_map(images: Array) -> Features:
            patches = grid_patches(images, size, stride)
            return {"map": score(features_of(patches.reshape(-1, size, size, 3))).reshape(patches.shape[:3])}

        if size:
            found = {angle: it["map"] for angle, it in turned_features(images, self.config.score, patch_map, None)}
        else:
            turns = turned_features(images, self.config.score, features_of, self.method.scorer.turned)
            found = {angle: score(features) for angle, features in turns}
        return best_turn(jnp.array(list(found)), jnp.stack(list(found.values())))

    def heat_maps(self, scores: Scores, side: int) -> np.ndarray | None:
        """[N, side, side], higher where an image is less normal; None for a method that scores whole images."""
        if scores.maps.ndim != 3:
            return None
        return -to_pixels(scores.maps, side, self.config.patches.size * side / self.image_size)
