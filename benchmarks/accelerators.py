"""Compiles each recipe's steps and the detector's encoder for a T4 and an H100, and lowers them for a TPU.

    python benchmarks/accelerators.py [csi:paper unicon:fast mask:fast patch:paper ...]

It needs no device, only the wheels that `gpu_compiler.py` names. Nothing is run. The images are CIFAR-10's 5,000 of
32 pixels. `mask` stands for stages I and II. A program that two recipes share is compiled once. The exit status is 1
if a program does not compile, or does not fit its GPU.
"""

import argparse
import functools
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.export
import numpy as np
from gpu_compiler import H100, OPTIONS, T4, Gpu, launches
from jax.sharding import Mesh, NamedSharding

from rotax.config.planning import make_plan
from rotax.methods.pretraining import self_supervised_phase
from rotax.methods.registry import METHODS, build_method
from rotax.plan import Plan
from rotax.scoring import extraction, mapping
from rotax.system.digests import digest
from rotax.system.machine import traced_for
from rotax.training import loop
from rotax.training.devices import trains_faster_in_bfloat16
from rotax.training.phase import Examples, Phase
from rotax.training.step import initial_state
from rotax.two_sides import stage_two
from rotax.two_sides.encoders import view_extractor
from rotax.two_sides.examples import training_examples

SIDE, IMAGES = 32, 5000
DETECTORS = {"auto": {}, "patch": {"network.image_size": 448}}

# From a mesh and the precision of training, to a jitted function and the shapes of its arguments.
Program = Callable[[Mesh, str], tuple[Any, tuple[Any, ...]]]


def steps(phase: Phase, examples: Examples, mesh: Mesh, precision: str) -> tuple[Any, tuple[Any, ...]]:
    feed = loop.make_feed(examples, total_steps=1, seed=0)
    state = jax.eval_shape(functools.partial(initial_state, phase), examples, feed.seed)
    return loop.mapped_steps(phase, phase.train.batch_size, mesh, jax.numpy.dtype(precision)), (state, feed, feed.size)


def encoding(plan: Plan, mesh: Mesh, precision: str) -> tuple[Any, tuple[Any, ...]]:
    extractor, side = build_method(plan.method).extractor, plan.method.network.image_size
    variables = jax.eval_shape(extractor.network.init, jax.random.key(0), np.zeros((1, side, side, 3), np.float32))
    images = np.zeros((extraction.chunk_size(extractor, side, "gpu"), side, side, 3), np.uint8)
    return mapping.mapped(extraction.of_rows(extractor), mesh), ((variables, np.uint32(0)), images)


def programs_of_the_mask(budget: str) -> Iterator[tuple[str, Program]]:
    estimation = make_plan({"method.name": "unicon", "method.rotation_aware": True, "budget": budget}).estimation
    first, second = estimation.stage_one, estimation.stage_two
    phase = self_supervised_phase(first)
    yield "stage I", functools.partial(steps, phase, Examples.of(np.zeros((IMAGES, SIDE, SIDE, 3), np.uint8)))
    features = extraction.feature_shapes(view_extractor(phase.network, second, first.augment), SIDE)["features"]
    table = Examples.of(np.zeros((IMAGES, 4, *features.shape[1:]), np.float16))
    yield "stage II", functools.partial(steps, stage_two.matching_phase(second, second.pools, 1), table)


def programs(method: str, budget: str) -> Iterator[tuple[str, Program]]:
    if method == "mask":
        yield from programs_of_the_mask(budget)
        return
    plan = make_plan({"method.name": method, "budget": budget}, DETECTORS.get(method, {}))
    if method in DETECTORS:
        yield "encoder", functools.partial(encoding, plan)
    side = plan.patches.size or SIDE
    one_example = training_examples(plan, np.zeros((1, side, side, 3), np.uint8))
    examples = jax.tree.map(lambda column: column.repeat(IMAGES, axis=0), one_example)
    for phase in build_method(plan.method).phases:
        yield phase.name, functools.partial(steps, phase, examples)


def lowered_for(gpu: Gpu, program: Program) -> jax.stages.Lowered:
    function, arguments = program(gpu.mesh, "bfloat16" if trains_faster_in_bfloat16(gpu) else "float32")
    on_the_gpu = NamedSharding(gpu.mesh, jax.P())
    shapes = jax.tree.map(lambda it: jax.ShapeDtypeStruct(it.shape, it.dtype, sharding=on_the_gpu), arguments)
    with traced_for("cuda"):
        return function.lower(*shapes)


def check(program: Program) -> tuple[list[str], bool]:
    """The cells of a program's row, and whether it fits both GPUs."""
    cells, fits = [], True
    for gpu in (T4, H100):
        compiled = lowered_for(gpu, program).compile(OPTIONS)
        needed = loop.bytes_needed(compiled)
        cells += [f"{needed / 1e9:.1f}", str(len(launches(compiled)))]
        fits &= needed <= gpu.memory
    with traced_for("tpu"):
        function, arguments = program(mapping.local_mesh(1), "bfloat16")
        jax.export.export(function, platforms=("tpu",))(*arguments)
    return cells, fits


def main() -> None:
    trained = ["mask", *(name for name in METHODS if METHODS[name].trains)]
    every_recipe = [f"{name}:{budget}" for budget in ("fast", "paper") for name in trained]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recipes", nargs="*", default=[*every_recipe, *(f"{name}:paper" for name in DETECTORS)])
    recipes, checked, failed = parser.parse_args().recipes, {}, []
    jax.config.update("jax_platforms", "cpu")  # The CUDA plugin then compiles without looking for a driver.
    jax.config.update("jax_enable_compilation_cache", False)
    print("| Recipe | Program | T4, GB | T4, launches | H100, GB | H100, launches |\n|---|---|--:|--:|--:|--:|")
    for recipe in recipes:
        for name, program in programs(*recipe.split(":")):
            try:
                identity = digest(lowered_for(T4, program).as_text())
                cells, fits = checked[identity] = checked.get(identity) or check(program)
            except Exception:  # The whole takes many minutes, so the others still get their turn.
                traceback.print_exc()
                cells, fits = ["failed"] * 4, False
            print(f"| {recipe} | {name} | {' | '.join(cells)} |", flush=True)
            failed += [] if fits else [f"{recipe} ({name})"]
    if failed:
        raise SystemExit(f"These do not compile, or are too large for a GPU: {', '.join(failed)}")


if __name__ == "__main__":
    main()
