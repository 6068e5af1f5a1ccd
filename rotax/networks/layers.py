"""Layers with PyTorch's defaults, which the published recipes assume. Maps are [H, W, N, C]."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.ad_checkpoint import checkpoint_name
from jax.typing import DTypeLike

from rotax.networks.convolution import LARGE_MAP, convolve
from rotax.networks.products import apart
from rotax.system.machine import platform_traced_for

Outputs = dict[str, Array]
Variables = dict[str, Any]

COSTLY = "costly"  # The name of the values that `run_block` would rather keep than compute again.
INITIALISERS = {
    "uniform": nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform"),
    "he_fan_in": nn.initializers.variance_scaling(2, "fan_in", "normal"),
    "he_fan_out": nn.initializers.variance_scaling(2, "fan_out", "normal"),
    "xavier": nn.initializers.xavier_uniform(),
}


class Training(NamedTuple):
    """What a module needs in training mode. Inference passes None in its place."""

    keys: Any = None  # One for each image, so that dropout does not depend on how the batch is split.
    axis: str | None = None
    dtype: DTypeLike = jnp.float32
    rematerialise: bool = False


def run_block(module: nn.Module, block: Callable[[Array], Array], maps: Array, training: Training | None) -> Array:
    """`block(maps)`. When rematerialising, the gradient keeps only `maps`, and recomputes the rest.

    Otherwise a large block on a CPU keeps what is `COSTLY`, and recomputes the activations.
    """
    on_cpu = platform_traced_for() == "cpu"
    is_large = on_cpu and maps.size >= LARGE_MAP
    if training is None or module.is_initializing() or not (training.rematerialise or is_large):
        return block(maps)
    policy = None if training.rematerialise else jax.checkpoint_policies.save_only_these_names(COSTLY)
    recomputing = nn.remat(lambda _, maps: block(maps), policy=policy)
    # A CPU's compiler drops the barrier of `remat`, and the step would then take more memory, not less.
    return (apart(recomputing, nn.jit) if on_cpu else recomputing)(module, maps)


class Conv(nn.Module):
    features: int
    size: int = 3
    stride: int = 1
    initialiser: str = "uniform"

    @nn.compact
    def __call__(self, maps: Array) -> Array:
        shape = (self.size, self.size, maps.shape[-1], self.features)
        kernel = self.param("kernel", INITIALISERS[self.initialiser], shape)
        return checkpoint_name(convolve(maps, kernel.astype(maps.dtype), self.stride), COSTLY)


def linear(inputs: Array, features: int, name: str, bias: bool = True) -> Array:
    """Biases start away from zero, which matters under LARS: its steps are proportional to a tensor's norm."""
    bound = inputs.shape[-1] ** -0.5

    def uniform(key: Array, shape: Any, dtype: Any = jnp.float32) -> Array:
        return jax.random.uniform(key, shape, dtype, -bound, bound)

    return nn.Dense(features, use_bias=bias, kernel_init=uniform, bias_init=uniform, name=name)(inputs)


