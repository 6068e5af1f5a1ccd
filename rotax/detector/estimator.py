"""A one-class detector for your own images, with a threshold."""

import dataclasses
import math
import numbers
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.utils.validation import check_is_fitted

from rotax.config.catalogue import entry
from rotax.config.keys import INVARIANCES
from rotax.config.planning import make_plan, plan_of
from rotax.config.refusals import methods_that
from rotax.detector import calibration, fitting, growth
from rotax.detector.banks import METHODS_WITH_BANKS
from rotax.detector.calibration import Normals, check_enough
from rotax.detector.results import check_has_maps, score_each
from rotax.errors import UserError
from rotax.export.model_file import load_model, save_model
from rotax.images.outputs import check_replaceable
from rotax.images.reading import Rows, check_count, map_images, say_failures
from rotax.images.sources import ImageSource
from rotax.methods.registry import build_method
from rotax.model import Model
from rotax.networks.encoders import ENCODERS, PRETRAINED
from rotax.networks.weights import pretrained_variables
from rotax.plan import Plan
from rotax.plugin.trial import try_plugin
from rotax.scoring import conformal
from rotax.scoring.extraction import feature_bytes
from rotax.scoring.training_record import TrainingRecord
from rotax.system.arguments import check_choice, check_image_size, check_rate
from rotax.system.progress import warn
from rotax.training.devices import explain_out_of_memory
from rotax.two_sides import stages
from rotax.two_sides.interface import TRAINED_IMAGE_SIZE
from rotax.two_sides.mask import checked_mask
from rotax.workdir.precision import on_this_hardware

DEFAULT_ENCODER, DEFAULT_BUDGET, DEFAULT_RATE = "dinov2-small", "cpu", 0.05
_LESS_MEMORY = "Lower the image size, or give fewer images."


