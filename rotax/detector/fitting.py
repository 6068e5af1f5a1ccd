"""Fitting a detector: read the images, group them, find their poses, fit, and calibrate."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rotax.config.detector import detector_plan, takes_encoder, with_search
from rotax.config.keys import INVARIANCES
from rotax.config.refusals import methods_that
from rotax.detector import calibration, findings, grouping, poses
from rotax.detector.calibration import check_enough
from rotax.detector.training_set import (
    LESS_MEMORY,
    TrainingSet,
    check_images_fit,
    digests_of,
    read_images,
    without_defects,
)
from rotax.errors import UserError
from rotax.images.depth import PixelRule
from rotax.images.reading import check_count, with_camera
from rotax.images.regions import read_region
from rotax.images.resizing import resize_all
from rotax.images.sameness import small_copies
from rotax.images.sources import ImageSource
from rotax.methods.registry import METHODS, build_method, entry
from rotax.model import Model
from rotax.networks.encoders import ENCODERS, PRETRAINED
from rotax.networks.weights import pretrained_variables
from rotax.plan import Plan
from rotax.plugin.trial import try_plugin
from rotax.scoring.extraction import feature_bytes
from rotax.scoring.groups import first_of_each
from rotax.scoring.training_record import Gallery, KnownDefects, TrainingRecord
from rotax.system.arguments import check_choice, check_image_size, check_rate
from rotax.system.progress import warn
from rotax.training.devices import explain_out_of_memory
from rotax.two_sides import stages
from rotax.two_sides.examples import check_takes_own_transformations
from rotax.two_sides.interface import TRAINED_IMAGE_SIZE
from rotax.two_sides.sources import NOTHING_GIVEN, Given
from rotax.workdir.precision import on_this_hardware
from rotax.workdir.stage_store import StageStore

DEFAULT_ENCODER, DEFAULT_BUDGET = "dinov2-small", "cpu"
PATCH_SIDES = (224, 448)  # The least and the most that `patch` takes by itself.
MOST_IMAGES_AT_LARGE_SIDES = 1000
MOST_IN_GALLERY, THUMBNAIL_SIDE = 1000, 64


@dataclasses.dataclass(frozen=True)
class Options:
    """The arguments of a `Detector`, which says what each means."""

    encoder: str
    method: str
    image_size: int | None
    weights: str | os.PathLike[str] | None
    false_alarm_rate: float
    invariance: str | None
    budget: str
    rotation_aware: bool
    seed: int
    options: Mapping[str, Any] | None
    drop_suspects: bool
    precision: str | None
    region: Any


class Fit(NamedTuple):
    model: Model
    normal: TrainingSet


@explain_out_of_memory(LESS_MEMORY)
def fit_model(
    options: Options,
    source: ImageSource,
    *,
    labels: np.ndarray | None = None,
    given: Given = NOTHING_GIVEN,
    transformations: str = "rotation",
    defects: ImageSource | None = None,
) -> Fit:
    """A model as the detector's parameters describe it. `labels` and a `given` mask have a row for each image."""
    method = entry(options.method)
    invariance = options.invariance or ("auto" if method.compares_patches else "none")
    _check_arguments(options, invariance, has_mask=given.mask is not None)
    rate = float(options.false_alarm_rate)

    # Plan. Whatever can be refused is refused before a large folder is decoded.
    region = read_region(options.region, source)
    rule, sizes = source.survey(region)
    plan = _plan(options, invariance, sizes, transformations, has_mask=given.mask is not None)
    if given.own_transformations:
        check_takes_own_transformations(plan, given.own_transformations)
    side = plan.data.image_size or plan.method.network.image_size
    check_enough(plan, len(source), rate)
    stages.check_image_size(plan, side)
    pretrained_variables(plan.method.network)
    check_images_fit(
        len(source), side, 0 if method.trains else feature_bytes(build_method(plan.method).extractor, side)
    )

    # Read. A model that turns its images must not stretch them, or a turned part would change its shape.
    may_search = invariance != "none" and not (invariance == "auto" and method.has_bank)
    normal, rows = read_images(source, side, rule._replace(pads=may_search))
    rule = with_camera(rule._replace(pads=may_search), rows)
    defective = None if defects is None else read_defects(defects, side, rule)
    if defective:
        normal = without_defects(normal, defective.images)
    check_enough(plan, len(normal.names), rate, "that can be read")
    try_plugin(plan, normal.images)
    shapes = [region.inside.shape] if region else rows.shapes
    findings.say_what_resizing_hides(shapes, side)

    # Group. Once a pose is tolerated, an image and its copy in that pose are not independent either.
    group_labels: list[str] = []
    if labels is None:
        pictures = small_copies(normal.images, own_side=int(np.median(sizes[:, 0])))
        groups = grouping.by_pixels(pictures, any_pose=invariance != "none")
        _check_enough_scenes(plan, normal.names, groups, rate)
    else:
        groups, group_labels = grouping.by_labels(labels[normal.rows].tolist(), normal.digests)
        check_enough(plan, len(group_labels), rate, "groups")
    record = TrainingRecord.unscored(normal.names, groups)._replace(
        digests=normal.digests,
        skipped=rows.failures(source),
        labels=group_labels,
        drops_suspects=bool(options.drop_suspects),
        aspect=1.0 if rule.pads else poses.usual_aspect(shapes),
    )

    # Find the poses. A bank takes turned copies of the images; any other method searches the turns.
    if invariance == "auto":
        tested = normal.images[poses.tested_rows(groups, plan.seeds[0])]
        tolerated, has_up = poses.measure(plan, tested, record.aspect)
        record = record._replace(tolerated=tolerated, has_up=has_up)
        if tolerated and not method.has_bank:
            plan = with_search(plan, "any-angle" if poses.ANY_ANGLE in tolerated else "quarter-turns")

    # Fit and calibrate.
    if method.trains:
        model = calibration.held_out(plan, record, normal.images, given.take(normal.rows), rate)
        model = dataclasses.replace(model, pixel_rule=rule)
        descriptors = model.descriptors(normal.images)
    else:
        model = stages.train(plan, normal.images, StageStore(plan.system, plan.seeds[0])).model
        model = dataclasses.replace(model, pixel_rule=rule)
        features = model.features(normal.images, "Encoding")
        descriptors = np.asarray(features["descriptor"])
        if labels is None:
            joined = grouping.by_features(groups, descriptors, calibration.fewest_images(plan, rate))
            findings.warn_of_dependence(joined, descriptors)
            record = record._replace(groups=joined)
        cross_fitted = calibration.cross_fitted_bank if method.has_bank else calibration.cross_fitted
        model = cross_fitted(model, record, normal.images, features, rate)

    # Keep what reports and updates will need, and say what was found.
    assert model.history.record
    if invariance != "auto":
        has_up = poses.has_up_to_model(model, normal.images, descriptors)
        model = model.replace(history=model.history._replace(record=model.history.record._replace(has_up=has_up)))
    model = with_gallery(model, normal, descriptors)
    model = with_defects(model, defective)
    findings.say_findings(model)
    distinct = first_of_each(groups)
    names = [normal.names[row] for row in distinct]
    if not findings.warn_of_two_kinds(names, descriptors[distinct]):
        findings.warn_of_drift(names, descriptors[distinct])
    findings.say_missed_defects(model)
    return Fit(model, normal)


