"""The one training loop: calls of many steps each, mapped over the devices, with checkpoints between them."""

import contextlib
import functools
import math
import signal
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.typing import DTypeLike

from rotax.errors import RunError
from rotax.networks.layers import Training, Variables
from rotax.system import machine
from rotax.system.chunks import take_rows
from rotax.system.process import deferring_signals, release_freed_memory
from rotax.system.progress import Progress, duration, say
from rotax.training import devices
from rotax.training.journal import Journal
from rotax.training.phase import Examples, Phase
from rotax.training.settings import Optimisation, System
from rotax.training.step import MOST_STEPS, Feed, State, initial_state, train_steps

# Uses up a state, and returns the state so many steps on, with each step's metrics.
Advance = Callable[[State, int], tuple[State, dict[str, np.ndarray]]]

SECONDS_PER_CALL = 1.0
LONG_SECONDS = 3600
PROFILED_STEPS = 5
ROOMY_SHARE = 0.8  # A step that would take more of the memory is rematerialised.
BRIEF_VALUES = 2**25  # A phase that reads fewer input values in all takes a CPU less time than compiling its step.

# These halve the time to compile, and a step then takes a third longer. Later versions have only the newer emitters.
_OLDER_EMITTERS = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
_HURRIED = {"xla_backend_optimization_level": 1, **_OLDER_EMITTERS}
_UNOPTIMISED = _HURRIED | {"xla_backend_optimization_level": 0}

# It runs once, and optimising it would take ten times as long as all the rest.
initialise = jax.jit(initial_state, static_argnums=0, compiler_options=_UNOPTIMISED)


def batch_size_for(train: Optimisation, count: int) -> int:
    """A set smaller than the batch is taken whole, or nearly: a multiple of 8 divides among most hardware."""
    if count >= train.batch_size:
        return train.batch_size
    return count - count % 8 if count >= 8 else count


def total_steps_for(train: Optimisation, count: int) -> int:
    return train.steps or math.ceil(train.epochs * count / batch_size_for(train, count))


def snapshot_steps(train: Optimisation, total: int) -> set[int]:
    return {math.ceil(total * (index + 1) / train.snapshots) for index in range(train.snapshots)}


def make_feed(examples: Examples, total_steps: int, seed: int) -> Feed:
    """Small sets are padded to a power of two, so that classes of unequal size share a compilation."""
    count = len(examples.inputs)
    if examples.nbytes < 2**27:
        padded = 2 ** math.ceil(math.log2(count))
        examples = take_rows(examples, np.arange(padded) % count)
    return Feed(examples, np.int32(count), np.int32(total_steps), np.uint32(seed))  # type: ignore[arg-type]


@functools.lru_cache(maxsize=16)
def mapped_steps(
    phase: Phase, batch_size: int, mesh: Mesh, dtype: DTypeLike, rematerialise: bool = False, hurry: bool = False
) -> jax.stages.Wrapped:
    """`train_steps` over the devices of a mesh, as a function of the state, the feed and the count."""
    axis = devices.AXIS if mesh.size > 1 else None  # XLA would keep a lone device's collectives, as copies.
    steps = functools.partial(train_steps, phase, batch_size, Training(None, axis, dtype, rematerialise))
    mapped = jax.shard_map(steps, mesh=mesh, in_specs=jax.P(), out_specs=jax.P())
    return jax.jit(mapped, donate_argnums=0, compiler_options=_HURRIED if hurry else None)


def bytes_needed(program: jax.stages.Compiled) -> int:
    """On each device, by the compiler's own count."""
    memory: Any = program.memory_analysis()
    return int(memory.argument_size_in_bytes + memory.temp_size_in_bytes)


def _fits(steps: jax.stages.Wrapped, *arguments: Any) -> bool:
    """The program that it compiles is kept for the first call."""
    try:
        needed = bytes_needed(steps.lower(*arguments).compile())
    except jax.errors.JaxRuntimeError as error:
        if devices.is_out_of_memory(error):  # A TPU's compiler refuses a program that is too large.
            return False
        raise
    return needed <= ROOMY_SHARE * (machine.device_bytes() or machine.host_bytes())


def compile_steps(phase: Phase, state: State, feed: Feed, batch_size: int, mesh: Mesh, system: System) -> Advance:
    """For a state and a feed that are replicated on the mesh."""
    dtype = jnp.dtype(system.precision.replace("auto", "float32"))
    values = int(devices.to_host(feed.total_steps)) * batch_size * math.prod(feed.examples.inputs.shape[1:])
    optimises = not jax.config.values.get("jax_disable_most_optimizations")
    hurry = optimises and jax.default_backend() == "cpu" and values < BRIEF_VALUES
    steps = mapped_steps(phase, batch_size, mesh, dtype, system.rematerialise, hurry)
    if not system.rematerialise and devices.on_any_host(not _fits(steps, state, feed, np.int32(1))):
        say(f"{phase.name}: memory is short, so any ResNet blocks are rematerialised, which is slower.")
        steps = mapped_steps(phase, batch_size, mesh, dtype, rematerialise=True, hurry=hurry)
    release_freed_memory()  # The compiler's, which may be as much as the steps will take.
    # The first call leaves small blocks behind its scratch space, so that the second's does not fit in the same place.
    release_once = functools.cache(release_freed_memory)

    def advance(state: State, count: int) -> tuple[State, dict[str, np.ndarray]]:
        state, metrics = steps(state, feed, np.int32(count))
        metrics = take_rows(devices.to_host(metrics), slice(count))
        release_once()
        return state, metrics

    return advance


