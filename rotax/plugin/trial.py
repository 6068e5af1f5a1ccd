"""A dry run of a plug-in, so that a mistake in its loss or score shows before any stage trains."""

import functools

import jax
import numpy as np

from rotax.errors import UserError
from rotax.methods.registry import METHODS, build_method
from rotax.model import Model
from rotax.networks.weights import pretrained_variables
from rotax.plan import MIN_IMAGES, Plan
from rotax.scoring.patch_maps import training_inputs
from rotax.system.chunks import take_rows
from rotax.training.loop import batch_size_for
from rotax.training.step import batch_metrics, initial_state
from rotax.two_sides.examples import training_examples

TRIAL_IMAGES = 256


def try_plugin(plan: Plan, images: np.ndarray) -> None:
    """Traces each loss, and scores a few of the uint8 images with an untrained network."""
    plugin = METHODS[plan.method.name].plugin
    if not plugin:
        return
    inputs = training_inputs(images, plan.patches, seed=0)
    variables = pretrained_variables(plan.method.network)
    for phase in build_method(plan.method).phases:
        batch = training_examples(plan, inputs[: batch_size_for(phase.train, len(inputs))])
        first_row = take_rows(batch, slice(1))
        variables = jax.jit(initial_state, static_argnums=0)(phase, first_row, np.uint32(0)).variables
        keys, progress = jax.random.split(jax.random.key(0), 4), np.float32(0)
        metrics, _ = jax.eval_shape(functools.partial(batch_metrics, phase), variables, batch, keys, progress)
        if not isinstance(metrics, dict) or "loss" not in metrics:
            raise UserError(f'The loss of {phase.name} in {plugin} must return a dict with the key "loss".')
        for name, metric in metrics.items():
            if metric.shape:
                raise UserError(f"The {name} of {phase.name} in {plugin} has shape {metric.shape}. Take its mean.")
    model = Model.unfitted(plan, variables, 0, images.shape[1]).fitted_to(images[:TRIAL_IMAGES])
    shape = jax.eval_shape(model.method.scorer.score, model.fitted, model.features(inputs[:MIN_IMAGES])).shape
    if shape[:1] != (MIN_IMAGES,) or len(shape) not in (1, 3):
        raise UserError(f"The score of {plugin} has shape {shape} for {MIN_IMAGES} images. Give [B], or [B, h, w].")
