"""The train step: a pure function of one device's share of a batch. Every collective but batch norm's is here.

Every random key follows from the seed, the step and the example's place in the whole batch. So the number of devices
changes only the rounding, and resuming needs only the step's number. Stored checkpoints rely on the order of the draws.
"""

import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from rotax.networks.equivariant import sharing_rotations
from rotax.networks.heads import for_half_the_side
from rotax.networks.layers import Training, Variables, run_on_views
from rotax.system.chunks import take_rows
from rotax.system.machine import platform_traced_for
from rotax.training.batches import batch_rows
from rotax.training.optimizers import build_optimizer, learning_rate
from rotax.training.phase import Example, Examples, Labels, Metrics, Moment, Phase
from rotax.transforms.views import to_float

MOST_STEPS = 256  # In one call of `train_steps`.
# Folding in n gives the n-th key of a split, so the crops' dropout takes one that no batch reaches.
CROP_STREAM = 2**32 - 1
MOST_VIEW_BYTES = 2**27  # That a GPU makes ahead of their steps.


class State(NamedTuple):
    step: Array
    variables: Variables
    optimizer: Any


class Feed(NamedTuple):
    """What differs between classes and seeds. All of it is traced, so they share one compilation."""

    examples: Examples  # May be padded past `size`.
    size: Array
    total_steps: Array
    seed: Array


class Draw(NamedTuple):
    """A step's random choices. They follow from the seed and the step's number alone."""

    rows: Array  # [batch size], of the examples.
    keys: Array  # [4], for the views, dropout, the whole batch, and the loss.


class Batch(NamedTuple):
    """One device's share of a step's inputs."""

    views: Array  # [B, V, ...]
    labels: Labels  # Each [B, ...].
    crops: Array | None
    keys: Array  # The step's four.


def draw_for(feed: Feed, batch_size: int, step: Array) -> Draw:
    root = jax.random.key(feed.seed)
    order_key, steps_key = jax.random.fold_in(root, 1), jax.random.fold_in(root, 2)
    rows = batch_rows(order_key, step, batch_size, feed.size)
    return Draw(rows, jax.random.split(jax.random.fold_in(steps_key, step), 4))


def _shard(batch: Array, axis: str | None) -> Array:
    """This device's rows of a replicated batch."""
    if axis is None:
        return batch
    return batch.reshape(lax.axis_size(axis), -1, *batch.shape[1:])[lax.axis_index(axis)]


def _own_keys(key: Array, count: int, axis: str | None) -> Array:
    """This device's `count` keys, of a split for the whole batch."""
    return _shard(jax.random.split(key, count * (lax.axis_size(axis) if axis else 1)), axis)


def batch_of(phase: Phase, rows: Examples, keys: Array, axis: str | None = None) -> Batch:
    """From this device's examples, and a step's four keys."""
    view_key, _, batch_key, _ = keys

    def of_row(row: Any, key: Array) -> tuple[Array, Labels, Array | None]:
        values = to_float(row.inputs) if row.inputs.dtype == jnp.uint8 else row.inputs.astype(jnp.float32)
        optional = (row.negatives, row.counts_as_negative, row.probabilities)
        example = Example(values, row.preserving, row.labels, key, batch_key, *optional)
        return *phase.views(example), phase.crops(example) if phase.crops else None

    own_keys = _own_keys(view_key, len(rows.inputs), axis)
    return Batch(*jax.vmap(of_row)(jax.tree.map(jnp.asarray, rows), own_keys), keys)


def drawn_batch(phase: Phase, feed: Feed, draw: Draw, axis: str | None = None) -> Batch:
    rows = _shard(draw.rows, axis)
    return batch_of(phase, jax.tree.map(lambda column: column[rows], feed.examples), draw.keys, axis)


def initial_state(phase: Phase, rows: Examples, seed: Array) -> State:
    """Fresh variables for examples shaped like `rows`."""
    key = jax.random.fold_in(jax.random.key(seed), 0)
    views = batch_of(phase, rows, jax.random.split(key, 4)).views[0]
    variables = dict(phase.network.init(key, views, Training(jax.random.split(key, len(views)))))
    return State(jnp.int32(0), variables, build_optimizer(phase.train).init(variables["params"]))


