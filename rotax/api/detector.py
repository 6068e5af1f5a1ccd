"""A one-class detector for your own images, with a threshold."""

import dataclasses
import numbers
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.utils.validation import check_is_fitted

from rotax.arguments import check_choice, check_image_size
from rotax.config.catalogue import METHODS, entry
from rotax.config.keys import INVARIANCES
from rotax.config.planning import make_plan
from rotax.config.refusals import methods_that
from rotax.data.sources import ImageSource
from rotax.deployment.calibration import Findings, check_enough, fit_calibrated
from rotax.deployment.model_file import load_model, save_model
from rotax.errors import UserError
from rotax.model import Model
from rotax.networks.encoders import PRETRAINED
from rotax.networks.weights import pretrained_variables
from rotax.plan import Plan
from rotax.plugin.trial import try_plugin
from rotax.progress import say, warn
from rotax.reading import Rows, map_images, say_failures, say_list
from rotax.scoring import conformal
from rotax.storage import check_writable
from rotax.two_sides import stages
from rotax.two_sides.hardware import on_this_hardware
from rotax.two_sides.interface import TRAINED_IMAGE_SIZE
from rotax.two_sides.mask import checked_mask

DEFAULT_ENCODER, DEFAULT_BUDGET = "dinov2-small", "cpu"


