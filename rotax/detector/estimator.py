"""A one-class detector for your own images, with a threshold."""

import dataclasses
import math
import numbers
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OutlierMixin, TransformerMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from rotax.config.detector import Options
from rotax.detector import calibration, findings, updating
from rotax.detector.fitting import fit_model
from rotax.detector.results import Result, check_has_maps, score_each, with_map
from rotax.detector.training_set import TrainingSet, defects_among, group_labels, numbered_after
from rotax.errors import UserError
from rotax.export.model_file import load_model, save_model
from rotax.images.folders import check_replaceable
from rotax.images.reading import Rows, can_be_judged, map_images
from rotax.images.sources import ImageSource
from rotax.model import Model
from rotax.networks.encoders import PRETRAINED
from rotax.scoring import conformal
from rotax.system.progress import say, warn
from rotax.two_sides.interface import TRAINED_IMAGE_SIZE, as_given
from rotax.two_sides.sources import Given

# A change reads a detector's model and then replaces it, so two at once would lose one of them.
_changing = threading.RLock()


def _can_learn(detector: "Detector") -> bool:
    updating.check_method_can_learn(detector.method)  # Its error is shown as the cause of the missing attribute.
    return True


# scikit-learn's wrapper for data frames would rename the argument of `transform`.
class Detector(Options, OutlierMixin, TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Learns from normal images, and says which new ones do not belong.

    `images` is a folder, a list of folders, paths or PIL images, or an array [N, H, W] or [N, H, W, C] of
    uint8, uint16 or floats in [0, 1]. A file that cannot be read keeps its row: its scores are NaN, and
    `predict` gives -1.

    Args:
        encoder: the pretrained network: "dinov2-small", "dinov2-base", "resnet18" or "vit-base".
        method: "auto"; one of its terms, "knn" or "patch"; or a method that trains a network, such as "csi".
        image_size: the side that images are stretched to. By default 224, or 32 for a method that trains; for
            the images of one part, their own size, from 224 to 336.
        weights: a local safetensors file of the encoder, in place of the hub's.
        false_alarm_rate: the share of normal images that may be called anomalous. It can change after `fit`.
        invariance: the moves that do not make an image anomalous: "none", "quarter-turns", "any-angle", "shifts",
            "shifts-and-turns", or "auto" for the turns that the training images contain. By default "auto" for
            one part, and else "none".
        budget: how long a method that trains does so: "smoke", "cpu", "fast" or "paper".
        rotation_aware: train with stage II's mask.
        seed: of every random draw.
        options: a plug-in method's own hyperparameters, by name.
        drop_suspects: leave the suspects out of the model and its threshold.
        precision: "float32" or "bfloat16". By default a transformer encodes in float32, and a method trains in
            the faster one.
        region: the part of each frame to inspect: a box (left, top, right, bottom) in the frame's own pixels,
            or a picture of the frame's size that is white there, as a path, a PIL image or an array.

    Attributes:
        threshold_: the normality below which an image is anomalous; None with too few images. It can be set.
        offset_: scikit-learn's name for the same.
        pixel_threshold_: the value above which a pixel of `anomaly_maps` is anomalous.
        skipped_: (name, reason) for each training file that could not be read.
        suspects_: the names of all training images that score far below the rest, the worst first.
        groups_: the names in each group of several training images that count as one.
        has_up_: whether the training images have a consistent orientation; None if the model's file does not say.
        tolerated_: the turns and flips that count as normal.
        known_defects_: (name, whether it is flagged) for each image that was given with the label -1.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.transformer_tags.preserves_dtype = []
        return tags

    def _fit(
        self,
        source: ImageSource,
        y: Any,
        preserving: Any = None,
        transformations: Any = "rotation",
        groups: Any = "auto",
    ) -> tuple[TrainingSet, Given]:
        """Returns the normal images, with their rows in the whole source, and the mask that was given for them."""
        is_defect, labels = defects_among(y, len(source)), group_labels(groups, source)
        if is_defect.all():
            raise UserError("Every image has the label -1. A detector learns from normal ones: add those, as +1.")
        given = as_given(preserving, transformations, len(source), self.image_size or TRAINED_IMAGE_SIZE)
        self.model_, normal = fit_model(
            self,
            source.take(~is_defect),
            labels=None if labels is None else labels[~is_defect],
            given=given.take(~is_defect),
            transformations="rotation" if given.own_transformations else transformations,
            defects=source.take(is_defect),
        )
        say(f"Fitted {findings.summary(self.model_)}.")
        rows = np.flatnonzero(~is_defect)[normal.rows]
        return normal._replace(rows=rows), given.take(rows)

    def fit(
        self,
        images: Any,
        y: Any = None,
        *,
        preserving: Any = None,
        transformations: Any = "rotation",
        groups: Any = "auto",
    ) -> Self:
        """Learns from normal images and calibrates the threshold. It says on stderr what it found.

        Args:
            images: normal ones, but for those that `y` marks.
            y: +1 for a normal image and -1 for a known defect, which is kept to check the model and never learnt.
            preserving: a mask to train with, bool [N, K], such as `two_sides.estimate(...).preserving`.
            transformations: what its columns are: the name of a set, or a list of functions, as for `estimate`.
            groups: which images are not independent, and count as one: "auto" finds copies and bursts, "folders"
                takes each folder as a group, "none" takes every image as distinct, or give a label for each.
        """
        self._fit(ImageSource.of(images), y, preserving, transformations, groups)
        return self

    def fit_predict(self, images: Any, y: Any = None, **options: Any) -> np.ndarray:
        """Fits, and judges those same images: [N] of +1 or -1, each from a model that never saw it.

        The `options` are those of `fit`. A method that trains does so three times for this.
        """
        source = ImageSource.of(images)
        normal, given = self._fit(source, y, **options)
        predictions = np.full(len(source), -1)
        is_anomalous = calibration.held_out_verdicts(self.model_, normal.images, given)
        predictions[normal.rows] = np.where(is_anomalous, -1, 1)
        if self.model_.history.defects:
            is_other = ~np.isin(np.arange(len(source)), normal.rows)
            predictions[is_other] = self.predict(source.take(is_other))
        return predictions

    @available_if(_can_learn)
    def partial_fit(self, images: Any, y: Any = None, *, groups: Any = "auto", calibrate: bool = True) -> Self:
        """Teaches a fitted detector more images, encoding only those. `y` and `groups` are as for `fit`.

        By default the normal ones must be a fair sample, and the threshold is calibrated again. With
        `calibrate=False` they are false alarms: they will pass from now on, and the threshold stays.
        """
        with _changing:
            if not hasattr(self, "model_"):
                if not calibrate:
                    raise UserError("Only a fitted detector has false alarms. Call fit on good images first.")
                return self.fit(images, y, groups=groups)
            earlier = self.model_
            record, method = earlier.record, earlier.plan.method.name
            if self.method not in (method, "auto"):
                raise UserError(f"This detector was fitted as {method}. Call fit to make it {self.method}.")
            names = [*record.names, *dict(record.skipped), *dict(findings.known_defects(earlier))]
            source = numbered_after(ImageSource.of(images), names)
            is_defect, labels = defects_among(y, len(source)), group_labels(groups, source)
            self.model_ = updating.update_model(
                earlier,
                good=source.take(~is_defect) if calibrate else None,
                false_alarms=None if calibrate else source.take(~is_defect),
                defects=source.take(is_defect),
                labels=None if labels is None else labels[~is_defect],
                false_alarm_rate=self.false_alarm_rate,
                drop_suspects=bool(self.drop_suspects),
            )
            say(updating.changes(earlier, self.model_))
        return self

    @property
    def _fitted(self) -> Model:
        """`model_`, or scikit-learn's error for a detector that has none yet."""
        check_is_fitted(self, "model_")
        return self.model_

    @property
    def _model(self) -> Model:
        """The fitted model at the present false-alarm rate, which is both what predicts and what is saved."""
        if self._fitted.calibration.rate not in (None, self.false_alarm_rate):
            with _changing:
                self.model_ = self.model_.replace(calibration=self.model_.calibration.at_rate(self.false_alarm_rate))
        return self.model_

    @property
    def threshold_(self) -> float | None:
        return self._model.calibration.threshold

    @threshold_.setter
    def threshold_(self, normality: float | None) -> None:
        """It holds until the rate changes or the model is calibrated again. None goes back to the rate's."""
        if normality is not None and not (isinstance(normality, numbers.Real) and math.isfinite(normality)):
            raise UserError(f"The threshold must be a finite number, not {normality!r}.")
        threshold = None if normality is None else float(normality)
        with _changing:
            self.model_ = self._model.replace(calibration=self._model.calibration._replace(own_threshold=threshold))

    offset_ = threshold_

    @property
    def pixel_threshold_(self) -> float | None:
        return self._model.calibration.pixel_threshold if self._model.has_maps else None

    @property
    def skipped_(self) -> list[tuple[str, str]]:
        return list(self._fitted.record.skipped)

    @property
    def suspects_(self) -> list[str]:
        return [self._fitted.record.names[row] for row in self._fitted.record.suspects()]

    @property
    def groups_(self) -> list[list[str]]:
        members: dict[int, list[str]] = {}
        for name, group in zip(self._fitted.record.names, self._fitted.record.groups, strict=True):
            members.setdefault(group, []).append(name)
        return [names for names in members.values() if len(names) > 1]

    @property
    def has_up_(self) -> bool | None:
        return self._fitted.record.has_up if self._fitted.record.names else None

    @property
    def tolerated_(self) -> list[str]:
        return list(self._fitted.record.tolerated)

    @property
    def known_defects_(self) -> list[tuple[str, bool]]:
        return findings.known_defects(self._model)

    def _rows(self, function: Callable[[np.ndarray], np.ndarray], images: Any, description: str) -> Rows:
        model = self._fitted
        return map_images(function, ImageSource.of(images), model.image_size, model.pixel_rule, description)

    def _scored(self, images: Any) -> Rows:
        """Quicker than `score_each`, which also finds what flagged each image."""
        return self._rows(lambda block: self.model_.score(block).normality, images, "Scoring")

    def score_samples(self, images: Any) -> np.ndarray:
        """[N]: normality. Higher is more normal."""
        return self._scored(images).spread()

    def _scores_to_judge(self, images: Any) -> np.ndarray:
        """NaN for a frame from another camera too, of which the calibration says nothing."""
        rows = self._scored(images)
        return np.where(list(map(can_be_judged, rows.status)), rows.spread(), np.nan)

    def decision_function(self, images: Any) -> np.ndarray:
        """[N]: normality less the threshold. Negative means anomalous, and NaN that there is no verdict."""
        if (threshold := self.threshold_) is None:
            raise UserError(self._model.calibration.why_no_threshold)
        return self._scores_to_judge(images) - threshold

    def predict(self, images: Any) -> np.ndarray:
        """[N]: +1 for normal, and -1 for anomalous or for no verdict."""
        return np.where(self.decision_function(images) >= 0, 1, -1)

    def p_values(self, images: Any) -> np.ndarray:
        """[N]: about the share of normal images that score no higher."""
        if not len(scores := self._model.calibration.scores):
            raise UserError(self._model.calibration.why_no_threshold)
        normality = self._scores_to_judge(images)
        return np.where(np.isnan(normality), np.nan, conformal.p_values(scores, normality))

    def anomaly_maps(self, images: Any) -> list[np.ndarray]:
        """A map [H, W] for each image, at its own size. Higher is more anomalous; an unreadable file's is NaN."""
        check_has_maps(model := self._model)
        unreadable = np.full((1, 1), np.nan, np.float32)
        results = score_each(model, ImageSource.of(images))
        return [unreadable if it.patches is None else model.canvas.anomaly_map(it.patches, it.shape) for it in results]

    def inspect(self, images: Any) -> list[Result]:
        """Each image's normality, p-value and verdict, and its map, mask and boxes, from one pass."""
        model = self._model
        return [with_map(model, result) for result in score_each(model, ImageSource.of(images))]

    def transform(self, images: Any) -> np.ndarray:
        """[N, D]: embeddings of unit length."""
        rows = self._rows(self._fitted.descriptors, images, "Encoding")
        if not len(rows.values):
            rows = rows._replace(values=np.empty((0, self.model_.descriptor_width)))
        return rows.spread().astype(np.float32)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the one file that `rotax.load` needs. It replaces an earlier model, but never a picture."""
        model = self._model
        check_replaceable(Path(path), by_model=True)
        save_model(model, Path(path))


def load(path: str | os.PathLike[str]) -> Detector:
    """The fitted detector in a file from `Detector.save`, `rotax fit` or an experiment."""
    model = load_model(Path(path))
    method, record, region = model.plan.method, model.record, model.pixel_rule.region
    invariance = method.score.search
    if record.tolerated:
        invariance = "any-angle" if record.any_angle else "auto"
    if model.calibration.caveat:
        warn(f"{path}: {model.calibration.caveat}.")
    detector = Detector(
        method.network.name if method.network.name in PRETRAINED else Options.encoder,
        method=method.name,
        image_size=model.image_size,
        false_alarm_rate=model.calibration.rate or Options.false_alarm_rate,
        invariance=invariance,
        budget=model.plan.budget,
        rotation_aware=model.plan.use_mask,
        seed=model.seed,
        options=method.options and dataclasses.asdict(method.options),
        drop_suspects=record.drops_suspects if record.names else Options.drop_suspects,
        precision="bfloat16" if method.network.precision == "bfloat16" else None,
        region=region and (region.box if region.inside.all() else region.mask),
    )
    detector.model_ = model
    return detector
