"""From a user's images and arguments to a calibrated model, with a word on all that they should know of it."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from rotax.config.catalogue import METHODS
from rotax.config.planning import plan_of
from rotax.detector import calibration, poses
from rotax.detector.banks import METHODS_WITH_BANKS
from rotax.detector.calibration import Normals
from rotax.errors import UserError
from rotax.images.depth import PixelRule
from rotax.images.reading import Rows, listing, map_images, say_failures
from rotax.images.resizing import resize_all
from rotax.images.sources import ImageSource
from rotax.model import Model
from rotax.networks.encoders import ENCODERS, PRETRAINED
from rotax.networks.weights import pretrained_variables
from rotax.plan import Plan
from rotax.scoring.groups import renumbered
from rotax.system import machine
from rotax.system.arguments import check_choice
from rotax.system.progress import say, warn

GROUPINGS = ("auto", "folders", "none")
PATCH_SIDES = (224, 448)  # The least and the most that `patch` takes by itself.
MOST_IMAGES_AT_LARGE_SIDES = 1000
POSE_TEST_SIDE = 168
HARMLESS_SHRINKING, STRIP_SHAPE = 4, 3


def side_for_patches(sizes: np.ndarray) -> int:
    """That of the images [N, 2], since enlarging them shows nothing more, within what two cores do in minutes."""
    if not 0 < len(sizes) <= MOST_IMAGES_AT_LARGE_SIDES:
        return PATCH_SIDES[0]
    return int(np.clip(np.median(sizes[:, 1]), *PATCH_SIDES))


def say_what_resizing_hides(sizes: np.ndarray, side: int) -> None:
    shorter, longer = np.median(sizes, axis=0)
    if longer < HARMLESS_SHRINKING * side:
        return
    finding = (
        f"Resizing shrinks these {longer:.0f} x {shorter:.0f} images {longer / side:.0f} times, which is likely to "
        f"hide defects narrower than {longer / side:.0f} pixels."
    )
    if longer >= STRIP_SHAPE * shorter:
        warn(f"{finding} Cut such strips into square tiles, both to fit and to score.")
    else:
        say(f"{finding} To find those, crop to the part or cut tiles, or use patch with a larger image size.")


def given_groups(groups: Any, source: ImageSource) -> np.ndarray | None:
    """A label for each image of the source; None if they are to be found."""
    if groups is None or isinstance(groups, str):
        check_choice("groups", groups or "auto", GROUPINGS)
        if groups == "folders":
            return np.array([str(Path(name).absolute().parent) for name in source.names])
        return np.arange(len(source)) if groups == "none" else None
    labels = np.array([str(label) for label in groups] if np.iterable(groups) else [])
    if len(labels) != len(source):
        raise UserError(f"groups must have a label for each of the {len(source)} images, and has {len(labels)}.")
    return labels


def check_images_fit(count: int, side: int, feature_bytes: int) -> None:
    needed = machine.PROCESS_BYTES + count * (3 * side**2 + 2 * feature_bytes)
    work = f"Fitting {count:,} images of {side} pixels"
    machine.check_fits(work, needed, machine.host_bytes(), "this process", "Lower the image size, or give fewer.")


def read_normals(
    source: ImageSource, side: int, rule: PixelRule, sizes: np.ndarray, rate: float, labels: np.ndarray | None
) -> tuple[Normals, Rows]:
    rows = map_images(np.asarray, source, side, rule, "Decoding")
    say_failures(source, rows)
    names = [source.names[row] for row in rows.readable]
    groups = None if labels is None else renumbered(labels[rows.readable])
    own_side = int(np.median(sizes[:, 0])) if len(sizes) else side
    normals = Normals(rows.values, names, own_side, rate, groups)
    if labels is not None and labels.dtype.kind == "U":  # Those of "none" are mere numbers, which name nothing.
        normals = normals._replace(labels=tuple(dict.fromkeys(labels[rows.readable].tolist())))
    return normals, rows


def _pose_tester(plan: Plan, side: int) -> tuple[poses.Describe, int]:
    """What describes the layout of images, and their side. An encoder of small images is enough, and far quicker."""
    name = plan.method.network.name
    if name not in PRETRAINED:
        return lambda images: _unit_vectors(images - 127.5), min(side, 16)
    side = ENCODERS[name].fitting_side(min(side, POSE_TEST_SIDE))
    small = plan_of({**plan.settings, "method.name": "patch", "score.depth": "middle", "network.image_size": side})
    model = Model.unfitted(small, pretrained_variables(small.method.network), 0, side)
    return lambda images: _unit_vectors(np.asarray(model.features(images)["patches"])), side


def _unit_vectors(maps: np.ndarray) -> np.ndarray:
    vectors = maps.reshape(len(maps), -1).astype(np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def measure_poses(plan: Plan, images: np.ndarray) -> tuple[tuple[str, ...], bool]:
    """The turns and flips that a few distinct images contain, and whether they have an "up"."""
    describe, side = _pose_tester(plan, images.shape[1])
    images = resize_all(images, side)
    by_rotation = calibration.by_rotation(describe, images)
    shares = poses.preserved_shares(describe, images, by_rotation)
    tolerated = poses.contained(shares)
    if plan.method.name not in METHODS_WITH_BANKS:  # With no bank to put copies in, it can only search the turns.
        turns = tuple(pose for pose in tolerated if "flip" not in pose)
        tolerated = turns if poses.QUARTER_TURNS in turns else ()
    evidence = ", ".join(f"{pose} {share:.0%}" for pose, share in shares.items())
    finding = f"Tolerating what these images already contain: {', '.join(tolerated)}."
    say(
        f"{finding if tolerated else 'Found no turn or flip to tolerate.'} "
        f"(Images that fit the set as well afterwards: {evidence}. About half do where it makes no difference.)"
    )
    return tolerated, poses.has_up(images, by_rotation)


def fit_model(plan: Plan, normals: Normals, measures_poses: bool) -> Model:
    groups, has_up = calibration.find_groups(plan, normals, measures_poses), None
    if measures_poses:
        tolerated, has_up = measure_poses(plan, normals.images[calibration.tested_rows(groups, plan.seeds[0])])
        normals = normals._replace(tolerated=tolerated)
        if tolerated and plan.method.name not in METHODS_WITH_BANKS:
            search = "any-angle" if poses.ANY_ANGLE in tolerated else "quarter-turns"
            plan = dataclasses.replace(plan_of({**plan.settings, "score.search": search}), system=plan.system)
    return calibration.fit_calibrated(plan, normals, groups, has_up)


def say_findings(model: Model, drops_suspects: bool) -> None:
    record = model.record
    assert record and model.calibration is not None
    used, distinct = (~record.left_out).sum(), len(np.unique(record.groups[~record.left_out]))
    copies = f" ({distinct} once duplicates are grouped)" if distinct < used else ""
    say(f"Used {used} images{copies}, skipped {len(record.skipped)}. Threshold: normality {model.threshold:.4g}.")
    suspects = record.suspects()
    if left_out := [record.names[row] for row in suspects if record.left_out[row]]:
        say(listing(f"Left out {len(left_out)} suspect training image(s):", left_out))
    if kept := [record.names[row] for row in suspects if not record.left_out[row]]:
        advice = "Remove any that are not normal, or leave all out with --drop-suspects (drop_suspects=True)"
        if drops_suspects:
            advice = "Too few images would remain without them, so add more"
        say(listing(f"Suspect training images, which lower the threshold. {advice}:", kept))
    if drops_suspects and (unscored := np.isnan(record.normality).sum()):
        warn(f"The network trained on {unscored} images, among which no suspect can be found. Check them with knn.")
    if np.ptp(model.calibration) == 0:
        warn("Every calibration image got the same score, so this model cannot tell images apart.")
    if not record.has_up and not record.tolerated:
        advice = "Prefer knn or patch" if METHODS[model.plan.method.name].needs_up else "Keep to knn or patch"
        say(
            'These images have no consistent "up", so a rotation-trained method (csi, unicon, mgt, groc_ip and '
            f"the like) is a poor choice for them. {advice}; invariance auto suits them."
        )
