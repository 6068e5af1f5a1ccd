"""Stage II on your own images: how well does each transformation of an image fit the set?"""

import dataclasses
import functools
import os
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from rotax.auditing.verdicts import MIN_IMAGES, Calibrated, cross_fit
from rotax.images.depth import PixelRule
from rotax.images.reading import Rows, check_count, map_images
from rotax.images.sources import ImageSource
from rotax.plan import Plan
from rotax.training.journal import Journal
from rotax.training.loop import train
from rotax.transforms.sets import Transformations
from rotax.two_sides.encoders import Encoder
from rotax.two_sides.interface import as_encoder, as_transformations, outside_plan
from rotax.two_sides.stage_two import Estimator, fit_estimator


@dataclasses.dataclass(eq=False, repr=False)
class TransformationEstimator(BaseEstimator):
    """Estimates p(T x) for every transformation T of a finite set, as in "Rotation Has Two Sides".

    `images` is anything that `Detector` takes. A file that cannot be read gets a row of NaN.

    Args:
        transformations: "rotation", "hflip", "vflip", "shift" (none and four directions), or one of the products
            "rotation_vflip", "shift_rotation" and "hflip_shift_rotation". Or a list of functions from one uint8
            image [S, S, 3] to another, before which the identity is put unless it is first already.
        encoder: the name of a pretrained encoder, the result of `two_sides.pretrain`, or a function from uint8
            images [N, S, S, 3] to features [N, D].
        image_size, weights, seed: as for `Detector`. A function is given square arrays at their own size.

    Attributes:
        names_: the K transformations, the identity first.
        held_out_proba_: [N, K] for the training images, each from a layer that never saw it. Judge them by these.
        preserved_share_: [K], the share of the training images that each transformation leaves at least as
            typical. It is about a half for a transformation that the set already contains.
    """

    transformations: Any = "rotation"
    _: dataclasses.KW_ONLY
    encoder: Any = "dinov2-small"
    image_size: int | None = None
    weights: str | os.PathLike[str] | None = None
    seed: int = 0

    def fit(self, images: Any, y: None = None) -> Self:
        plan = outside_plan(self.encoder, self.image_size, self.weights, self.seed)
        source = ImageSource.of(images)
        encoder = as_encoder(self.encoder, plan, source, self.image_size)
        stage_two = StageTwo(plan, encoder, as_transformations(self.transformations, encoder.image_size))
        rule = source.survey().rule
        rows, calibrated = stage_two.fit(source, rule)
        # A pretrained encoder is kept by its name, so that a pickle does not hold its weights.
        kept = self.encoder if isinstance(self.encoder, str) else encoder
        self._fitted = (plan, kept, stage_two.transformations, rule, calibrated.estimator)
        self.names_ = stage_two.transformations.names
        self.held_out_proba_, self.preserved_share_ = rows.spread(calibrated.held_out), calibrated.wins
        return self

    def predict_proba(self, images: Any) -> np.ndarray:
        """[N, K], with rows that sum to one."""
        check_is_fitted(self)
        plan, encoder, transformations, rule, estimator = self._fitted
        source = ImageSource.of(images)
        stage_two = StageTwo(plan, as_encoder(encoder, plan, source, None), transformations)
        return stage_two.predict(estimator, source, rule).spread()


class StageTwo(NamedTuple):
    """Stage II of one set of transformations, on images that are streamed from their source and cross-fitted."""

    plan: Plan
    encoder: Encoder
    transformations: Transformations

    def _tables(self, source: ImageSource, rule: PixelRule) -> Rows:
        table_of = functools.partial(self.encoder.table, self.transformations)
        description = f"Encoding under {len(self.transformations.names)} transformations"
        return map_images(table_of, source, self.encoder.image_size, rule, description)

    def fit(self, source: ImageSource, rule: PixelRule) -> tuple[Rows, Calibrated]:
        rows, seed = self._tables(source, rule), self.plan.seeds[0]
        check_count(len(rows.values), MIN_IMAGES, "Estimating transformations")

        no_files = Journal(None, {})
        in_memory = functools.partial(train, seed=seed, system=self.plan.system, journal=no_files, quiet=True)
        fit = functools.partial(fit_estimator, settings=self.encoder.estimation.stage_two, train=in_memory)
        return rows, cross_fit(rows.values, fit, seed)

    def predict(self, estimator: Estimator, source: ImageSource, rule: PixelRule) -> Rows:
        rows = self._tables(source, rule)
        if not len(rows.values):
            return rows._replace(values=np.empty((0, len(self.transformations.names))))
        return rows._replace(values=estimator.probabilities(rows.values))