class Detector(OutlierMixin, BaseEstimator):
    """Learns from normal images, and says which new ones do not belong.

    `images` is a folder, a list of folders, paths or PIL images, or an array [N, H, W] or [N, H, W, C] of uint8, uint16
    or floats in [0, 1]. A file that cannot be read keeps its row: its scores are NaN, and `predict` gives -1.

    Args:
        encoder: the network of `knn` and `patch`: "dinov2-small", "dinov2-base", "resnet18" or "vit-base".
        method: "knn", "patch" for small defects, or a method that trains its own network, such as "csi".
        image_size: the side that images are stretched to. By default 224, or 32 for a method that trains; for `patch`
            that of the images, from 224 to 448.
        weights: a local safetensors file of the encoder, in place of the hub's.
        false_alarm_rate: the share of normal images that may be called anomalous. It can change after `fit`.
        invariance: the turns that do not make an image anomalous: "none", "quarter-turns", "any-angle", or "auto" for
            those that the training images contain. By default "auto" for `patch`, and else "none".
        budget: how long a method that trains does so: "smoke", "cpu", "fast" or "paper".
        rotation_aware: train with stage II's mask.
        seed: of every random draw.
        options: a plug-in method's own hyperparameters, by name.
        drop_suspects: leave the suspects out of the model and its threshold.
        precision: "float32" or "bfloat16". By default a transformer encodes in float32, and a method trains in the
            faster one.

    Attributes:
        threshold_: the normality below which an image is anomalous; None for a benchmark's model. It can be set.
        offset_: scikit-learn's name for the same.
        pixel_threshold_: the value above which a pixel of `anomaly_maps` is anomalous.
        skipped_: (name, reason) for each training file that could not be read.
        suspects_: the names of all training images that score far below the rest, the worst first.
        groups_: the names in each group of several training images that count as one.
        has_up_: whether the training images have a consistent orientation; None if the model's file does not say.
        tolerated_: the turns and flips that invariance "auto" found.
    """

    def __init__(
        self,
        encoder: str = DEFAULT_ENCODER,
        *,
        method: str = "knn",
        image_size: int | None = None,
        weights: str | os.PathLike[str] | None = None,
        false_alarm_rate: float = DEFAULT_RATE,
        invariance: str | None = None,
        budget: str = DEFAULT_BUDGET,
        rotation_aware: bool = False,
        seed: int = 0,
        options: Mapping[str, Any] | None = None,
        drop_suspects: bool = False,
        precision: str | None = None,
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
        self.drop_suspects = drop_suspects
        self.precision = precision

    @property
    def _invariance(self) -> str:
        return self.invariance or ("auto" if self.method == "patch" else "none")

    def _plan(self, has_mask: bool) -> Plan:
        check_choice("encoder", self.encoder, PRETRAINED)
        check_image_size(self.image_size)
        check_choice("invariance", self._invariance, ("auto", *INVARIANCES))
        check_choice("precision", self.precision or "float32", ("float32", "bfloat16"))
        check_rate(self.false_alarm_rate)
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
            "score.search": self._invariance.replace("auto", "none"),
        }
        plan = make_plan(settings, self._network_settings(), self._option_settings())
        if self.budget != DEFAULT_BUDGET and plan.method.network.name in PRETRAINED:
            warn(f"budget={self.budget} has no effect: {self.method} trains nothing.")
        return plan

    def _network_settings(self) -> dict[str, Any]:
        if set(entry(self.method).networks) <= set(PRETRAINED):
            network = {
                "name": self.encoder,
                "image_size": self.image_size or 0,
                "precision": self.precision or "float32",
            }
            return {f"network.{key}": value for key, value in network.items()}
        if self.encoder != DEFAULT_ENCODER:
            warn(f"encoder={self.encoder} has no effect, and is left out: {self.method} brings its own network.")
        return {"data.image_size": self.image_size or TRAINED_IMAGE_SIZE, "system.precision": self.precision or "auto"}

    def _option_settings(self) -> dict[str, Any]:
        known = [key.removeprefix("method.") for key in entry(self.method).option_keys]
        for name in self.options or {}:
            if name not in known:
                raise UserError(f"{self.method} has no option {name!r}. It has: {', '.join(known) or 'none'}.")
        return {f"method.{name}": value for name, value in (self.options or {}).items()}

    def _fit(self, images: Any, preserving: Any, groups: Any) -> tuple[Normals, Rows]:
        plan, source = self._plan(has_mask=preserving is not None), ImageSource.of(images)
        mask = None if preserving is None else checked_mask(preserving, len(source))
        labels, rate = fitting.given_groups(groups, source), float(self.false_alarm_rate)
        check_enough(plan, len(source), rate)
        pretrained_variables(plan.method.network)  # Missing weights are reported before a large folder is read.
        rule, sizes = source.survey()
        if self.method == "patch" and not self.image_size:
            side = ENCODERS[self.encoder].fitting_side(fitting.side_for_patches(sizes))
            plan = plan_of({**plan.settings, "network.image_size": side})
        side = plan.data.image_size or plan.method.network.image_size
        stages.check_image_size(plan, side)
        plan = on_this_hardware(plan)
        if entry(self.method).trains:
            fitting.check_images_fit(len(source), side, 0)
        else:
            fitting.check_images_fit(len(source), side, feature_bytes(build_method(plan.method).extractor, side))

        with explain_out_of_memory(_LESS_MEMORY):
            normals, rows = fitting.read_normals(source, side, rule, sizes, rate, labels)
            check_enough(plan, len(normals.names), rate, "that can be read")
            try_plugin(plan, normals.images)
            fitting.say_what_resizing_hides(sizes, side)
            normals = normals._replace(mask=None if mask is None else mask[rows.readable])
            normals = normals._replace(drop_suspects=bool(self.drop_suspects))
            model = fitting.fit_model(plan, normals, measures_poses=self._invariance == "auto")
        self._adopt(dataclasses.replace(model, pixel_rule=rule), rows.failures(source))
        return normals, rows

    def _adopt(self, model: Model, skipped: list[tuple[str, str]]) -> None:
        assert model.record
        record = model.record._replace(skipped=model.record.skipped + skipped)
        self.model_ = dataclasses.replace(model, record=record)
        fitting.say_findings(self.model_, bool(self.drop_suspects))

    def fit(self, images: Any, y: None = None, *, preserving: Any = None, groups: Any = "auto") -> Self:
        """Learns from normal images and calibrates the threshold. It says on stderr what it found.

        Args:
            images: normal ones.
            y: is ignored.
            preserving: a mask of your own to train with, bool [N, 4], such as `two_sides.estimate(...).preserving`.
            groups: which images are not independent, and count as one: "auto" finds copies and bursts, "folders" takes
                each folder as a group, "none" takes every image as distinct, or give a label for each image.
        """
        self._fit(images, preserving, groups)
        return self

    def fit_predict(self, images: Any, y: None = None, *, preserving: Any = None, groups: Any = "auto") -> np.ndarray:
        """Fits, and finds the outliers among those same images: [N] of +1 or -1, each from a model that never saw it.

        A method that trains does so three times for this.
        """
        normals, rows = self._fit(images, preserving, groups)
        is_anomalous = calibration.held_out_verdicts(self.model_, normals)
        return np.where(rows.spread(~is_anomalous) == 1, 1, -1)

    def partial_fit(self, images: Any, y: None = None, *, groups: Any = "auto") -> Self:
        """Adds normal images to a fitted `knn` or `patch`, encoding only those, and calibrates again."""
        if self.method not in METHODS_WITH_BANKS:
            raise UserError(f"partial_fit is for knn and patch. Fit {self.method} again on all the images.")
        if not hasattr(self, "model_"):
            return self.fit(images, groups=groups)
        model, source = self._model, ImageSource.of(images)
        if model.record is None or model.plan.method.name != self.method:
            raise UserError("This model has no record of its images to add to. Fit it once more, on all of them.")
        labels, side = fitting.given_groups(groups, source), model.image_size
        fitting.check_images_fit(len(source), side, feature_bytes(model.method.extractor, side))
        with explain_out_of_memory(_LESS_MEMORY):
            sizes, rate = source.survey().sizes, float(self.false_alarm_rate)
            normals, rows = fitting.read_normals(source, side, model.pixel_rule, sizes, rate, labels)
            check_count(len(normals.names), 1, "partial_fit")
            normals = normals._replace(drop_suspects=bool(self.drop_suspects), tolerated=tuple(model.record.tolerated))
            self._adopt(growth.with_more(model, normals), rows.failures(source))
        return self

    @property
    def _model(self) -> Model:
        """The fitted model at the present false-alarm rate, which is both what predicts and what is saved."""
        check_is_fitted(self, "model_")
        if self.model_.calibration is not None and self.false_alarm_rate != self.model_.false_alarm_rate:
            self.model_ = self.model_.at_rate(self.false_alarm_rate)
        return self.model_

    @property
    def threshold_(self) -> float | None:
        return self._model.threshold

    @threshold_.setter
    def threshold_(self, normality: float | None) -> None:
        """It holds until the false-alarm rate changes or images are fitted. None goes back to the rate's."""
        if normality is not None and not (isinstance(normality, numbers.Real) and math.isfinite(normality)):
            raise UserError(f"The threshold must be a finite number, not {normality!r}.")
        self.model_ = dataclasses.replace(self._model, own_threshold=None if normality is None else float(normality))

    offset_ = threshold_

    @property
    def pixel_threshold_(self) -> float | None:
        return self._model.pixel_threshold if self._model.has_maps else None

    @property
    def _record(self) -> TrainingRecord | None:
        check_is_fitted(self, "model_")
        return self.model_.record

    @property
    def skipped_(self) -> list[tuple[str, str]]:
        return list(self._record.skipped) if self._record else []

    @property
    def suspects_(self) -> list[str]:
        return [self._record.names[row] for row in self._record.suspects()] if self._record else []

    @property
    def groups_(self) -> list[list[str]]:
        members: dict[int, list[str]] = {}
        for name, group in zip(self._record.names, self._record.groups, strict=True) if self._record else ():
            members.setdefault(group, []).append(name)
        return [names for names in members.values() if len(names) > 1]

    @property
    def has_up_(self) -> bool | None:
        return self._record.has_up if self._record else None

    @property
    def tolerated_(self) -> list[str]:
        return list(self._record.tolerated) if self._record else []

    def _rows(self, function: Any, images: Any, description: str) -> Rows:
        source, model = ImageSource.of(images), self.model_
        rows = map_images(function, source, model.image_size, model.pixel_rule, description)
        say_failures(source, rows)
        return rows

    def score_samples(self, images: Any) -> np.ndarray:
        """[N]: normality. Higher is more normal."""
        check_is_fitted(self, "model_")
        return self._rows(lambda block: self.model_.score(block).normality, images, "Scoring").spread()

    def decision_function(self, images: Any) -> np.ndarray:
        """[N]: normality less the threshold. Negative means anomalous."""
        if (threshold := self.threshold_) is None:
            raise UserError("A benchmark's model has no threshold. Use score_samples, or fit a Detector on the images.")
        return self.score_samples(images) - threshold

    def predict(self, images: Any) -> np.ndarray:
        """[N]: +1 for normal and -1 for anomalous."""
        return np.where(self.decision_function(images) >= 0, 1, -1)

    def p_values(self, images: Any) -> np.ndarray:
        """[N]: about the share of normal images that score no higher."""
        if (scores := self._model.calibration) is None:
            raise UserError("A benchmark's model has no threshold. Use score_samples, or fit a Detector on the images.")
        normality = self.score_samples(images)
        return np.where(np.isnan(normality), np.nan, conformal.p_values(scores, normality))

    def anomaly_maps(self, images: Any) -> list[np.ndarray]:
        """A float map [H, W] for each image, at its own size. Higher is more anomalous; an unreadable file's is NaN."""
        check_has_maps(model := self._model)
        unreadable = np.full((1, 1), np.nan, np.float32)
        results = score_each(model, ImageSource.of(images))
        return [unreadable if each.map is None else model.anomaly_map(each.map, each.shape) for each in results]

    def transform(self, images: Any) -> np.ndarray:
        """[N, D]: embeddings of unit length."""
        check_is_fitted(self, "model_")
        rows = self._rows(self.model_.descriptors, images, "Encoding")
        if not len(rows.values):
            rows = rows._replace(values=np.empty((0, self.model_.descriptor_width)))
        return rows.spread().astype(np.float32)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file, which is all that `rotax.load` needs. It replaces an earlier model, but never a picture."""
        model = self._model
        check_replaceable(Path(path), by_model=True)
        save_model(model, Path(path))


def load(path: str | os.PathLike[str]) -> Detector:
    """The fitted detector in a file from `Detector.save`, `rotax fit` or an experiment."""
    model = load_model(Path(path))
    method, record = model.plan.method, model.record
    detector = Detector(
        method.network.name if method.network.name in PRETRAINED else DEFAULT_ENCODER,
        method=method.name,
        image_size=model.image_size,
        false_alarm_rate=model.false_alarm_rate or DEFAULT_RATE,
        invariance="auto" if record and record.tolerated else method.score.search,
        budget=model.plan.budget,
        rotation_aware=model.plan.use_mask,
        seed=model.seed,
        options=method.options and dataclasses.asdict(method.options),
        drop_suspects=bool(record and record.left_out.any()),
        precision="bfloat16" if method.network.precision == "bfloat16" else None,
    )
    detector.model_ = model
    return detector
