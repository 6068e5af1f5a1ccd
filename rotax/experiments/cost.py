"""What a training costs, counted from the shapes of its network before any image is read."""

import os
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from rotax.datasets.benchmarks import usual_side
from rotax.methods.registry import METHODS, build_method
from rotax.plan import Plan
from rotax.system.progress import duration, warn
from rotax.training.loop import batch_size_for, total_steps_for
from rotax.training.phase import Examples, Phase
from rotax.training.step import batch_metrics, initial_state
from rotax.two_sides.stage_one import self_supervised_phase

# About how many training images a class has, in the sets that rotax downloads.
CLASS_SIZES = {"cifar10": 5000, "cifar100": 2500, "cifar100_csi": 2500, "svhn": 7300, "cats_vs_dogs": 10_000}
OPERATIONS_PER_CORE_SECOND = 1e11  # A recent core at its best.
LONG_SECONDS = 3600


def per_image(phase: Phase, side: int) -> int:
    """Operations for all the views of one image: a multiplication and an addition, once forward and twice backward.

    Convolutions count as direct ones, whatever computes them.
    """
    products = []

    def count(call: Callable[..., Any], arguments: Any, keywords: Any, context: Any) -> Any:
        output = call(*arguments, **keywords)
        if context.method_name == "__call__" and context.module.has_variable("params", "kernel"):
            products.append(output.size * context.module.get_variable("params", "kernel")[..., 0].size)
        return output

    def run(key: jax.Array) -> Any:
        images = np.zeros((1, side, side, 3), np.uint8)
        rows = Examples.of(images)._replace(negatives=images[:, None], counts_as_negative=np.ones((1, 1), bool))
        variables = initial_state(phase, rows, jnp.uint32(0)).variables
        products.clear()
        return batch_metrics(phase, variables, rows, jax.random.split(key, 4), jnp.float32(0))

    with nn.intercept_methods(count):
        jax.eval_shape(run, jax.random.key(0))
    return 6 * sum(products)


def of_training(plan: Plan, images: int) -> int:
    """Operations for a class of so many images, with stage I. Stage II, scoring and the optimiser are left out."""
    phases = list(build_method(plan.method).phases)
    if plan.estimation and plan.estimation.source == "estimator" and plan.estimation.pretraining == "simclr":
        phases.append(self_supervised_phase(plan.estimation.stage_one))
    side = plan.patches.size or plan.data.image_size or usual_side(plan.data.name)
    return sum(
        per_image(phase, side) * batch_size_for(phase.train, images) * total_steps_for(phase.train, images)
        for phase in phases
    )


def warn_if_too_long_for_a_cpu(plan: Plan) -> None:
    """Before any download. Of other trainings, the loop says the measured time after its first steps."""
    is_countable = plan.data.name in CLASS_SIZES and plan.task == "one_class" and not METHODS[plan.method.name].plugin
    if jax.default_backend() != "cpu" or plan.budget != "paper" or not is_countable:
        return
    operations, cores = of_training(plan, plan.data.max_train or CLASS_SIZES[plan.data.name]), os.cpu_count() or 1
    if (seconds := operations / (cores * OPERATIONS_PER_CORE_SECOND)) > LONG_SECONDS:
        warn(
            f"JAX found no GPU or TPU, and the published recipe takes {operations / 1e15:,.1f} PFLOP for each class "
            f"and seed: at best about {duration(seconds)} on this machine's {cores} cores.\n"
            "Press Ctrl-C and add :cpu to the config's name. That is a short recipe of the same method, which takes "
            "minutes for a class. docs/results.md sets its AUROC beside the published one."
        )
