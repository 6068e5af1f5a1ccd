"""Fitting a detector goes one way: plan, read, group, find the poses, and then `learn`, which an update shares."""

import dataclasses
from pathlib import Path

import numpy as np

from rotax.config.detector import Options, check_options, detector_plan, takes_encoder
from rotax.config.planning import on_this_hardware, plan_of
from rotax.config.refusals import methods_that
from rotax.detector import calibration, findings, grouping, poses
from rotax.detector.calibration import check_enough
from rotax.detector.training_set import LESS_MEMORY, TrainingSet, check_images_fit, read_images, without_defects
from rotax.errors import UserError
from rotax.images.depth import PixelRule
from rotax.images.reading import check_count, map_images, with_camera
from rotax.images.regions import read_region
from rotax.images.resizing import resize_all
from rotax.images.sameness import digests_of
from rotax.images.sources import ImageSource
from rotax.methods import auto, neighbours
from rotax.methods.registry import METHODS, build_method
from rotax.model import Model
from rotax.networks.encoders import ENCODERS
from rotax.networks.weights import pretrained_variables
from rotax.plugin.trial import try_plugin
from rotax.scoring.extraction import Features, feature_shapes
from rotax.scoring.groups import first_of_each
from rotax.scoring.lens import find_lens, takes_any_angle
from rotax.scoring.registration import find_layout
from rotax.scoring.scorer import WITH_TURNS
from rotax.scoring.training_record import Gallery, KnownDefects, TrainingRecord
from rotax.system.progress import say
from rotax.training.devices import explain_out_of_memory
from rotax.two_sides import stages
from rotax.two_sides.examples import check_takes_own_transformations
from rotax.two_sides.interface import TRAINED_IMAGE_SIZE
from rotax.two_sides.sources import NOTHING_GIVEN, Given

PATCH_SIDES = (224, 336)  # The least and the most that `patch` takes by itself.
MOST_IMAGES_AT_LARGE_SIDES = 1000
PROBED_IMAGES = 16
MOST_IN_GALLERY, THUMBNAIL_SIDE = 1000, 64


@explain_out_of_memory(LESS_MEMORY)
def fit_model(
    options: Options,
    source: ImageSource,
    *,
    labels: np.ndarray | None = None,
    given: Given = NOTHING_GIVEN,
    transformations: str = "rotation",
    defects: ImageSource | None = None,
) -> tuple[Model, TrainingSet]:
    """A model as the detector's parameters describe it. `labels` and a `given` mask have a row for each image."""
    # Plan. Whatever can be refused is refused before a large folder is decoded.
    check_options(options)
    if given.mask is not None:
        if not METHODS[options.method].takes_mask:
            those = methods_that("takes_mask")
            raise UserError(f"{options.method} has no loss that could use preserving. Choose {those}.")
        options = dataclasses.replace(options, rotation_aware=True)
    rule, sizes = source.survey(read_region(options.region, source))
    if options.method == "auto" and _shows_one_part(options, source, rule):
        options = dataclasses.replace(options, method="patch")
    method, rate = METHODS[options.method], float(options.false_alarm_rate)
    invariance = options.invariance or ("auto" if options.method == "patch" else "none")
    is_searched = invariance != "auto" and not (invariance == "any-angle" and method.has_bank)
    search = invariance if is_searched else "none"
    plan = on_this_hardware(detector_plan(options, _side(options, sizes), search, transformations))
    if given.own_transformations:
        check_takes_own_transformations(plan, given.own_transformations)
    side = plan.data.image_size or plan.method.network.image_size
    check_enough(plan, len(source), rate)
    stages.check_image_size(plan, side)
    variables = pretrained_variables(plan.method.network)
    check_images_fit(len(source), side, None if method.trains else build_method(plan.method).extractor)

    # Read. A model that turns its images must not stretch them, or a turned part would change its shape.
    may_turn = invariance in ("auto", *WITH_TURNS)
    rule = rule._replace(pads=may_turn and not (invariance == "auto" and method.has_bank))
    normal, rows = read_images(source, side, rule)
    rule = with_camera(rule, rows, normal.rows)
    defective = read_defects(defects, side, rule) if defects else None
    normal = without_defects(normal, defective)
    check_enough(plan, len(normal.names), rate, "that can be read")
    try_plugin(plan, normal.images)
    shapes = [rule.region.inside.shape] if rule.region else rows.shapes
    findings.say_what_resizing_hides(shapes, side)
    aspect = 1.0 if rule.pads else poses.usual_aspect(shapes)
    model = Model(plan, plan.seeds[0], side, variables, pixel_rule=rule)
    model = model.with_record(skipped=rows.failures, drops_suspects=bool(options.drop_suspects), aspect=aspect)
    # Group.
    record = grouping.with_new_images(model, normal, labels, any_pose=may_turn)
    check_enough(plan, record.groups.max() + 1, rate, "that are distinct", f" {grouping.CHOOSING}.")

    # Find the poses, and what else a few images tell of them all.
    tested = normal.images[poses.tested_rows(record.groups, model.seed)]
    model, record = _with_poses(model, record, tested, invariance)
    if options.method == "patch":
        model = _with_shortening(model, tested)

    model = learn(model, record, normal, rate, finds_groups=labels is None, given=given.take(normal.rows))
    # A stray file of another size must not switch off the check of the camera.
    model = model.replace(pixel_rule=with_camera(rule, rows, normal.rows[~model.record.left_out]))
    model = with_defects(model, defective)
    findings.say_missed_defects(model)
    return model, normal