class BatchNorm(nn.Module):
    """`nn.BatchNorm` as one scale and one offset, which spares the gradient a centred copy of the input."""

    affine: bool = True
    eps: float = 1e-5
    tied_blocks: int = 1  # The channels are so many blocks, which share their statistics and parameters.

    @nn.compact
    def __call__(self, inputs: Array, training: Training | None) -> Array:
        shape, values = (inputs.shape[-1] // self.tied_blocks,), inputs.astype(jnp.float32)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        running_variance = self.variable("batch_stats", "var", jnp.ones, shape)
        mean, variance = running_mean.value, running_variance.value
        if training and not self.is_initializing():
            moments = self._moments(values)
            moments = jax.lax.pmean(moments, training.axis) if training.axis else moments
            mean, mean_square = checkpoint_name(moments, COSTLY)
            variance = jnp.maximum(mean_square - mean**2, 0)
            running_mean.value = 0.9 * running_mean.value + 0.1 * mean
            running_variance.value = 0.9 * running_variance.value + 0.1 * variance
        scale, bias = jax.lax.rsqrt(variance + self.eps), jnp.zeros(shape)
        if self.affine:
            scale *= self.param("scale", nn.initializers.ones, shape)
            bias = self.param("bias", nn.initializers.zeros, shape)
        scale, offset = self._for_each_channel(jnp.stack([scale, bias - mean * scale]), inputs.shape)
        return (values * scale + offset).astype(inputs.dtype)

    # On a CPU, blocks are joined and copied by matrix products. XLA would fuse `jnp.tile`, and the gradient of a mean,
    # into the loop over the whole map, which then takes four times as long. On a GPU each small operation is a launch,
    # so there both rows are reduced together, once each image's own pixels have been.

    def _moments(self, values: Array) -> Array:
        """The mean and the mean square [2, C / blocks]."""
        width, on_gpu = values.shape[-1] // self.tied_blocks, platform_traced_for() == "gpu"
        axes = tuple(range(values.ndim - (2 if on_gpu else 1)))
        moments = jnp.stack([values.mean(axes), jnp.square(values).mean(axes)])
        if on_gpu or self.tied_blocks == 1:
            return moments.reshape(2, -1, width).mean(axis=1)
        copying = np.tile(np.eye(width, dtype=np.float32), self.tied_blocks)
        return jnp.matmul(moments, copying.T / self.tied_blocks, precision="highest")

    def _for_each_channel(self, rows: Array, shape: tuple[int, ...]) -> list[Array]:
        """[2, C / blocks] -> two arrays of the inputs' shape."""
        if platform_traced_for() == "gpu":
            rows = jnp.tile(rows[:, None], (1, shape[-2], self.tied_blocks))
        elif self.tied_blocks > 1:
            copying = np.tile(np.eye(rows.shape[1], dtype=np.float32), self.tied_blocks)
            rows = jnp.matmul(rows, copying, precision="highest")
        return [jnp.broadcast_to(row, shape) for row in rows]


def dropout(maps: Array, rate: float, training: Training | None, layer: int) -> Array:
    if training is None or not rate:
        return maps
    shape = (*maps.shape[:2], maps.shape[3])
    draw = jax.vmap(lambda key: jax.random.bernoulli(jax.random.fold_in(key, layer), 1 - rate, shape), out_axes=2)
    return jnp.where(checkpoint_name(draw(training.keys), COSTLY), maps / (1 - rate), 0)


def to_maps(images: Array, training: Training | None) -> Array:
    """[N, H, W, C] -> [H, W, N, C], in the dtype of the computation."""
    return images.transpose(1, 2, 0, 3).astype(training.dtype if training else jnp.float32)


def pool_globally(maps: Array) -> Array:
    return maps.mean((0, 1), dtype=jnp.float32)


def max_pool(maps: Array, size: int) -> Array:
    pad = (size - 1) // 2
    padding = ((pad, pad), (pad, pad), (0, 0), (0, 0))
    return jax.lax.reduce_window(maps, -jnp.inf, jax.lax.max, (size, size, 1, 1), (2, 2, 1, 1), padding)


@jax.custom_gradient
def max_of_quads(maps: Array) -> tuple[Array, Callable[[Array], Array]]:
    """A 2 x 2 max pool of a map with even sides. Equal maxima share the gradient.

    `max_pool` gives it all to the first of them, which a turn would change, and its gradient is slow on a CPU.
    """
    height, width, *rest = maps.shape
    quads = maps.reshape(height // 2, 2, width // 2, 2, *rest)
    corners = [quads[:, row, :, column] for row in range(2) for column in range(2)]
    largest = functools.reduce(jnp.maximum, corners)

    def pull_back(gradient: Array) -> Array:
        share = gradient / sum((corner == largest).astype(gradient.dtype) for corner in corners)
        return jnp.where(quads == largest[:, None, :, None], share[:, None, :, None], 0).reshape(maps.shape)

    return largest, pull_back


def map_outputs(by_stage: Sequence[Array]) -> Outputs:
    """An encoder's last two maps [h, w, N, C], as [N, h, w, C]. The compiler drops unused ones."""
    earlier, last = by_stage[max(len(by_stage) - 2, 0)], by_stage[-1]
    maps = {"earlier_map": earlier, "last_map": last}
    return {name: each.transpose(2, 0, 1, 3).astype(jnp.float32) for name, each in maps.items()}


@jax.jit
def unit(vectors: Array) -> Array:
    """Scales the last axis to length one. The small constant keeps the gradient finite at zero."""
    return vectors * jax.lax.rsqrt((vectors**2).sum(-1, keepdims=True) + 1e-16)


def run_on_views(
    network: nn.Module, variables: Variables, views: Array, training: Training | None = None
) -> tuple[Outputs, Variables]:
    """Runs [B, V, ...] as one batch for batch norm, and returns outputs [B, V, ...] and statistics."""
    flat = views.reshape(-1, *views.shape[2:])
    outputs, statistics = network.apply(variables, flat, training, mutable=["batch_stats"] if training else [])
    by_example = jax.tree.map(lambda output: output.reshape(len(views), -1, *output.shape[1:]), outputs)
    return by_example, dict(statistics)
