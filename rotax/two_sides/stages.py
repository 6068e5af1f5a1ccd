"""The three stages, joined: pretrain an encoder, estimate which rotations preserve each image, train with that mask."""

import numpy as np

from rotax.errors import UserError
from rotax.methods.registry import METHODS, build_method
from rotax.model import Model
from rotax.networks.encoders import ENCODERS
from rotax.networks.layers import Variables
from rotax.networks.weights import pretrained_identity, pretrained_variables
from rotax.plan import MIN_IMAGES, Plan
from rotax.scoring.partition import is_held_out
from rotax.scoring.patch_maps import training_inputs
from rotax.system.chunks import take_rows
from rotax.system.digests import fingerprint
from rotax.training.phase import Examples
from rotax.two_sides.examples import training_examples
from rotax.two_sides.mask import Estimate
from rotax.two_sides.sources import NOTHING_GIVEN, Given, estimate_transformations
from rotax.workdir.identity import Identity, of_training
from rotax.workdir.programs import program_digest
from rotax.workdir.stage_store import StageStore


def train(
    plan: Plan, images: np.ndarray, store: StageStore, given: Given = NOTHING_GIVEN
) -> tuple[Model, Estimate | None]:
    """From normal uint8 images [N, S, S, 3] to a network whose scorer is still to be fitted, and any estimate."""
    check_trainable(plan, images)
    inputs = training_inputs(images, plan.patches, store.seed)

    # Stages I and II. A baseline skips them, and takes every transformed image to be a negative.
    estimate = estimate_transformations(plan.estimation, inputs, store, given) if plan.estimation else None
    examples = training_examples(plan, inputs, estimate if plan.use_mask else None, given.own_transformations)

    # The short recipe's score needs normal images that the network has not learnt by heart.
    trained_on = ~is_held_out(inputs)
    scores_whole_images = plan.task == "one_class" and not plan.patches.size
    if plan.method.loss.objective == "crops" and scores_whole_images and trained_on.sum() >= MIN_IMAGES:
        examples = take_rows(examples, trained_on)

    variables = stage_three(plan, examples, store, _mask_inputs(plan, inputs, given))
    return Model.unfitted(plan, variables, store.seed, images.shape[1]), estimate


def _mask_inputs(plan: Plan, images: np.ndarray, given: Given) -> list[object]:
    """Digests of what the mask follows from. The mask itself may differ by rounding from machine to machine."""
    if not (plan.use_mask and plan.estimation):
        return []
    labelled = [given.labelled.inputs, given.labelled.labels] if given.labelled else []
    return [fingerprint(images, given.mask, *labelled), pretrained_identity(plan.estimation.stage_one.network)]


def stage_three(plan: Plan, examples: Examples, store: StageStore, mask_inputs: list[object]) -> Variables:
    """The method's own training, whose loss reads each example's mask."""
    phases = build_method(plan.method).phases
    if not phases:
        return pretrained_variables(plan.method.network)
    code = METHODS[plan.method.name].code
    program = program_digest(phases, examples) if code and store.workdir else ""
    identity = Identity(of_training, plan.settings, [fingerprint(examples.inputs), *mask_inputs], code, program)
    return store.train(phases, examples, identity)


def check_image_size(plan: Plan, side: int) -> None:
    """Refuses images too small for the patches or for a network."""
    if plan.patches.size > side:
        raise UserError(f"patches.size is {plan.patches.size}, more than the images' {side} pixels. Lower it.")
    side = plan.patches.size or side
    networks = [plan.method.network, *([plan.estimation.stage_one.network] if plan.estimation else [])]
    for network in networks:
        if side < (smallest := ENCODERS[network.name].smallest_side(network)):
            raise UserError(f"{network.name} needs images of {smallest} pixels, not {side}. Raise the image size.")


def check_trainable(plan: Plan, images: np.ndarray) -> None:
    check_image_size(plan, images.shape[1])
    if len(images) < MIN_IMAGES:
        raise UserError(f"Fitting needs at least {MIN_IMAGES} normal images, and has {len(images)}. Give it more.")