def train(
    phase: Phase,
    examples: Examples,
    seed: int,
    system: System,
    journal: Journal,
    previous: Variables | None = None,
    quiet: bool = False,
) -> Variables:
    """Trains a phase to its end, from the journal's newest checkpoint if any, and returns its variables."""
    batch_size = batch_size_for(phase.train, len(examples.inputs))
    total = total_steps_for(phase.train, len(examples.inputs))
    state = devices.as_on_first_host(_first_state(phase, examples, seed, journal, previous or {}))
    if state.step == total:
        return state.variables

    mesh = devices.mesh_for(batch_size, system)
    journal.describe(state.variables["params"])
    if not quiet:
        precision = system.precision.replace("auto", "float32")
        say(f"{phase.name}: {total} steps of {batch_size} source images on {mesh.size} device(s) in {precision}")
    # The first host's checkpoint needs every host to finish its call.
    keeps_checkpoints = devices.on_any_host(journal.folder is not None)
    remedy = (
        f"A step holds the views of {batch_size} images: lower train.batch_size (or stage I's, or stage2.views), "
        "or set system.rematerialise."
    )
    with devices.explain_out_of_memory(remedy):
        state, feed = devices.replicate((state, make_feed(examples, total, seed)), mesh)
        advance = compile_steps(phase, state, feed, batch_size, mesh, system)
        # This repeats only if a host program's own handler takes a signal and lets the work go on.
        while devices.to_host(state.step) < total:
            with contextlib.ExitStack() as stack:
                signals = stack.enter_context(deferring_signals()) if keeps_checkpoints else []
                state = _run(phase, advance, state, total, system, journal, signals)
        return devices.to_host(state.variables)


def _first_state(phase: Phase, examples: Examples, seed: int, journal: Journal, previous: Variables) -> State:
    arguments = (phase, take_rows(examples, slice(1)), np.uint32(seed))
    if resumed := journal.resume(like=initialise.eval_shape(*arguments)):
        return resumed
    fresh = devices.to_host(initialise(*arguments))
    return fresh._replace(variables=phase.start(fresh.variables, previous, examples)) if phase.start else fresh


def _run(
    phase: Phase, advance: Advance, state: State, total: int, system: System, journal: Journal, signals: list[int]
) -> State:
    """Trains until step `total`, or until a signal has been received and a checkpoint saved."""
    step = first_step = int(devices.to_host(state.step))
    snapshots = snapshot_steps(phase.train, total)
    seconds_per_call = min(SECONDS_PER_CALL, system.checkpoint_seconds)  # No checkpoint can be saved within a call.
    count, saved_at, stopping = 1, time.monotonic(), False
    with Progress(phase.name, total, "steps", step) as progress:
        while step < total and not stopping:
            # The first step warms up, so the second call is the first that shows the speed.
            is_second = step == first_step + 1
            is_profiled = is_second and system.profile
            next_snapshot = min(later for later in snapshots if later > step)
            count = min(PROFILED_STEPS if is_profiled else count, next_snapshot - step)
            with journal.profiling() if is_profiled else contextlib.nullcontext():
                started = time.perf_counter()
                state, metrics = advance(state, count)
                seconds_per_step = (time.perf_counter() - started) / count
            if is_second:
                _warn_if_long(phase.name, seconds_per_step * (total - step))
            _check_finite(phase, metrics, step + count)
            journal.record(metrics, step, total)
            progress.advance(count, f"loss {metrics['loss'].mean():.3f}")
            step += count

            stopping = devices.on_any_host(bool(signals))
            if stopping or step in snapshots or time.monotonic() - saved_at >= system.checkpoint_seconds:
                on_host = devices.to_host(state)
                _check_finite(phase, on_host, step)
                journal.save(on_host, total, snapshots)
                saved_at = time.monotonic()
            # Only the length of a call follows the clock. It changes no result, but the hosts must agree on it.
            fitting = np.clip(seconds_per_call / seconds_per_step, 1, MOST_STEPS)
            count = int(devices.as_on_first_host(np.int32(fitting)))
    if stopping:
        say(f"Saved {phase.name} at step {step}. The same command carries on from there.")
        signals.append(signal.SIGTERM)  # Only the first is raised, so this stops a host that received none.
    return state


def _check_finite(phase: Phase, values: Any, step: int) -> None:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(values)):
        raise RunError(
            f"{phase.name} diverged: the loss or a weight is not finite by step {step}. The last good "
            "checkpoint is kept. Lower train.learning_rate (or stage I's or II's own)."
        )


def _warn_if_long(name: str, seconds: float) -> None:
    if seconds > LONG_SECONDS:
        say(
            f"{name}: about {duration(seconds)} at the measured speed, for each class and seed. The smaller budgets "
            "are fast (one GPU), cpu (minutes on two cores) and smoke: add :cpu to the config's name."
        )
