"""rotax's train step on generated images, set up as the training loop sets it up."""

import argparse
import functools
from collections.abc import Callable

import numpy as np
from timing import Workload, positive

from rotax.config.keys import Settings
from rotax.config.planning import make_plan, with_precision
from rotax.experiments.cost import per_image
from rotax.methods.method import MethodSettings
from rotax.methods.registry import build_method
from rotax.networks.encoders import ENCODERS
from rotax.plan import Plan
from rotax.training import devices
from rotax.training.loop import compile_steps, initialise, make_feed
from rotax.training.phase import Examples
from rotax.training.step import MOST_STEPS, State

SIDE, IMAGES = 32, 1024
TOTAL_STEPS = 40_000  # The published run on CIFAR-10. Only the learning rate depends on it.
NETWORK_BUDGETS = {"resnet18": "paper", "narrow": "cpu", "tiny": "smoke"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--network",
        choices=[*NETWORK_BUDGETS, "equivariant"],
        default="resnet18",
        help="CSI's step on the paper's (default) or on a smaller ResNet; equivariant is UniCon's whole cpu recipe",
    )
    parser.add_argument(
        "--batch-size", type=positive, help="source images (default: the short recipe's; CSI 16 on a CPU, else 128)"
    )


def plan_for(network: str, batch_size: int | None, platform: str, changes: Settings | None = None) -> Plan:
    """Of several accelerators it takes one."""
    devices = {"system.devices": int(platform != "cpu")}
    if network == "equivariant":
        batch = {"train.batch_size": batch_size} if batch_size else {}
        return make_plan({"method.name": "unicon", "budget": "cpu"}, devices, batch, changes or {})
    owner = make_plan({"method.name": "simclr", "budget": NETWORK_BUDGETS[network]})
    read = ("name", "head_layers", *ENCODERS[owner.method.network.name].reads)
    shape = {f"network.{field}": owner.settings[f"network.{field}"] for field in read}
    csi = {"method.name": "csi", "train.batch_size": batch_size or (16 if platform == "cpu" else 128)}
    return make_plan(shape, csi, devices, changes or {})


def generated_images(count: int) -> np.ndarray:
    """uint8 [count, 32, 32, 3]: coarse noise that is brighter at the top, so that the rotation can be learnt."""
    rng = np.random.default_rng(0)
    coarse = rng.integers(0, 128, (count, 4, 4, 3)).repeat(SIDE // 4, axis=1).repeat(SIDE // 4, axis=2)
    return (coarse + rng.integers(0, 32, coarse.shape) + np.linspace(96, 0, SIDE)[:, None, None]).astype(np.uint8)


def generated_examples(count: int) -> Examples:
    """With four negatives of each image, and a mask under which every fourth has no "up"."""
    images = generated_images(count)
    preserving = (np.arange(count)[:, None] % 4 == 3) | (np.arange(4) == 0)
    negatives = np.stack([255 - images, images[..., ::-1], images[:, ::-1], images // 2], axis=1)
    return Examples.of(images, preserving)._replace(negatives=negatives, counts_as_negative=np.ones((count, 4), bool))


def examples_for(settings: MethodSettings, count: int = 0) -> Examples:
    count = count or max(IMAGES, settings.train.batch_size)
    return generated_examples(count) if settings.loss.objective == "crops" else Examples.of(generated_images(count))


def fresh_state(settings: MethodSettings) -> State:
    return devices.to_host(initialise(build_method(settings).phases[0], examples_for(settings, 1), np.uint32(0)))


def trainer(plan: Plan) -> Callable[[int], tuple[State, float]]:
    """A function that trains n steps further, and returns the state and their mean loss."""
    devices.prepare(plan.system)
    batch_size = plan.method.train.batch_size
    mesh = devices.mesh_for(batch_size, plan.system)
    (phase,) = build_method(plan.method).phases
    examples = examples_for(plan.method)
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


def operations_per_image(settings: MethodSettings) -> float:
    return per_image(build_method(settings).phases[0], SIDE)
