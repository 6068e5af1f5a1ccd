"""The floating-point operations of a training, counted from the shapes of its network.

    python benchmarks/operations.py table-1a [--budget fast]

This prints the TFLOP of each row of an item, for a class of 5,000 images. Scoring and the optimiser are not counted.
"""

import argparse
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from rotax.config.keys import BUDGETS
from rotax.config.planning import plan_of
from rotax.datasets.benchmarks import usual_side
from rotax.errors import UserError, exit_on_error
from rotax.experiments.reproduce.items import chosen_items, settings_of
from rotax.methods.registry import build_method
from rotax.networks.equivariant import GroupConv, Stem
from rotax.networks.layers import Conv
from rotax.plan import Plan
from rotax.training.loop import batch_size_for, total_steps_for
from rotax.training.phase import Examples, Phase
from rotax.training.step import batch_metrics, initial_state
from rotax.two_sides.stage_one import self_supervised_phase

IMAGES = 5000


def per_image(phase: Phase, side: int) -> int:
    """For all the views of one image: a multiplication and an addition, once forward and twice backward.

    Convolutions count as direct ones, whatever computes them.
    """
    products = []

    def count(call: Callable[..., Any], arguments: Any, keywords: Any, context: Any) -> Any:
        output = call(*arguments, **keywords)
        if isinstance(context.module, Conv | GroupConv | Stem | nn.Dense) and context.method_name == "__call__":
            products.append(output.size * context.module.variables["params"]["kernel"][..., 0].size)
        return output

    def run(key: jax.Array) -> Any:
        images = np.zeros((1, side, side, 3), np.uint8)
        rows = Examples.of(images, negatives=images[:, None], counts_as_negative=np.ones((1, 1), bool))
        variables = initial_state(phase, rows, np.uint32(0)).variables
        products.clear()
        return batch_metrics(phase, variables, rows, jax.random.split(key, 4), np.float32(0))

    with nn.intercept_methods(count):
        jax.eval_shape(run, jax.random.key(0))
    return 6 * sum(products)


def of_training(plan: Plan, images: int) -> int:
    """For a class of so many images, with stage I if the plan needs a mask. Stage II is too small to count."""
    phases = list(build_method(plan.method).phases)
    if plan.estimation:
        phases.append(self_supervised_phase(plan.estimation.stage_one))
    side = plan.patches.size or plan.data.image_size or usual_side(plan.data.name)
    return sum(
        per_image(phase, side) * batch_size_for(phase.train, images) * total_steps_for(phase.train, images)
        for phase in phases
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("items", nargs="+", metavar="ITEM")
    parser.add_argument("--budget", choices=BUDGETS, default="cpu")
    arguments = parser.parse_args()
    for item in chosen_items(arguments.items):
        for row in item.rows:
            plan = plan_of(settings_of(row, arguments.budget, {}))
            if plan.task != "one_class":
                raise UserError(f"Only one-class training is counted, and the task of {item.name} is {plan.task}.")
            print(f"{item.name:24}{row.name:16}{of_training(plan, IMAGES) / 1e12:10.1f}", flush=True)


if __name__ == "__main__":
    with exit_on_error():
        main()