def _metrics(
    phase: Phase, variables: Variables, batch: Batch, progress: Array, manner: Training
) -> tuple[Metrics, Variables]:
    _, dropout_key, _, loss_key = batch.keys
    network = sharing_rotations(phase.network) if phase.in_fours else phase.network

    def run(network: nn.Module, views: Array, key: Array) -> tuple[dict[str, Any], Variables]:
        keys = _own_keys(key, len(views) * views.shape[1], manner.axis)
        return run_on_views(network, variables, views, manner._replace(keys=keys))

    (outputs, statistics), labels = run(network, batch.views, dropout_key), batch.labels
    if batch.crops is not None:
        outputs["crops"], _ = run(for_half_the_side(network), batch.crops, jax.random.fold_in(dropout_key, CROP_STREAM))
    if manner.axis:
        outputs, labels = lax.all_gather((outputs, labels), manner.axis, tiled=True)
    return phase.loss(outputs, labels, Moment(progress, loss_key)), statistics


def batch_metrics(
    phase: Phase, variables: Variables, rows: Examples, keys: Array, progress: Array
) -> tuple[Metrics, Variables]:
    """The loss of some examples on one device, given a step's four keys, and new batch statistics."""
    return _metrics(phase, variables, batch_of(phase, rows, keys), progress, Training())


def train_step(phase: Phase, state: State, batch: Batch, total_steps: Array, manner: Training) -> tuple[State, Metrics]:
    """One update of a replicated state. Map it over `manner.axis`, if any, with `shard_map` or `pmap`."""
    progress, axis = state.step / total_steps, manner.axis

    def objective(params: Variables) -> tuple[Array, tuple[Metrics, Variables]]:
        metrics, statistics = _metrics(phase, state.variables | {"params": params}, batch, progress, manner)
        return metrics["loss"], (metrics, statistics)

    params = state.variables["params"]
    # JAX sums the gradient of a replicated argument over the devices by itself. Marking the parameters as varying
    # turns that off, so that the mean below is the only reduction and the gradient keeps its scale.
    varying = params if axis is None else lax.pcast(params, axis, to="varying")
    gradients, (metrics, statistics) = jax.grad(objective, has_aux=True)(varying)
    if axis is not None:
        gradients, metrics = lax.pmean((gradients, metrics), axis)
    updates, optimizer = build_optimizer(phase.train).update(gradients, state.optimizer, params)
    params = optax.apply_updates(params, optax.tree.scale(learning_rate(phase.train, progress), updates))
    return State(state.step + 1, state.variables | statistics | {"params": params}, optimizer), metrics


# By default a TPU rounds the factors of a float32 product to bfloat16, and a GPU to TF32.
@jax.default_matmul_precision("highest")
def train_steps(
    phase: Phase, batch_size: int, manner: Training, state: State, feed: Feed, count: Array
) -> tuple[State, Metrics]:
    """The state after `count` steps, and metrics [MOST_STEPS] of which the first `count` are filled.

    The count is traced, so that one program serves calls of any length, and gives the same result for any.
    """
    # Shuffling is a loop of small operations, so it runs once for all the steps.
    draws = jax.vmap(functools.partial(draw_for, feed, batch_size))(state.step + jnp.arange(MOST_STEPS))
    # Under `jit` these are traced once, for both their shapes and the loop.
    batch_at = jax.jit(lambda index: drawn_batch(phase, feed, Draw(draws.rows[index], draws.keys[index]), manner.axis))
    step = jax.jit(lambda state, batch: train_step(phase, state, batch, feed.total_steps, manner))
    first = jnp.int32(0)
    like = batch_at(first)
    _, names = jax.eval_shape(step, state, like)
    # Views take many small kernels, and on a GPU each launch costs more than its work. So it makes many steps' at once.
    at_once = int(np.clip(MOST_VIEW_BYTES // like.views.nbytes, 1, 32)) if platform_traced_for() == "gpu" else 1

    def advance(index: Array, batch: Batch, state: State, logged: Array) -> tuple[State, Array]:
        state, metrics = step(state, batch)
        return state, logged.at[:, index].set(jnp.stack(list(metrics.values())))

    def advance_group(group: Array, carried: tuple[State, Array]) -> tuple[State, Array]:
        if at_once == 1:
            return advance(group, batch_at(group), *carried)
        start = group * at_once
        batches = jax.vmap(batch_at)(start + jnp.arange(at_once))

        def advance_one(index: Array, carried: tuple[State, Array]) -> tuple[State, Array]:
            return advance(start + index, take_rows(batches, index), *carried)

        return lax.fori_loop(first, jnp.minimum(at_once, count - start), advance_one, carried)

    state, logged = lax.fori_loop(
        first, -(-count // at_once), advance_group, (state, jnp.zeros((len(names), MOST_STEPS)))
    )
    return state, dict(zip(names, logged, strict=True))
