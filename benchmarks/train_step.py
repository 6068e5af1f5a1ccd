"""Times a whole step (augmentation, network, loss, optimiser) in rotax and in PyTorch, on the device that JAX finds.

    python benchmarks/train_step.py [--network equivariant] [--json]

Each is tried in float32, in bfloat16 if the hardware has it, and PyTorch under torch.compile too. The ceiling is
the speed of a large matrix product. Shares of it count the operations of direct convolution; Winograd's method
needs fewer, so a share can pass 1. The exit status is 1 if the two disagree on the loss, gradients or update.
"""

import argparse
import functools

import jax
import numpy as np
import rotax_step
import timing

from rotax.config.planning import on_this_hardware
from rotax.errors import RunError, exit_on_error
from rotax.plan import Plan
from rotax.system.progress import say


def ceiling(plan: Plan) -> float:
    """Operations per second of the fastest of a few products. On a CPU numpy's BLAS competes too."""
    on_cpu = jax.default_backend() == "cpu"
    side = 2048 if on_cpu else 8192
    matrix = np.random.default_rng(0).random((side, side), np.float32)
    operands = [jax.device_put(matrix).astype(on_this_hardware(plan).system.precision), *([matrix] if on_cpu else [])]
    seconds = [timing.seconds_of(lambda it: jax.block_until_ready(it @ it), it) for it in operands for _ in range(6)]
    return 2 * side**3 / min(seconds)


def survey(arguments: argparse.Namespace) -> tuple[Plan, timing.Figures]:
    """All that is measured before the sides take turns."""
    figures = timing.machine()
    plan = rotax_step.plan_for(arguments.network, arguments.batch_size, figures["platform"])
    figures |= {
        "network": arguments.network,
        "width_depth_stages": [plan.method.network.width, plan.method.network.depth, plan.method.network.stages],
        "images_per_step": plan.method.train.batch_size,
        "gigaflop_per_image": rotax_step.operations_per_image(plan.method) / 1e9,
        "ceiling_gigaflop_per_second": ceiling(plan) / 1e9,
    }
    if arguments.pytorch:
        import agreement
        import pytorch_networks

        figures |= pytorch_networks.describe(figures["platform"])
        say("Comparing the loss, the gradients and the update.")
        errors = agreement.errors(plan.method)
        figures |= errors | {"agree": all(errors[name] <= most for name, most in agreement.TOLERANCES.items())}
    return plan, figures


def main() -> None:
    parser = timing.parser_for(__doc__, rounds=5, pytorch=True)
    rotax_step.add_arguments(parser)
    arguments = parser.parse_args()
    if arguments.pytorch:
        timing.require("torch")
    plan, figures = timing.in_fresh_process(survey, arguments)
    theirs = None
    if arguments.pytorch:
        import pytorch_step

        examples = rotax_step.examples_for(plan.method)
        theirs = functools.partial(pytorch_step.workload, plan.method, examples, figures["pytorch_device"])
    sides = timing.settings_to_try(functools.partial(rotax_step.workload, plan), theirs, arguments.compiled, figures)
    timings = timing.alternate(sides, arguments.rounds, figures["platform"], training=True)
    figures |= timing.compared(timings, "images", figures["images_per_step"])
    most_images = figures["ceiling_gigaflop_per_second"] / figures["gigaflop_per_image"]
    for library in ("rotax", "pytorch") if theirs else ("rotax",):
        figures[f"{library}_share_of_ceiling"] = figures[f"{library}_images_per_second"] / most_images
    timing.report(figures, arguments.json)
    if not figures.get("agree", True):
        raise RunError("rotax and PyTorch computed different steps, so their speeds cannot be compared.")


if __name__ == "__main__":
    with exit_on_error():
        main()
