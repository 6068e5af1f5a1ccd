"""What stage II reads images with: stage I's network, or a function of the user's own."""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from rotax.errors import UserError
from rotax.images.reading import map_images
from rotax.images.resizing import resize_all
from rotax.images.sources import ImageSource
from rotax.networks.encoders import ENCODERS
from rotax.networks.layers import Outputs, Variables, unit
from rotax.networks.layouts import pool_to_grid
from rotax.plan import MIN_IMAGES, Estimation, StageTwoSettings
from rotax.scoring.extraction import Extractor, FeatureCache, Features, extract, feature_shapes, pooled_features
from rotax.scoring.partition import part_of
from rotax.transforms.geometry import flip_if
from rotax.transforms.sets import ROTATIONS, Transformations
from rotax.transforms.views import Augmentation, ensemble_views

# Stage II whitens the features, which takes the square of their number in memory and its cube in time.
MOST_FEATURES = 8192


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Encoder(abc.ABC):
    """Stage I's result. Calling it on images gives the features [N, D] that stage II reads."""

    estimation: Estimation  # It says how stage II is to train on this encoder.
    image_size: int
    identity: object  # Digests of the images or the weights that decided its features.
    # Where this one learnt from the first of a small set's `halves`, the one that learnt from the second.
    of_second_half: "Encoder | None" = dataclasses.field(default=None, kw_only=True)
    cache: FeatureCache | None = dataclasses.field(default=None, kw_only=True)

    @abc.abstractmethod
    def view_features(self, images: np.ndarray) -> np.ndarray:
        """uint8 [N, image_size, image_size, 3] -> [N, J, D], for J views of each image."""

    def table(self, transformations: Transformations, images: np.ndarray) -> np.ndarray:
        """Unit features [N, K, J, D], for uint8 images [N, S, S, 3].

        Augmenting comes after transforming, with the same draws for every transformation, so the table of a turned
        image is the original's, rolled.
        """
        copies = (resize_all(transformed, self.image_size) for transformed in transformations.each(images))
        return np.stack([_as_stored(self.view_features(each)) for each in copies], axis=1)

    @abc.abstractmethod
    def width(self, images: np.ndarray) -> int:
        """D, for images like these."""

    def __call__(self, images: Any) -> np.ndarray:
        source = ImageSource.of(images)
        rows = map_images(self.view_features, source, self.image_size, source.survey().rule, "Encoding")
        return rows.spread(rows.values.mean(axis=1)) if len(rows.values) else rows.spread()

    def __repr__(self) -> str:
        return f"<rotax encoder of {self.image_size}-pixel images>"


def _as_stored(features: np.ndarray) -> np.ndarray:
    return (features / np.linalg.norm(features, axis=-1, keepdims=True).clip(1e-8)).astype(np.float16)


def halves(images: np.ndarray) -> list[np.ndarray] | None:
    """The rows of each half of the images; None if either is too small to learn from."""
    rows = [np.flatnonzero(part_of(images, 2) == half) for half in range(2)]
    return rows if min(map(len, rows)) >= MIN_IMAGES else None


def _layout_features(outputs: Outputs) -> Features:
    """The last two maps, pooled to 2 x 2.

    A global mean would forget where things are, which is what a turn changes.
    """
    pooled = [pool_to_grid(outputs[name], 2) for name in ("earlier_map", "last_map")]
    vectors = [unit(each.reshape(*each.shape[:2], -1)) for each in pooled]
    return {"features": jnp.concatenate(vectors, axis=-1)}


@functools.lru_cache(maxsize=8)
def view_extractor(
    network: nn.Module, settings: StageTwoSettings, augment: Augmentation, in_fours: bool = False
) -> Extractor:
    """Of the views of an image; or, `in_fours`, of its rotations."""

    def views(key: Array, image: Array) -> Array:
        if in_fours:
            return ROTATIONS.apply_to_each(image[None])
        drawn = ensemble_views(key, image[None], settings.views, settings.crop_area, augment)[0]
        # Every second view is mirrored.
        return jnp.stack([flip_if(augment.flip and index % 2 == 1, view) for index, view in enumerate(drawn)])

    return Extractor(network, views, _layout_features if settings.features == "layout" else pooled_features, in_fours)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class NetworkEncoder(Encoder):
    network: nn.Module
    variables: Variables
    seed: int  # Of the views, which are the same for every image.
    most_devices: int = 0

    @property
    def _extractor(self) -> Extractor:
        """Without random views, one pass of an equivariant network gives an image's four rotations."""
        first, second = self.estimation.stage_one, self.estimation.stage_two
        in_fours = ENCODERS[first.network.name].equivariant and not second.views
        return view_extractor(self.network, second, first.augment, in_fours)

    def width(self, images: np.ndarray) -> int:
        return feature_shapes(self._extractor, self.image_size)["features"].shape[-1]

    def _extract(self, images: np.ndarray) -> np.ndarray:
        features = extract(self._extractor, self.variables, self.seed, images, "", self.cache, self.most_devices)
        return np.asarray(features["features"])

    def view_features(self, images: np.ndarray) -> np.ndarray:
        return self._extract(images)[:, : 1 if self._extractor.in_fours else None]

    def table(self, transformations: Transformations, images: np.ndarray) -> np.ndarray:
        if self._extractor.in_fours and transformations is ROTATIONS:
            return _as_stored(self._extract(resize_all(images, self.image_size)))[:, :, None]
        return super().table(transformations, images)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class FunctionEncoder(Encoder):
    function: Callable[[np.ndarray], Any]

    def width(self, images: np.ndarray) -> int:
        return self.view_features(resize_all(images[:MIN_IMAGES], self.image_size)).shape[-1]

    def view_features(self, images: np.ndarray) -> np.ndarray:
        contract = f"It is given uint8 images {images.shape}, and must return features ({len(images)}, D)."
        try:
            features = np.asarray(self.function(images.copy()), np.float32)
        except Exception as error:  # The function is the user's own code.
            raise UserError(f"The encoder raised {error!r}. {contract}") from error
        if features.ndim != 2 or len(features) != len(images) or not features.size:
            raise UserError(f"The encoder returned shape {features.shape}. {contract}")
        if not np.isfinite(features).all():
            raise UserError("The encoder returned features that are NaN or infinite.")
        if features.shape[1] > MOST_FEATURES:
            raise UserError(
                f"The encoder returned {features.shape[1]} features, and stage II takes at most {MOST_FEATURES}. "
                "Pool them, or lower image_size."
            )
        return features[:, None]
