"""The memory of a train step, estimated from the shapes of its layers without compiling it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np

from rotax.networks.equivariant import GroupConv, Stem, sharing_rotations
from rotax.networks.layers import Conv
from rotax.training.phase import Examples, Phase
from rotax.training.step import views_of

WEIGHT_COPIES = 5  # The weights, their gradient, their update, and two moments.


class Shapes(NamedTuple):
    layers: tuple[int, ...]  # The values that each convolution or dense layer puts out, for all views of one example.
    parameters: int
    views: int

    def step_bytes(self, batch_size: int, devices: int, precision: str, rematerialised: bool = False) -> int:
        """On each device. The gradient needs every layer's output twice: before its norm and after its activation.

        Rematerialising keeps about one of a block's four, and then makes one block's again.
        """
        in_flight = 4 * max(self.layers, default=0)
        kept = sum(self.layers) // 2 + in_flight if rematerialised else 2 * sum(self.layers)
        activations = (kept + in_flight) * batch_size // devices * (2 if precision == "bfloat16" else 4)
        return activations + 4 * WEIGHT_COPIES * self.parameters


@functools.lru_cache(maxsize=64)
def shapes_of(phase: Phase, input_shape: tuple[int, ...], dtype: np.dtype) -> Shapes:
    """For examples whose input has that shape."""
    layers = []

    def note(call: Callable[..., Any], arguments: Any, keywords: Any, context: Any) -> Any:
        output = call(*arguments, **keywords)
        if (
            isinstance(context.module, Conv | GroupConv | Stem | nn.Conv | nn.Dense)
            and context.method_name == "__call__"
        ):
            layers.append(output.size)
        return output

    def run(key: jax.Array) -> Any:
        views, _ = views_of(phase, Examples.of(np.zeros((1, *input_shape), dtype)), key[None], key)
        network = sharing_rotations(phase.network) if phase.in_fours else phase.network
        return network.init(key, views[0], None)["params"], views[0]

    with nn.intercept_methods(note):
        params, views = jax.eval_shape(run, jax.random.key(0))
    return Shapes(tuple(layers), sum(leaf.size for leaf in jax.tree.leaves(params)), len(views))
