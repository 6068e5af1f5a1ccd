"""The fitted model, which benchmarks, the command line and the Python classes all score with."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rotax.images.depth import PixelRule
from rotax.images.reading import resized_blocks
from rotax.methods import auto
from rotax.methods.method import Method
from rotax.methods.registry import METHODS, build_method
from rotax.networks.encoders import ENCODERS
from rotax.networks.layers import Variables
from rotax.plan import Plan
from rotax.scoring.conformal import Calibration
from rotax.scoring.extraction import FeatureCache, Features, extract, feature_bytes, feature_shapes
from rotax.scoring.mapping import local_mesh, map_over_devices, on_every_device
from rotax.scoring.patch_maps import Canvas, grid_patches, training_inputs
from rotax.scoring.scorer import Details, Fitted
from rotax.scoring.search import best_turn, best_window, corner_windows, turned_features
from rotax.scoring.training_record import History, TrainingRecord
from rotax.system.chunks import join_blocks, take_rows

VALUES_PER_CHUNK, MOST_IMAGES_PER_CHUNK = 2**17, 64  # Of the features that the scorer takes at once.
Scores = Details[np.ndarray]  # On the host.


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    plan: Plan
    seed: int
    image_size: int
    variables: Variables
    fitted: Fitted = dataclasses.field(default_factory=dict)
    pixel_rule: PixelRule = dataclasses.field(default_factory=PixelRule)
    calibration: Calibration = dataclasses.field(default_factory=Calibration)
    history: History = dataclasses.field(default_factory=History)

    @classmethod
    def unfitted(cls, plan: Plan, variables: Variables, seed: int, side: int) -> "Model":
        """A model of images of that side, which can give features and no scores yet."""
        network = plan.method.network
        return cls(plan, seed, network.image_size if ENCODERS[network.name].pretrained else side, variables)

    @property
    def method(self) -> Method:
        return build_method(self.plan.method)

    def replace(self, **changes: Any) -> "Model":
        """A changed copy, for which the arrays that stay are not sent to the devices again."""
        changed = dataclasses.replace(self, **changes)
        on_devices = {f"_device_{name}" for name in ("variables", "fitted") if name not in changes}
        vars(changed).update({name: value for name, value in vars(self).items() if name in on_devices})
        return changed

    def with_history(self, **changes: Any) -> "Model":
        return self.replace(history=self.history._replace(**changes))

    @property
    def record(self) -> TrainingRecord:
        """A benchmark's model has one of no images."""
        return self.history.record

    def with_record(self, **changes: Any) -> "Model":
        return self.with_history(record=self.record._replace(**changes))

    def rows_to_fit(self, count: int) -> np.ndarray:
        limit = self.plan.method.score.max_fit or count
        return np.sort(np.random.default_rng(self.seed).permutation(count)[:limit])

    def with_scorer(self, features: Features) -> "Model":
        """With its scorer fitted to the features of the normal images' `rows_to_fit`."""
        if self.method.scorer.fit is None:
            return self
        with jax.default_matmul_precision("highest"):
            return dataclasses.replace(self, fitted=jax.device_get(self.method.scorer.fit(features)))

    def fitted_to(self, images: np.ndarray, cache: FeatureCache | None = None) -> "Model":
        """With its scorer fitted to the normal images."""
        if self.method.scorer.fit is None:
            return self
        inputs = training_inputs(images, self.plan.patches, self.seed)
        chosen = inputs[self.rows_to_fit(len(inputs))]
        return self.with_scorer(self.features(chosen, "Encoding normal images", cache))

    def with_own_score(self) -> "Model":
        """The same network under the score of the method's paper, which is still to be fitted."""
        plan = dataclasses.replace(self.plan, method=self.plan.method.with_own_score())
        return dataclasses.replace(self, plan=plan, fitted={})

    @functools.cached_property
    def _device_variables(self) -> Variables:
        return on_every_device(self.variables, local_mesh(self.plan.system.devices))

    @functools.cached_property
    def _device_fitted(self) -> Fitted:
        return on_every_device(self.method.scorer.prepare(self.fitted), local_mesh(self.plan.system.devices))

    def __getstate__(self) -> dict[str, Any]:
        """A pickle leaves out the devices' copy of the weights."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_device")}

    def _blocks(self, images: np.ndarray, side: int, description: str = "") -> Iterator[np.ndarray]:
        """Of images at `side` pixels, small enough with their features and any patches cut from them."""
        if len(images) == 1:  # Finding the features' size would take as long as computing them.
            return resized_blocks(images, side, description)
        size, stride = self.plan.patches.size or side, self.plan.patches.stride
        inputs_per_image = ((side - size) // stride + 1) ** 2
        bytes_per_input = 3 * size**2 + feature_bytes(self.method.extractor, size)
        return resized_blocks(images, side, description, inputs_per_image * bytes_per_input)

    def _extract(self, inputs: np.ndarray | Array, cache: FeatureCache | None = None) -> Features:
        variables, most_devices = self._device_variables, self.plan.system.devices
        return extract(self.method.extractor, variables, self.seed, np.asarray(inputs), "", cache, most_devices)

    def features(self, images: np.ndarray, description: str = "", cache: FeatureCache | None = None) -> Features:
        """Of uint8 images [N, S, S, 3], or of patches for a model that trained on patches."""
        blocks = self._blocks(images, self.plan.patches.size or self.image_size, description)
        return join_blocks((self._extract(block, cache) for block in blocks), len(images))

    @property
    def descriptor_width(self) -> int:
        side = self.plan.patches.size or self.image_size
        return feature_shapes(self.method.extractor, side)["descriptor"].shape[1]

    def descriptors(self, images: np.ndarray) -> np.ndarray:
        """Unit vectors [N, D] by which to find look-alikes, without holding every image's other features."""
        blocks = self._blocks(images, self.image_size)
        return np.concatenate([self.features(block)["descriptor"] for block in blocks])

    def score_features(self, features: Features) -> Details:
        values_per_image = sum(leaf[0].size for leaf in features.values())
        size = int(np.clip(VALUES_PER_CHUNK // values_per_image, 1, MOST_IMAGES_PER_CHUNK))
        mesh = local_mesh(self.plan.system.devices)
        return map_over_devices(self.method.scorer.details, self._device_fitted, features, size, mesh)

    def score(
        self,
        images: np.ndarray,
        description: str = "",
        cache: FeatureCache | None = None,
        features: Features | None = None,
    ) -> Scores:
        """Of any number of uint8 images [N, S, S, 3], in bounded memory. Their `features` may be known."""
        features_of = functools.partial(self._extract, cache=cache)
        parts, start = [], 0
        for block in self._blocks(images, self.image_size, description):
            known = features and take_rows(features, slice(start, start + len(block)))
            parts.append(jax.device_get(self._search(block, features_of, self.score_features, known)))
            start += len(block)
        return Scores(*map(np.concatenate, zip(*parts, strict=True)))

    def pure_normality(self, images: Array) -> Array:
        """`score(images).normality` as a pure function of uint8 [B, image_size, image_size, 3], for export."""
        variables, fitted = jax.tree.map(jnp.asarray, (self.variables, self.fitted))
        features_of = functools.partial(self.method.extractor, variables, jnp.uint32(self.seed))
        return self._search(images, features_of, functools.partial(self.method.scorer.details, fitted)).normality

    def _search(
        self,
        images: np.ndarray | Array,
        features_of: Callable[[Array], Features],
        score: Callable[[Features], Details],
        unmoved: Features | None = None,
    ) -> Details:
        size, stride, settings = self.plan.patches.size, self.plan.patches.stride, self.plan.method.score

        def patch_map(images: Array) -> Features:
            patches = grid_patches(images, size, stride)
            normality = score(features_of(patches.reshape(-1, size, size, 3))).normality
            return {"map": normality.reshape(patches.shape[:3])}

        def at_best_turn(images: np.ndarray | Array, unturned: Features | None = None) -> Details:
            if size:
                turns = turned_features(images, settings, patch_map)
                found = {angle: Details.of(features["map"]) for angle, features in turns}
            else:
                turns = turned_features(images, settings, features_of, self.method.scorer.turned, unturned)
                found = {angle: score(features) for angle, features in turns}
            return best_turn(jnp.array(list(found)), list(found.values())) if len(found) > 1 else found[0]

        whole = at_best_turn(images, unmoved)
        if not settings.searches_shifts:
            return whole
        return best_window(whole, [at_best_turn(window) for window in corner_windows(images)])

    def blamed(self, scores: Scores) -> list[str]:
        """For each image, the term that lowers its score most; "" for a method that has none of `auto`'s."""
        method = self.plan.method
        if method.name == "auto":
            terms = auto.terms_of(method.network.name)
            return terms.blamed(terms.parts(self.fitted, scores.values))
        return [{"knn": auto.WHOLE, "patch": auto.PATCHES}.get(method.name, "")] * len(scores.normality)

    @property
    def has_maps(self) -> bool:
        if self.plan.patches.size or METHODS[self.plan.method.name].compares_patches:
            return True
        features = feature_shapes(self.method.extractor, self.image_size)
        return jax.eval_shape(self.method.scorer.score, self.fitted, features).ndim == 3

    @property
    def canvas(self) -> Canvas:
        return Canvas(self.pixel_rule.region, self.pixel_rule.pads, self.plan.patches.size / self.image_size)
