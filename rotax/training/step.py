"""The train step: a pure function of one device's share of a batch. Every collective but batch norm's is here."""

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

CROP_STREAM = 2**32 - 1  # Folding in n gives the n-th key of a split, so the crops take one that no batch reaches.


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


def _for_each(function: Callable[[Example], Any], rows: Examples, keys: Array, batch_key: Array) -> Any:
    rows = jax.tree.map(jnp.asarray, rows)

    def of_row(row: Any, key: Array) -> Any:
        values = to_float(row.inputs) if row.inputs.dtype == jnp.uint8 else row.inputs.astype(jnp.float32)
        return function(
            Example(values, row.preserving, row.labels, key, batch_key, row.negatives, row.counts_as_negative)
        )

    return jax.vmap(of_row)(rows, keys)


def views_of(phase: Phase, rows: Examples, keys: Array, batch_key: Array) -> tuple[Array, Labels]:
    """The views [B, V, ...] and labels [B, ...] of B examples, given a key for each."""
    return _for_each(phase.views, rows, keys, batch_key)


def initial_state(phase: Phase, rows: Examples, seed: Array) -> State:
    """Fresh variables for examples shaped like `rows`."""
    key = jax.random.fold_in(jax.random.key(seed), 0)
    views = views_of(phase, rows, jax.random.split(key, len(rows.inputs)), key)[0][0]
    variables = dict(phase.network.init(key, views, Training(jax.random.split(key, len(views)))))
    return State(jnp.int32(0), variables, build_optimizer(phase.train).init(variables["params"]))


def step_keys(seed: Array, step: Array) -> tuple[Array, Array]:
    """The key of the order of examples, and four for this step: views, dropout, the whole batch, and the loss."""
    root = jax.random.key(seed)
    return jax.random.fold_in(root, 1), jax.random.split(jax.random.fold_in(jax.random.fold_in(root, 2), step), 4)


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
    """The loss of the whole batch, given this device's `rows` and a step's four keys, and the new batch statistics."""
    view_key, dropout_key, batch_key, loss_key = keys
    batch_size = len(rows.inputs) * (lax.axis_size(axis) if axis else 1)
    network = sharing_rotations(phase.network) if phase.in_fours else phase.network

    def own_keys(key: Array, for_each_example: int = 1) -> Array:
        return _shard(jax.random.split(key, batch_size * for_each_example), axis)

    def run(network: nn.Module, views: Array, key: Array) -> tuple[dict[str, Any], Variables]:
        training = Training(own_keys(key, views.shape[1]), axis, dtype, rematerialise)
        return run_on_views(network, variables, views, training)

    views, labels = views_of(phase, rows, own_keys(view_key), batch_key)
    outputs, statistics = run(network, views, dropout_key)
    if phase.crops:
        crops = _for_each(phase.crops, rows, own_keys(view_key), batch_key)
        outputs["crops"], _ = run(for_half_the_side(network), crops, jax.random.fold_in(dropout_key, CROP_STREAM))
    if axis is not None:
        outputs, labels = lax.all_gather((outputs, labels), axis, tiled=True)
    return phase.loss(outputs, labels, Moment(progress, loss_key)), statistics


# By default a TPU rounds the factors of a float32 product to bfloat16, and a GPU to TF32.
@jax.default_matmul_precision("highest")
def train_step(
    phase: Phase,
    batch_size: int,
    axis: str | None,
    dtype: DTypeLike,
    state: State,
    feed: Feed,
    rematerialise: bool = False,
) -> tuple[State, Metrics]:
    """One update, given replicated arguments. Map it over `axis` with `shard_map` or `pmap`, or pass None."""
    order_key, keys = step_keys(feed.seed, state.step)
    rows = _shard(batch_rows(order_key, state.step, batch_size, feed.size), axis)
    examples = jax.tree.map(lambda column: column[rows], feed.examples)
    progress = state.step / feed.total_steps

    def objective(params: Variables) -> tuple[Array, tuple[Metrics, Variables]]:
        variables = state.variables | {"params": params}
        metrics, statistics = batch_metrics(phase, variables, examples, keys, progress, axis, dtype, rematerialise)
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
