"""Stages I and II as functions of the user's own images."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from rotax.config.keys import flatten
from rotax.config.planning import make_plan, with_precision
from rotax.errors import UserError
from rotax.images.reading import Rows, check_count, map_images
from rotax.images.sources import ImageSource
from rotax.networks.encoders import PRETRAINED
from rotax.plan import MIN_IMAGES, Plan
from rotax.system.arguments import check_choice, check_image_size
from rotax.system.files import check_writable
from rotax.system.progress import warn
from rotax.training import devices
from rotax.transforms.custom import CustomTransformations
from rotax.transforms.sets import SETS, Transformations
from rotax.two_sides import stage_one, stage_two, stages
from rotax.two_sides.encoders import Encoder, FunctionEncoder
from rotax.two_sides.mask import Estimate, checked_mask
from rotax.two_sides.sources import Given
from rotax.workdir.mirror import open_workdir
from rotax.workdir.resuming import as_begun
from rotax.workdir.stage_store import StageStore

TRAINED_IMAGE_SIZE = 32
# A short stage II on one plain view of each image, which suits an encoder that has seen many images before.
_ON_OUTSIDE_FEATURES = {"stage2.views": 0, "stage2.epochs": 0, "stage2.min_steps": 300, "stage2.pools": 128}


def pretrain(
    images: Any,
    budget: str = "cpu",
    *,
    image_size: int | None = None,
    seed: int = 0,
    workdir: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Encoder:
    """Stage I: trains an encoder on normal images.

    Args:
        images: anything that `rotax.Detector` takes.
        budget: "smoke", "cpu", "fast" or "paper".
        image_size: the side that images are stretched to, by default 32.
        seed: of every random draw.
        workdir: a folder or a URL for its checkpoints, so that the same call resumes or finds its result.
        overrides: settings of stages I and II by dotted key, such as {"stage1.train.steps": 1000}.
    """
    check_image_size(image_size)
    chosen = {"task": "transformations", "data.name": "folder", "budget": budget, "seeds": seed}
    plan = make_plan(chosen, flatten(overrides or {}))
    if plan.estimation is None or plan.estimation.source != "estimator":
        raise UserError("Stage I belongs to the paper's estimator. Leave task and method.mask_source out of overrides.")
    folder, mirror = (None, None) if workdir is None else open_workdir(workdir, plan.system.mirror)
    if folder:
        check_writable(folder, folder=True)
    if mirror:
        mirror.check_writable()
    devices.prepare(plan.system)
    side = image_size or plan.data.image_size or TRAINED_IMAGE_SIZE
    pixels = _decode(ImageSource.of(images), side, "Stage I").values
    stages.check_trainable(plan, pixels)
    store = StageStore(plan.system, plan.seeds[0], folder, mirror)
    plan = as_begun(plan, lambda candidate: stage_one.has_begun(candidate, pixels, store))
    assert plan.estimation
    encoder = stage_one.pretrain(plan.estimation, pixels, dataclasses.replace(store, system=plan.system))
    if mirror:
        mirror.push()
    return encoder


def estimate(
    encoder: Any, images: Any, transformations: Any = None, *, image_size: int | None = None, seed: int = 0
) -> Estimate:
    """Stage II: how well does each transformation of each normal image fit the set?

    Args:
        encoder: from `pretrain`, the name of a pretrained one, or a function from uint8 [N, S, S, 3] to [N, D].
        images: anything that `rotax.Detector` takes.
        transformations: the name of a set, or a list of functions from one uint8 image [S, S, 3] to another. By
            default the four rotations, or the set that the encoder was pretrained for.
        image_size: the side that a named encoder or a function is given.
        seed: of every random draw.
    """
    source = ImageSource.of(images)
    plan = outside_plan(encoder, image_size, None, seed)
    chosen = as_encoder(encoder, plan, source, image_size)
    if transformations is None:
        transformations = chosen.estimation.stage_two.transformations
    moves = as_transformations(transformations, chosen.image_size)
    rows = _decode(source, chosen.image_size, "Stage II")
    found = stage_two.estimate(chosen, moves, rows.values, StageStore(plan.system, plan.seeds[0]))
    return Estimate.by_the_rule(rows.spread(found.probabilities))


def _decode(source: ImageSource, side: int, job: str) -> Rows:
    rows = map_images(np.asarray, source, side, source.survey().rule, "Decoding")
    check_count(len(rows.values), MIN_IMAGES, job)
    return rows


def outside_plan(encoder: Any, image_size: int | None, weights: Any, seed: int) -> Plan:
    """For stage II on an encoder that is not trained here."""
    check_image_size(image_size)
    chosen = {"task": "transformations", "seeds": seed, "system.devices": 1, "stage1.method": "pretrained"}
    if isinstance(encoder, str):
        check_choice("encoder", encoder, PRETRAINED)
        network = {"name": encoder, "image_size": image_size or 0, "weights": os.fspath(weights or "")}
        chosen |= flatten(network, "stage1.network.")
    elif weights:
        warn("weights has no effect, and is left out: it is for an encoder that is given by name.")
    return with_precision(make_plan(chosen, _ON_OUTSIDE_FEATURES), "float32")


def as_encoder(encoder: Any, plan: Plan, source: ImageSource, image_size: int | None) -> Encoder:
    """From what the user gave, and its `outside_plan`."""
    assert plan.estimation
    if isinstance(encoder, str):
        return stage_one.pretrained_encoder(plan.estimation, seed=0)
    if isinstance(encoder, Encoder):
        if image_size not in (None, encoder.image_size):
            warn(f"image_size has no effect, and is left out: this encoder takes {encoder.image_size} pixels.")
        return encoder
    if not callable(encoder):
        raise UserError(
            f"The encoder must come from two_sides.pretrain, be one of {', '.join(PRETRAINED)}, or be a function from "
            f"images to features; not a value of type {type(encoder).__name__}."
        )
    side = image_size or source.square_side() or plan.estimation.stage_one.network.image_size
    return FunctionEncoder(plan.estimation, side, identity=None, function=encoder)


def as_transformations(transformations: Any, side: int) -> Transformations:
    """From the name of a set, or from a list of the user's functions."""
    if isinstance(transformations, str):
        check_choice("transformations", transformations, tuple(SETS))
        return SETS[transformations]
    return CustomTransformations(transformations, side)


def as_given(preserving: Any, transformations: Any, count: int, side: int) -> Given:
    """From a user's mask for `count` images, which may be None, and the transformations that it is about."""
    chosen = as_transformations(transformations, side)
    mask = None if preserving is None else checked_mask(preserving, count, chosen.names)
    if isinstance(transformations, str):
        return Given(mask=mask)
    if mask is None:
        raise UserError("A list of transformations needs its mask. Pass preserving=, from two_sides.estimate.")
    return Given(mask=mask, own_transformations=chosen)
