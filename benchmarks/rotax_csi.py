"""rotax's CSI step on generated images, set up as the training loop sets it up."""

import argparse
import functools
from collections.abc import Callable

import jax
import numpy as np
from timing import Workload, positive

from rotax.config.keys import Settings
from rotax.config.planning import make_plan, with_precision
from rotax.experiments.cost import per_image
from rotax.methods.registry import build_method
from rotax.methods.settings import MethodSettings
from rotax.networks.encoders import ENCODERS
from rotax.plan import Plan
from rotax.training import devices
from rotax.training.loop import compile_steps, initialise, make_feed
from rotax.training.phase import Examples
from rotax.training.step import MOST_STEPS, State

SIDE, IMAGES, VIEWS = 32, 1024, 8
TOTAL_STEPS = 40_000  # The published run on CIFAR-10. Only the learning rate depends on it.
NETWORK_BUDGETS = {"resnet18": "paper", "equivariant": "cpu", "narrow": "cpu", "tiny": "smoke"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--network",
        choices=NETWORK_BUDGETS,
        default="resnet18",
        help="the paper's (default), that of CSI's cpu recipe, or SimCLR's at the cpu or smoke budget",
    )
    parser.add_argument(
        "--batch-size", type=positive, help="source images, of 8 views each (default: 16 on a CPU, else 128)"
    )


def csi_plan(network: str, batch_size: int | None, platform: str, changes: Settings | None = None) -> Plan:
    """The published recipe, LARS included, on the named network. Of several accelerators it takes one."""
    owner = make_plan(
        {"method.name": "csi" if network == "equivariant" else "simclr", "budget": NETWORK_BUDGETS[network]}
    )
    read = ("name", "head_layers", *ENCODERS[owner.method.network.name].reads)
    shape = {key: owner.settings[key] for key in (*(f"network.{field}" for field in read), "augment.before_rotation")}
    batch_size = batch_size or (16 if platform == "cpu" else 128)
    csi = {"method.name": "csi", "train.batch_size": batch_size, "system.devices": int(platform != "cpu")}
    return make_plan(shape, csi, changes or {})


def generated_images(count: int) -> np.ndarray:
    """uint8 [count, 32, 32, 3]: coarse noise that is brighter at the top, so that the rotation can be learnt."""
    rng = np.random.default_rng(0)
    coarse = rng.integers(0, 128, (count, 4, 4, 3)).repeat(SIDE // 4, axis=1).repeat(SIDE // 4, axis=2)
    return (coarse + rng.integers(0, 32, coarse.shape) + np.linspace(96, 0, SIDE)[:, None, None]).astype(np.uint8)


def fresh_state(settings: MethodSettings) -> State:
    return jax.device_get(initialise(build_method(settings).phases[0], Examples.of(generated_images(1)), np.uint32(0)))


def trainer(plan: Plan) -> Callable[[int], tuple[State, float]]:
    """A function that trains n steps further, and returns the state and their mean loss."""
    devices.prepare(plan.system)
    batch_size = plan.method.train.batch_size
    mesh = devices.mesh_for(batch_size, plan.system)
    (phase,) = build_method(plan.method).phases
    examples = Examples.of(generated_images(max(IMAGES, batch_size)))
    state, feed = devices.replicate((fresh_state(plan.method), make_feed(examples, TOTAL_STEPS, 0)), mesh)
    # The first call compiles, as PyTorch's does.
    compiled = functools.cache(lambda: compile_steps(phase, state, feed, batch_size, mesh, plan.system))

    def advance(count: int) -> tuple[State, float]:
        nonlocal state
        losses = []
        for done in range(0, count, MOST_STEPS):
            state, metrics = compiled()(state, min(count - done, MOST_STEPS))
            losses.append(metrics["loss"])
        return state, float(np.concatenate(losses).mean())

    return advance


def workload(plan: Plan, precision: str) -> Workload:
    advance = trainer(with_precision(plan, precision))
    return Workload(lambda count: advance(count)[1])


def operations_per_view(settings: MethodSettings) -> float:
    return per_image(build_method(settings).phases[0], SIDE) / VIEWS