def _check_arguments(options: Options, invariance: str, has_mask: bool) -> None:
    method = options.method
    check_choice("encoder", options.encoder, PRETRAINED)
    check_image_size(options.image_size)
    check_choice("invariance", invariance, ("auto", *INVARIANCES))
    check_choice("precision", options.precision or "float32", ("float32", "bfloat16"))
    check_rate(options.false_alarm_rate)
    if has_mask and not METHODS[method].takes_mask:
        raise UserError(f"{method} has no loss that could use preserving. Choose {methods_that('takes_mask')}.")
    if takes_encoder(method) and options.budget != DEFAULT_BUDGET:
        warn(f"budget={options.budget} has no effect: {method} trains nothing.")
    if not takes_encoder(method) and options.encoder != DEFAULT_ENCODER:
        warn(f"encoder={options.encoder} has no effect, and is left out: {method} brings its own network.")


def side_for_patches(sizes: np.ndarray) -> int:
    """That of the images [N, 2], since enlarging them shows nothing more, within what two cores do in minutes."""
    if not 0 < len(sizes) <= MOST_IMAGES_AT_LARGE_SIDES:
        return PATCH_SIDES[0]
    return int(np.clip(np.median(sizes[:, 1]), *PATCH_SIDES))


def _plan(options: Options, invariance: str, sizes: np.ndarray, transformations: str, has_mask: bool) -> Plan:
    if METHODS[options.method].compares_patches:
        usual_side = ENCODERS[options.encoder].fitting_side(side_for_patches(sizes))
    else:
        usual_side = 0 if takes_encoder(options.method) else TRAINED_IMAGE_SIZE
    plan = detector_plan(
        method=options.method,
        encoder=options.encoder,
        weights=options.weights,
        side=options.image_size or usual_side,
        search="none" if invariance == "auto" else invariance,
        rotation_aware=has_mask or options.rotation_aware,
        transformations=transformations,
        budget=options.budget,
        precision=options.precision,
        seed=options.seed,
        options=options.options,
    )
    return on_this_hardware(plan)


