"""Stage II on your own images: how well does each transformation of an image fit the set?"""

import functools
import os
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from rotax.api.arguments import check_choice, check_encoding
from rotax.api.reading import Rows, check_count, map_images, say_failures
from rotax.config import TRANSFORMATIONS, Config, parse_seeds
from rotax.data.sources import ImageSource
from rotax.estimation.estimator import Estimator, fit_estimator
from rotax.estimation.tables import feature_table
from rotax.estimation.verdicts import FOLDS, MIN_IMAGES, Calibrated, cross_fit
from rotax.pipeline.masks import pretrained_encoder
from rotax.pipeline.recipe import resolve
from rotax.progress import say
from rotax.scoring.extraction import FeatureCache
from rotax.training.devices import tune_process
from rotax.training.journal import Journal
from rotax.training.loop import train
from rotax.transforms.sets import SETS


class TransformationEstimator(BaseEstimator):
    """Estimates p(T x) for every transformation T of a finite set, as in "Rotation Has Two Sides".

    `images` is anything that `Detector` takes. A file that cannot be read gets a row of NaN.

    Args:
        transformations: "rotation", "hflip", "vflip", "shift" (none and four directions), or one of the products
            "rotation_vflip", "shift_rotation" and "hflip_shift_rotation".
        encoder, image_size, weights, seed: as for `Detector`.

    Attributes:
        names_: the K transformations, the identity first.
        held_out_proba_: [N, K] for the training images, each from a layer that never saw it. Judge them by these.
        preserved_share_: [K], the share of the training images that each transformation leaves at least as
            typical. It is about a half for a transformation that the set already contains.
    """

    def __init__(
        self,
        transformations: str = "rotation",
        *,
        encoder: str = "dinov2-small",
        image_size: int | None = None,
        weights: str | os.PathLike[str] | None = None,
        seed: int = 0,
    ) -> None:
        self.transformations = transformations
        self.encoder = encoder
        self.image_size = image_size
        self.weights = weights
        self.seed = seed

    def fit(self, images: Any, y: None = None) -> Self:
        config, source = estimation_config(**self.get_params()), ImageSource.of(images)
        value_range = source.value_range()
        rows, calibrated = fit_source(config, source, value_range)
        self._fitted = (config, value_range, calibrated.estimator)
        self.names_ = SETS[self.transformations].names
        self.held_out_proba_, self.preserved_share_ = rows.spread(calibrated.held_out), calibrated.wins
        return self

    def predict_proba(self, images: Any) -> np.ndarray:
        """[N, K], with rows that sum to one."""
        check_is_fitted(self)
        config, value_range, estimator = self._fitted
        rows = predict_source(config, estimator, ImageSource.of(images), value_range)
        return rows.spread()


def estimation_config(transformations: str, encoder: str, image_size: int | None, weights: Any, seed: int) -> Config:
    check_encoding(encoder, image_size)
    check_choice("transformations", transformations, TRANSFORMATIONS)
    network = {"name": encoder, "image_size": image_size or 0, "weights": os.fspath(weights or "")}
    stage2 = {"transformations": transformations, "views": 0, "epochs": 0, "min_steps": 300, "pools": 128}
    return resolve(
        {"task": "transformations", "seeds": seed, "system.devices": 1},
        {f"stage1.network.{name}": value for name, value in network.items()},
        {f"stage2.{name}": value for name, value in stage2.items()},
    )


def _encode(config: Config, source: ImageSource, value_range: Any, cache: FeatureCache | None) -> Rows:
    tune_process()
    encoder = pretrained_encoder(config, 0)
    side, description = config.stage1.network.image_size, f"Encoding ({config.stage2.transformations})"
    rows = map_images(
        lambda block: feature_table(encoder, config, block, cache), source, side, value_range, description
    )
    say_failures(source, rows)
    return rows


def fit_source(
    config: Config, source: ImageSource, value_range: Any, cache: FeatureCache | None = None
) -> tuple[Rows, Calibrated]:
    check_count(len(source), MIN_IMAGES, "Estimating transformations")
    rows, seed = _encode(config, source, value_range, cache), parse_seeds(config.seeds)[0]
    check_count(len(rows.values), MIN_IMAGES, "Estimating transformations")

    say(f"Fitting the estimator ({config.stage2.transformations}) on each of {FOLDS} folds.")
    in_memory = functools.partial(train, seed=seed, system=config.system, journal=Journal(None, {}), quiet=True)

    def fit(table: np.ndarray) -> Estimator:
        return fit_estimator(table, config.stage2, in_memory)

    return rows, cross_fit(rows.values, fit, seed)


def predict_source(config: Config, estimator: Estimator, source: ImageSource, value_range: Any) -> Rows:
    rows = _encode(config, source, value_range, None)
    poses = len(SETS[config.stage2.transformations])
    return rows._replace(values=estimator.probabilities(rows.values) if len(rows.values) else np.empty((0, poses)))