def _shows_one_part(options: Options, source: ImageSource, rule: PixelRule) -> bool:
    """Whether a few of the images are so alike that only small differences can matter. A single one is."""
    side = min(options.image_size or PATCH_SIDES[0], PATCH_SIDES[0])
    plan = detector_plan(options, side)
    model = Model.unfitted(plan, pretrained_variables(plan.method.network), 0, side)
    probed = source.take(np.random.default_rng(options.seed).permutation(len(source))[:PROBED_IMAGES])
    wholes = map_images(model.descriptors, probed, model.image_size, rule).values
    return len(wholes) < 2 or auto.likeness(wholes) >= auto.LEVELS[options.encoder][-1]


def _with_shortening(model: Model, tested: np.ndarray) -> Model:
    _, grid, _, width = feature_shapes(model.method.extractor, model.image_size)["patches"].shape
    if len(tested) * grid**2 < neighbours.PATCHES_FOR_AXES:
        return model
    axes = neighbours.main_axes(model.features(tested), width)
    return model.replace(variables={**model.variables, "shortening": {"axes": axes}})


def _with_poses(
    model: Model, record: TrainingRecord, tested: np.ndarray, invariance: str
) -> tuple[Model, TrainingRecord]:
    """Patches are aligned to any layout or loose part. A bank takes turned copies; other methods search the turns."""
    name = model.plan.method.name
    if invariance == "any-angle" and METHODS[name].has_bank:
        return model, record._replace(tolerated=poses.EVERY_TURN, any_angle=True)
    if layout := name == "patch" and find_layout(tested, record.aspect):
        say("Good parts share one layout, so small moves of the camera are undone, and each patch has its place.")
        model = model.replace(variables={**model.variables, "layout": layout})
    if invariance != "auto":
        return model, record
    if lens := name == "patch" and not layout and find_lens(tested, record.aspect):
        say("The part lies loose, so it is turned level and enlarged. The ground round it is seen coarsely.")
        model = model.replace(variables={**model.variables, "lens": lens})
        if not takes_any_angle(lens):  # The lens knows the angles better than `measure`, which the places mislead.
            say("Good parts keep to certain angles, so a part at another counts as a defect.")
            return model, record
    if len(tested) < poses.FEWEST_TESTED:
        if not layout:
            say("These few images show no one pose, so every turn and flip counts as normal.")
        return model, record._replace(tolerated=[] if layout else poses.EVERY_POSE)
    tolerated = poses.measure(model.plan, tested, record.aspect, known=poses.EVERY_TURN if lens else ())
    if tolerated and not METHODS[name].has_bank:
        search = "any-angle" if poses.ANY_ANGLE in tolerated else "quarter-turns"
        plan = plan_of({**model.plan.settings, "score.search": search})
        model = model.replace(plan=dataclasses.replace(plan, system=model.plan.system))
    return model, record._replace(tolerated=tolerated)