def _check_enough_scenes(plan: Plan, names: list[str], groups: np.ndarray, rate: float) -> None:
    largest = [names[row] for row in np.flatnonzero(groups == np.bincount(groups).argmax())]
    example = f" {len(largest)} show the scene of {largest[0]}, such as {largest[-1]}. {grouping.CHOOSING}."
    what = "once duplicates and the frames of a burst count as one distinct scene"
    check_enough(plan, groups.max() + 1, rate, what, example)


def with_gallery(model: Model, new: TrainingSet, descriptors: np.ndarray) -> Model:
    """With one image of each new group in its gallery, while there is room. The images are the record's last."""
    record, earlier = model.history.record, model.history.gallery
    assert record
    first_new = len(record.names) - len(new.names)
    groups = record.groups[first_new:]
    eligible = np.flatnonzero(~record.left_out[first_new:] & ~np.isin(groups, record.groups[:first_new]))
    room = MOST_IN_GALLERY - (len(earlier.names) if earlier else 0)
    rows = np.sort(np.random.default_rng(0).permutation(eligible[first_of_each(groups[eligible])])[:room])
    names = [Path(new.names[row]).name for row in rows]
    thumbnails = resize_all(new.images[rows], min(THUMBNAIL_SIDE, model.image_size))
    gallery = Gallery(names, thumbnails, descriptors[rows].astype(np.float16), first_new + rows)
    if earlier:
        gallery = Gallery(
            names=earlier.names + names,
            thumbnails=np.concatenate([earlier.thumbnails, thumbnails]),
            descriptors=np.concatenate([earlier.descriptors, gallery.descriptors]),
            rows=np.concatenate([np.asarray(earlier.rows), first_new + rows]),
        )
    return model.replace(history=model.history._replace(gallery=gallery))


def read_defects(source: ImageSource, side: int, rule: PixelRule) -> TrainingSet:
    defective, _ = read_images(source, side, rule)
    check_count(len(defective.names), 1, "Adding known defects")
    return defective


def with_defects(model: Model, new: TrainingSet | None) -> Model:
    """With any new known defects, and with the scores that it now gives to all of them. A repeat counts once."""
    parts = [part for part in (model.history.defects, new) if part]
    if not parts:
        return model
    images = np.concatenate([part.images for part in parts])
    names = [name for part in parts for name in part.names]
    rows = np.sort(first_of_each(digests_of(images)))
    normality = model.score(images[rows], "Scoring known defects").normality
    defects = KnownDefects([names[row] for row in rows], images[rows], normality)
    return model.replace(history=model.history._replace(defects=defects))
