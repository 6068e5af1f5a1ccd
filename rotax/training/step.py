"""The train step: a pure function of one device's share of a batch. Every collective but batch norm's is here."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.typing import DTypeLike

from rotax.networks.equivariant import sharing_rotations
from rotax.networks.layers import Training, Variables, run_on_views
from rotax.training.batches import batch_rows
from rotax.training.optimizers import build_optimizer, learning_rate
from rotax.training.phase import Example, Examples, Labels, Metrics, Moment, Phase
from rotax.transforms.views import to_float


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


def views_of(phase: Phase, rows: Examples, keys: Array, batch_key: Array) -> tuple[Array, Labels]:
    inputs = jnp.asarray(rows.inputs)
    inputs = to_float(inputs) if inputs.dtype == jnp.uint8 else inputs.astype(jnp.float32)
    each = Example(inputs, jnp.asarray(rows.preserving), jnp.asarray(rows.labels), keys, batch_key)
    return jax.vmap(phase.views, [Example(0, 0, 0, 0, None)])(each)  # type: ignore[arg-type]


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

    def shard(batch: Array) -> Array:
        """This device's rows of a replicated batch."""
        if axis is None:
            return batch
        return batch.reshape(lax.axis_size(axis), -1, *batch.shape[1:])[lax.axis_index(axis)]

    def gather(share: Any) -> Any:
        """The whole batch, from every device's rows."""
        return share if axis is None else lax.all_gather(share, axis, tiled=True)

    order_key, (view_key, dropout_key, batch_key, loss_key) = step_keys(feed.seed, state.step)
    rows = shard(batch_rows(order_key, state.step, batch_size, feed.size))
    examples = jax.tree.map(lambda column: column[rows], feed.examples)
    views, labels = views_of(phase, examples, shard(jax.random.split(view_key, batch_size)), batch_key)
    dropout_keys = shard(jax.random.split(dropout_key, batch_size * views.shape[1]))
    training = Training(dropout_keys, axis, dtype, rematerialise)
    progress = state.step / feed.total_steps
    network = sharing_rotations(phase.network) if phase.in_fours else phase.network

    def objective(params: Variables) -> tuple[Array, tuple[Metrics, Variables]]:
        outputs, statistics = run_on_views(network, state.variables | {"params": params}, views, training)
        metrics = phase.loss(gather(outputs), gather(labels), Moment(progress, loss_key))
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
