"""Compiles each recipe's steps and the detector's encoder for a T4 and an H100, and lowers them for a TPU.

    python benchmarks/accelerators.py [csi:paper unicon:fast patch:paper ...]

It needs no device, only the wheels that `gpu_compiler.py` names. Nothing is run. The images are CIFAR-10's 5,000 of
32 pixels. The exit status is 1 if a program does not compile, or does not fit its GPU.
"""

import argparse
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.export
import numpy as np
from gpu_compiler import H100, OPTIONS, T4, Gpu, launches
from jax.sharding import Mesh, NamedSharding

from rotax.config.planning import make_plan
from rotax.methods.registry import METHODS, build_method
from rotax.plan import Plan
from rotax.scoring import extraction, mapping
from rotax.system.machine import traced_for
from rotax.training import loop
from rotax.training.phase import Examples, Phase
from rotax.training.step import initial_state
from rotax.two_sides.examples import training_examples
from rotax.workdir.precision import trains_faster_in_bfloat16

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


def programs(method: str, budget: str) -> Iterator[tuple[str, Program]]:
    plan = make_plan({"method.name": method, "budget": budget}, DETECTORS.get(method, {}))
    if method in DETECTORS:
        yield "encoder", functools.partial(encoding, plan)
    side = plan.patches.size or SIDE
    one_example = training_examples(plan, np.zeros((1, side, side, 3), np.uint8))
    examples = jax.tree.map(lambda column: column.repeat(IMAGES, axis=0), one_example)
    for phase in build_method(plan.method).phases:
        yield phase.name, functools.partial(steps, phase, examples)


def compiled_for(gpu: Gpu, program: Program) -> jax.stages.Compiled:
    function, arguments = program(gpu.mesh, "bfloat16" if trains_faster_in_bfloat16(gpu) else "float32")
    on_the_gpu = NamedSharding(gpu.mesh, jax.P())
    shapes = jax.tree.map(lambda it: jax.ShapeDtypeStruct(it.shape, it.dtype, sharding=on_the_gpu), arguments)
    return function.lower(*shapes).compile(OPTIONS)


def check(program: Program) -> tuple[list[str], bool]:
    """The cells of a program's row, and whether it fits both GPUs."""
    cells, fits = [], True
    for gpu in (T4, H100):
        with traced_for("cuda"):
            compiled = compiled_for(gpu, program)
        needed = loop.bytes_needed(compiled)
        cells += [f"{needed / 1e9:.1f}", str(len(launches(compiled)))]
        fits &= needed <= gpu.memory
    with traced_for("tpu"):
        function, arguments = program(mapping.local_mesh(1), "bfloat16")
        jax.export.export(function, platforms=("tpu",))(*arguments)
    return cells, fits


def main() -> None:
    every_recipe = [f"{name}:{budget}" for name in METHODS for budget in ("paper", "fast") if METHODS[name].trains]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recipes", nargs="*", default=[*every_recipe, *(f"{name}:paper" for name in DETECTORS)])
    recipes, too_large = parser.parse_args().recipes, []
    jax.config.update("jax_platforms", "cpu")  # The CUDA plugin then compiles without looking for a driver.
    jax.config.update("jax_enable_compilation_cache", False)
    print("| Recipe | Program | T4, GB | T4, launches | H100, GB | H100, launches |\n|---|---|--:|--:|--:|--:|")
    for recipe in recipes:
        for name, program in programs(*recipe.split(":")):
            cells, fits = check(program)
            print(f"| {recipe} | {name} | {' | '.join(cells)} |", flush=True)
            too_large += [] if fits else [recipe]
    if too_large:
        raise SystemExit(f"Too large for a GPU: {', '.join(too_large)}")


if __name__ == "__main__":
    main()
