"""The train step: a pure function of one device's share of a batch. Every collective but batch norm's is here.

Every random key follows from the seed, the step and the example's place in the whole batch. So the number of devices
changes only the rounding, and resuming needs only the step's number. Stored checkpoints rely on the order of the draws.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.typing import DTypeLike

from rotax.networks.equivariant import sharing_rotations
from rotax.networks.heads import for_half_the_side
from rotax.networks.layers import Training, Variables, run_on_views
from rotax.training.batches import batch_rows
from rotax.training.optimizers import build_optimizer, learning_rate
from rotax.training.phase import Example, Examples, Labels, Metrics, Moment, Phase
from rotax.transforms.views import to_float

MOST_STEPS = 256  # In one call of `train_steps`.
# Folding in n gives the n-th key of a split, so the crops' dropout takes one that no batch reaches.
CROP_STREAM = 2**32 - 1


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


def for_each_example(function: Callable[[Example], Any], rows: Examples, keys: Array, batch_key: Array) -> Any:
    rows = jax.tree.map(jnp.asarray, rows)

    def of_row(row: Any, key: Array) -> Any:
        values = to_float(row.inputs) if row.inputs.dtype == jnp.uint8 else row.inputs.astype(jnp.float32)
        optional = (row.negatives, row.counts_as_negative, row.probabilities)
        return function(Example(values, row.preserving, row.labels, key, batch_key, *optional))

    return jax.vmap(of_row)(rows, keys)


def views_of(phase: Phase, rows: Examples, keys: Array, batch_key: Array) -> tuple[Array, Labels]:
    """The views [B, V, ...] and labels [B, ...] of B examples, given a key for each."""
    return for_each_example(phase.views, rows, keys, batch_key)


def initial_state(phase: Phase, rows: Examples, seed: Array) -> State:
    """Fresh variables for examples shaped like `rows`."""
    key = jax.random.fold_in(jax.random.key(seed), 0)
    views = views_of(phase, rows, jax.random.split(key, len(rows.inputs)), key)[0][0]
    variables = dict(phase.network.init(key, views, Training(jax.random.split(key, len(views)))))
    return State(jnp.int32(0), variables, build_optimizer(phase.train).init(variables["params"]))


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


def batch_metrics(
    phase: Phase,
    variables: Variables,
    rows: Examples,
    keys: Array,
    progress: Array,
    axis: str | None = None,
    dtype: DTypeLike = jnp.float32,
    rematerialise: bool = False,
) -> tuple[Metrics, Variables]:
    """The loss of the whole batch, given this device's `rows` and a step's four keys, and new batch statistics."""
    view_key, dropout_key, batch_key, loss_key = keys
    batch_size = len(rows.inputs) * (lax.axis_size(axis) if axis else 1)
    network = sharing_rotations(phase.network) if phase.in_fours else phase.network

    def own_keys(key: Array, per_example: int = 1) -> Array:
        return _shard(jax.random.split(key, batch_size * per_example), axis)

    def run(network: nn.Module, views: Array, key: Array) -> tuple[dict[str, Any], Variables]:
        training = Training(own_keys(key, views.shape[1]), axis, dtype, rematerialise)
        return run_on_views(network, variables, views, training)

    views, labels = views_of(phase, rows, own_keys(view_key), batch_key)
    outputs, statistics = run(network, views, dropout_key)
    if phase.crops:
        crops = for_each_example(phase.crops, rows, own_keys(view_key), batch_key)
        outputs["crops"], _ = run(for_half_the_side(network), crops, jax.random.fold_in(dropout_key, CROP_STREAM))
    if axis is not None:
        outputs, labels = lax.all_gather((outputs, labels), axis, tiled=True)
    return phase.loss(outputs, labels, Moment(progress, loss_key)), statistics


# By default a TPU rounds the factors of a float32 product to bfloat16, and a GPU to TF32.
@jax.default_matmul_precision("highest")
def train_step(
    phase: Phase,
    state: State,
    feed: Feed,
    draw: Draw,
    axis: str | None = None,
    dtype: DTypeLike = jnp.float32,
    rematerialise: bool = False,
) -> tuple[State, Metrics]:
    """One update, given replicated arguments. Map it over `axis` with `shard_map` or `pmap`, or pass None."""
    rows = _shard(draw.rows, axis)
    examples = jax.tree.map(lambda column: column[rows], feed.examples)
    progress = state.step / feed.total_steps

    def objective(params: Variables) -> tuple[Array, tuple[Metrics, Variables]]:
        variables = state.variables | {"params": params}
        metrics, statistics = batch_metrics(phase, variables, examples, draw.keys, progress, axis, dtype, rematerialise)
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


def train_steps(
    step: Callable[[State, Feed, Draw], tuple[State, Metrics]],
    batch_size: int,
    state: State,
    feed: Feed,
    count: Array,
) -> tuple[State, Metrics]:
    """The state after `count` calls of `step`, and metrics [MOST_STEPS] of which the first `count` are filled.

    The count is traced, so that one program serves calls of any length, and gives the same result for any.
    """
    # Shuffling is a loop of small operations, so it runs once for all the steps.
    draws = jax.vmap(functools.partial(draw_for, feed, batch_size))(state.step + jnp.arange(MOST_STEPS))

    @jax.jit  # So that it is traced once, for both its shapes and the loop.
    def step_at(index: Array, state: State) -> tuple[State, Metrics]:
        return step(state, feed, Draw(draws.rows[index], draws.keys[index]))

    def advance(index: Array, carried: tuple[State, Array]) -> tuple[State, Array]:
        state, logged = carried
        state, metrics = step_at(index, state)
        return state, logged.at[:, index].set(jnp.stack(list(metrics.values())))

    first = jnp.int32(0)
    _, names = jax.eval_shape(step_at, first, state)
    state, logged = lax.fori_loop(first, count, advance, (state, jnp.zeros((len(names), MOST_STEPS))))
    return state, dict(zip(names, logged, strict=True))
