"""The one training loop: the step mapped over the devices, with many steps queued at a time."""

import contextlib
import functools
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from clu.metrics import Average
from jax.sharding import Mesh
from jax.typing import DTypeLike

from rotax.errors import RunError
from rotax.networks.layers import Variables
from rotax.system import machine
from rotax.system.chunks import take_rows
from rotax.system.progress import Progress, duration, say
from rotax.training import devices
from rotax.training.activations import shapes_of
from rotax.training.journal import Journal
from rotax.training.phase import Examples, Metrics, Phase
from rotax.training.settings import Optimisation, System
from rotax.training.step import Feed, State, initial_state, train_step

Averages = dict[str, Average]
HISTORY_POINTS = 200
SECONDS_PER_DISPATCH = 1.0
LONG_SECONDS = 3600
PROFILED_STEPS = 5
ROOMY_SHARE = 0.8  # A step that would take more of the memory is rematerialised.

_initial_state = jax.jit(initial_state, static_argnums=0)


def batch_size_for(train: Optimisation, count: int) -> int:
    """A set smaller than the batch is taken whole, or nearly: a multiple of 8 divides among most hardware."""
    if count >= train.batch_size:
        return train.batch_size
    return count - count % 8 if count >= 8 else count


def total_steps_for(train: Optimisation, count: int) -> int:
    return train.steps or math.ceil(train.epochs * count / batch_size_for(train, count))


def snapshot_steps(train: Optimisation, total: int) -> set[int]:
    return {math.ceil(total * (index + 1) / train.snapshots) for index in range(train.snapshots)}


@functools.lru_cache(maxsize=16)
def mapped_step(
    phase: Phase, batch_size: int, mesh: Mesh, dtype: DTypeLike, rematerialise: bool = False
) -> Callable[[State, Feed], tuple[State, Metrics]]:
    """`train_step` over the devices of a mesh. It uses up the state that it is given."""
    step = functools.partial(train_step, phase, batch_size, devices.AXIS, dtype, rematerialise=rematerialise)
    return jax.jit(jax.shard_map(step, mesh=mesh, in_specs=jax.P(), out_specs=jax.P()), donate_argnums=0)


def dispatch(step: Callable[[State], tuple[State, Metrics]], state: State, count: int) -> tuple[State, Averages]:
    """The state `count` steps on, and the mean of each metric. An accelerator never waits for the host between them."""
    measured = []
    for _ in range(count):
        state, metrics = step(state)
        if jax.default_backend() == "cpu":  # Its devices share their threads, which queued collectives would use up.
            jax.block_until_ready(metrics)
        measured.append(metrics)
    totals = jax.tree.map(lambda *values: np.sum(values), *devices.to_host(measured))
    return state, {name: Average(total, np.int32(count)) for name, total in totals.items()}


def make_feed(examples: Examples, total_steps: int, seed: int) -> Feed:
    """Small sets are padded to a power of two, so that classes of unequal size share a compilation."""
    count = len(examples.inputs)
    if examples.nbytes < 2**27:
        padded = 2 ** math.ceil(math.log2(count))
        examples = take_rows(examples, np.arange(padded) % count)
    return Feed(examples, np.int32(count), np.int32(total_steps), np.uint32(seed))  # type: ignore[arg-type]


@contextlib.contextmanager
def _deferred_stop() -> Iterator[list[int]]:
    """Notes SIGTERM and SIGINT, so that the loop can save before it stops. A second one acts at once."""
    received: list[int] = []
    in_main_thread = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT) if in_main_thread}

    def note(number: int, _: object) -> None:
        received.append(number)
        signal.signal(number, handlers[signal.Signals(number)] or signal.SIG_DFL)

    for number in handlers:
        signal.signal(number, note)
    try:
        yield received
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)
    if received:
        say("Stopped. An experiment carries on from its last checkpoint when the same command is run again.")
        raise KeyboardInterrupt if received[0] == signal.SIGINT else SystemExit(128 + received[0])