class Detector(OutlierMixin, BaseEstimator):
    """Learns from normal images, and says which new ones do not belong.

    `images` is a folder, a list of paths or PIL images, or an array [N, H, W] or [N, H, W, C] of uint8, uint16 or
    floats in [0, 1]. A file that cannot be read keeps its row: its scores are NaN, and `predict` gives -1.

    Args:
        encoder: the pretrained network of `knn` and `patch`: "dinov2-small", "resnet18" or "vit-base".
        method: "knn", "patch" for small defects, or a method that trains its own network, such as "csi".
        image_size: the side that images are stretched to. By default 224, or 32 for a method that trains.
        weights: a local safetensors file of the encoder, in place of the hub's.
        false_alarm_rate: the share of normal images that may be called anomalous.
        invariance: "none", "quarter-turns" or "any-angle": the turns that do not make an image anomalous.
        budget: how long a method that trains does so: "smoke", "cpu", "fast" or "paper".
        rotation_aware: train with stage II's mask.
        seed: of every random draw.
        options: a plug-in method's own hyperparameters, by name.

    Attributes:
        threshold_: the normality below which an image is anomalous; None for a benchmark's model.
        skipped_: (name, reason) for each training file that could not be read.
        suspects_: the names of training images that score far below the rest.
        has_up_: whether the training images have a consistent orientation.
    """

    def __init__(
        self,
        encoder: str = DEFAULT_ENCODER,
        *,
        method: str = "knn",
        image_size: int | None = None,
        weights: str | os.PathLike[str] | None = None,
        false_alarm_rate: float = 0.05,
        invariance: str = "none",
        budget: str = DEFAULT_BUDGET,
        rotation_aware: bool = False,
        seed: int = 0,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.encoder = encoder
        self.method = method
        self.image_size = image_size
        self.weights = weights
        self.false_alarm_rate = false_alarm_rate
        self.invariance = invariance
        self.budget = budget
        self.rotation_aware = rotation_aware
        self.seed = seed
        self.options = options

    def _plan(self, has_mask: bool) -> Plan:
        check_choice("encoder", self.encoder, PRETRAINED)
        check_image_size(self.image_size)
        check_choice("invariance", self.invariance, INVARIANCES)
        if not (isinstance(self.false_alarm_rate, numbers.Real) and 0 < self.false_alarm_rate < 1):
            raise UserError(
                f"The false-alarm rate must lie between 0 and 1, such as 0.05; not {self.false_alarm_rate}."
            )
        if has_mask and not entry(self.method).takes_mask:
            raise UserError(
                f"{self.method} has no loss that could use preserving. Choose {methods_that('takes_mask')}."
            )
        settings = {
            "data.name": "folder",
            "budget": self.budget,
            "seeds": self.seed,
            "method.name": self.method,
            "method.rotation_aware": has_mask or self.rotation_aware,
            "network.weights": os.fspath(self.weights or ""),
            "score.search": self.invariance,
        }
        plan = make_plan(settings, self._network_settings(), self._option_settings())
        if self.budget != DEFAULT_BUDGET and plan.method.network.name in PRETRAINED:
            warn(f"budget={self.budget} has no effect: {self.method} trains nothing.")
        return plan

    def _network_settings(self) -> dict[str, Any]:
        if set(entry(self.method).networks) <= set(PRETRAINED):
            return {"network.name": self.encoder, "network.image_size": self.image_size or 0}
        if self.encoder != DEFAULT_ENCODER:
            warn(f"encoder={self.encoder} has no effect, and is left out: {self.method} brings its own network.")
        return {"data.image_size": self.image_size or TRAINED_IMAGE_SIZE}

    def _option_settings(self) -> dict[str, Any]:
        known = [key.removeprefix("method.") for key in entry(self.method).option_keys]
        for name in self.options or {}:
            if name not in known:
                raise UserError(f"{self.method} has no option {name!r}. It has: {', '.join(known) or 'none'}.")
        return {f"method.{name}": value for name, value in (self.options or {}).items()}

    def fit(self, images: Any, y: None = None, *, preserving: Any = None) -> Self:
        """Learns from normal images and calibrates the threshold. It says on stderr what it found.

        `preserving` is a mask of your own to train with, bool [N, 4], such as `two_sides.estimate(...).preserving`.
        """
        plan, source = self._plan(has_mask=preserving is not None), ImageSource.of(images)
        mask = None if preserving is None else checked_mask(preserving, len(source))
        side, rate = plan.data.image_size or plan.method.network.image_size, float(self.false_alarm_rate)
        check_enough(plan, len(source), rate)
        stages.check_image_size(plan, side)
        plan = on_this_hardware(plan)
        pretrained_variables(plan.method.network)  # Missing weights are reported before a large folder is decoded.
        value_range = source.value_range()
        rows = map_images(np.asarray, source, side, value_range, "Decoding")
        say_failures(source, rows)
        check_enough(plan, len(rows.values), rate, "that can be read")
        try_plugin(plan, rows.values)
        names = [source.names[row] for row in rows.readable]
        short_names = [Path(name).name for name in names]
        readable_mask = None if mask is None else mask[rows.readable]
        model, findings = fit_calibrated(plan, rows.values, short_names, rate, readable_mask)
        self._adopt(dataclasses.replace(model, value_range=value_range))
        self.skipped_, self.has_up_ = rows.failures(source), findings.has_up
        self.suspects_ = [names[row] for row in findings.suspects]
        self._say(findings, len(names))
        return self

    def _adopt(self, model: Model) -> Self:
        self.model_, self.threshold_ = model, model.threshold
        return self

    def _say(self, findings: Findings, used: int) -> None:
        copies = f" ({findings.distinct} once duplicates are grouped)" if findings.distinct < used else ""
        say(f"Used {used} images{copies}, skipped {len(self.skipped_)}. Threshold: normality {self.threshold_:.4g}.")
        say_list("Suspect training images, which lower the threshold. Remove any that are not normal:", self.suspects_)
        if np.ptp(np.asarray(self.model_.calibration)) == 0:
            warn("Every calibration image got the same score, so this model cannot tell images apart.")
        if not findings.has_up:
            advice = "Prefer knn or patch" if METHODS[self.method].needs_up else "Keep to knn or patch"
            say(
                'These images have no consistent "up", so a rotation-trained method (csi, unicon, mgt, groc_ip and '
                f"the like) is a poor choice for them. {advice}; invariance quarter-turns suits them."
            )

    def _check_threshold(self) -> None:
        check_is_fitted(self)
        if self.threshold_ is None:
            raise UserError("A benchmark's model has no threshold. Use score_samples, or fit a Detector on the images.")

    def score_samples(self, images: Any) -> np.ndarray:
        """[N]: normality. Higher is more normal."""
        check_is_fitted(self)
        return score_source(self.model_, ImageSource.of(images)).spread()

    def decision_function(self, images: Any) -> np.ndarray:
        """[N]: normality less the threshold. Negative means anomalous."""
        self._check_threshold()
        return self.score_samples(images) - self.threshold_

    def predict(self, images: Any) -> np.ndarray:
        """[N]: +1 for normal and -1 for anomalous."""
        return np.where(self.decision_function(images) >= 0, 1, -1)

    def p_values(self, images: Any) -> np.ndarray:
        """[N]: about the share of normal images that score no higher."""
        self._check_threshold()
        rows = score_source(self.model_, ImageSource.of(images))
        return rows.spread(conformal.p_values(np.asarray(self.model_.calibration), rows.values))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file, which is all that `rotax.load` needs."""
        check_is_fitted(self)
        check_writable(Path(path))
        save_model(self.model_, Path(path))


def load(path: str | os.PathLike[str]) -> Detector:
    """The fitted detector in a file from `Detector.save`, `rotax fit` or an experiment."""
    model = load_model(Path(path))
    method = model.plan.method
    detector = Detector(
        method.network.name if method.network.name in PRETRAINED else DEFAULT_ENCODER,
        method=method.name,
        image_size=model.image_size,
        false_alarm_rate=model.false_alarm_rate or 0.05,
        invariance=method.score.search,
        budget=model.plan.budget,
        rotation_aware=model.plan.use_mask,
        seed=model.seed,
        options=method.options and dataclasses.asdict(method.options),
    )
    return detector._adopt(model)


def score_source(model: Model, source: ImageSource) -> Rows:
    """The normality of each image, streamed from disk."""
    rows = map_images(
        lambda block: model.score(block).normality, source, model.image_size, model.value_range, "Scoring"
    )
    say_failures(source, rows)
    return rows