def learn(
    earlier: Model,
    record: TrainingRecord,
    new: TrainingSet,
    rate: float,
    *,
    finds_groups: bool,
    given: Given = NOTHING_GIVEN,
    features: Features | None = None,
) -> Model:
    """Encodes, fits, calibrates and reports. The `record` is the earlier model's, and ends in the new images."""
    method, first_new = METHODS[earlier.plan.method.name], len(record.names) - len(new.names)
    if method.trains:
        model = calibration.held_out(earlier.plan, record, new.images, given, rate)
        model = model.replace(pixel_rule=earlier.pixel_rule)
        descriptors = model.descriptors(new.images)
        _with_kinds(earlier, record, descriptors)
    else:
        features = features or earlier.features(new.images, "Encoding")
        descriptors = np.asarray(features["descriptor"])
        if finds_groups:
            needed = calibration.fewest_images(earlier.plan, rate)
            record = grouping.with_twins_joined(earlier, record, descriptors, needed)
            findings.warn_of_dependence(record.groups[first_new:], descriptors)
        cross_fitted = calibration.cross_fitted_bank if method.has_bank else calibration.cross_fitted
        model = cross_fitted(earlier, _with_kinds(earlier, record, descriptors), new.images, features, rate)
    if not first_new:
        model = model.with_record(has_up=poses.has_up(model, new.images))
    findings.say_findings(model, earlier)
    return with_gallery(model, new, descriptors)


def _with_kinds(earlier: Model, record: TrainingRecord, descriptors: np.ndarray) -> TrainingRecord:
    """With any second product marked, given the new images' descriptors. It warns of that, or else of drift."""
    first_new = len(record.names) - len(descriptors)
    distinct = np.sort(first_of_each(record.groups[first_new:]))
    rows, descriptors = first_new + distinct, descriptors[distinct]
    if gallery := earlier.history.gallery:
        rows, descriptors = np.concatenate([gallery.rows, rows]), np.concatenate([gallery.descriptors, descriptors])
    names = [record.names[row] for row in rows]
    is_other = findings.other_kind(names, descriptors)
    if not is_other.any() and not gallery:
        findings.warn_of_drift(names, descriptors)
    return record._replace(is_other_kind=record.is_other_kind | np.isin(record.groups, record.groups[rows[is_other]]))


def _side(options: Options, sizes: np.ndarray) -> int:
    """For patches it follows the images' sizes [N, 2], within what two cores do in minutes."""
    if options.image_size or not takes_encoder(options.method):
        return options.image_size or TRAINED_IMAGE_SIZE
    if options.method == "auto" or not METHODS[options.method].compares_patches:
        return 0
    own = np.median(sizes.max(axis=1)) if 0 < len(sizes) <= MOST_IMAGES_AT_LARGE_SIDES else 0
    return ENCODERS[options.encoder].fitting_side(int(np.clip(own, *PATCH_SIDES)))


def with_gallery(model: Model, new: TrainingSet, descriptors: np.ndarray) -> Model:
    """With one image of each new group in its gallery, while there is room. The images are the record's last."""
    record, earlier = model.record, model.history.gallery
    first_new = len(record.names) - len(new.names)
    groups = record.groups[first_new:]
    eligible = np.flatnonzero(~record.left_out[first_new:] & ~np.isin(groups, record.groups[:first_new]))
    room = MOST_IN_GALLERY - (len(earlier.names) if earlier else 0)
    rows = np.sort(np.random.default_rng(0).permutation(eligible[first_of_each(groups[eligible])])[:room])
    names = [Path(new.names[row]).name for row in rows]
    thumbnails = resize_all(new.images[rows], min(THUMBNAIL_SIDE, model.image_size))
    gallery = Gallery(names, thumbnails, descriptors[rows].astype(np.float16), first_new + rows)
    if earlier:
        gallery = Gallery(earlier.names + names, *map(np.concatenate, zip(earlier[1:], gallery[1:], strict=True)))
    return model.with_history(gallery=gallery)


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
    return model.with_history(defects=KnownDefects([names[row] for row in rows], images[rows], normality))