def train(
    phase: Phase,
    examples: Examples,
    seed: int,
    system: System,
    journal: Journal,
    previous: Variables | None = None,
    quiet: bool = False,
) -> Variables:
    """Trains a phase to its end, from the journal's newest checkpoint if it has one, and returns its variables."""
    batch_size = batch_size_for(phase.train, len(examples.inputs))
    total = total_steps_for(phase.train, len(examples.inputs))
    first_row = take_rows(examples, slice(1))
    state = journal.resume(jax.device_get(_initial_state(phase, first_row, np.uint32(seed))))
    if phase.start and state.step == 0:
        state = state._replace(variables=phase.start(state.variables, previous or {}, examples))
    state = devices.as_on_first_host(state)
    if state.step == total:
        return state.variables

    precision = system.precision.replace("auto", "float32")
    mesh, inputs = devices.mesh_for(batch_size, system), examples.inputs
    shapes = shapes_of(phase, inputs.shape[1:], inputs.dtype)
    views = batch_size * shapes.views
    needed = shapes.step_bytes(batch_size, mesh.size, precision) + examples.nbytes
    is_tight = needed > ROOMY_SHARE * (machine.device_bytes() or machine.host_bytes())
    rematerialise = devices.on_any_host(is_tight or system.rematerialise)
    if not quiet:
        journal.describe(phase, state)
        plan = f"{total} steps of {batch_size} source images ({views} views) on {mesh.size} device(s)"
        manner = f"in {precision}, rematerialised" if rematerialise else f"in {precision}"
        say(f"{phase.name}: {plan} {manner}; compiling")
    remedy = (
        f"A step holds {views} views of {batch_size} images: lower train.batch_size (or stage I's, or stage2.views), "
        "or set system.rematerialise."
    )
    with devices.explain_out_of_memory(remedy):
        step = mapped_step(phase, batch_size, mesh, jnp.dtype(precision), rematerialise)
        state, feed = devices.replicate((state, make_feed(examples, total, seed)), mesh)
        return _run(phase, lambda state: step(state, feed), state, total, system, journal)


def _check_finite(phase: Phase, values: Any, step: int) -> None:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(values)):
        raise RunError(
            f"{phase.name} diverged: the loss or a weight is not finite by step {step}. The last good "
            "checkpoint is kept. Lower train.learning_rate (or stage I's or II's own)."
        )


def _run(
    phase: Phase,
    take_step: Callable[[State], tuple[State, Metrics]],
    state: State,
    total: int,
    system: System,
    journal: Journal,
) -> Variables:
    step = first_step = int(devices.to_host(state.step))
    snapshots, interval = snapshot_steps(phase.train, total), _history_interval(total)
    pending: Averages = {}
    count, saved_at = 1, time.monotonic()
    with _deferred_stop() as signals, Progress(phase.name, total, "steps", step) as progress:
        while step < total:
            # The first step compiles, so the second dispatch is the first that shows the speed.
            is_second = step == first_step + 1
            is_profiled = is_second and system.profile
            # A dispatch must end at each point of the history and at each snapshot.
            next_snapshot = min(later for later in snapshots if later > step)
            count = min(PROFILED_STEPS if is_profiled else count, interval - step % interval, next_snapshot - step)
            with journal.profiling() if is_profiled else contextlib.nullcontext():
                started = time.monotonic()
                state, means = dispatch(take_step, state, count)
                seconds_per_step = (time.monotonic() - started) / count
            if is_second:
                _announce_estimate(phase.name, seconds_per_step * (total - step))
            if step == first_step:
                progress.restart_clock()
            step += count
            _check_finite(phase, means, step)
            pending = {name: mean.merge(pending[name]) if pending else mean for name, mean in means.items()}
            progress.advance(count, f"loss {float(pending['loss'].compute()):.3f}")
            if step % interval == 0 or step == total:
                journal.record(step, {name: float(mean.compute()) for name, mean in pending.items()})
                pending = {}
            # Only the size of a dispatch follows the clock. It changes no result, but the hosts must agree on it.
            count = int(devices.as_on_first_host(np.int32(max(SECONDS_PER_DISPATCH / seconds_per_step, 1))))
            stopping = devices.on_any_host(bool(signals))
            if stopping or step in snapshots or time.monotonic() - saved_at >= system.checkpoint_seconds:
                _check_finite(phase, on_host := devices.to_host(state), step)
                journal.save(on_host, total, snapshots)
                saved_at = time.monotonic()
            if stopping:
                signals.append(signal.SIGTERM)
                break
    return devices.to_host(state.variables)


def _history_interval(total: int) -> int:
    """Steps between points of the history. A short run averages over up to ten, so that its curve is not all noise."""
    return max(total // HISTORY_POINTS, min(total // 20, 10), 1)


def _announce_estimate(name: str, seconds: float) -> None:
    if seconds > LONG_SECONDS:
        say(
            f"{name}: about {duration(seconds)} at the measured speed, for each class and seed. The smaller budgets "
            "are fast (one GPU), cpu (minutes on two cores) and smoke: add :cpu to the config's name."
        )
    elif seconds > 10:
        say(f"{name}: about {duration(seconds)} at the measured speed.")
