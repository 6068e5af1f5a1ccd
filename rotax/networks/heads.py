"""Heads, and the module that puts them on an encoder."""

import flax.linen as nn
from jax import Array

from rotax.networks.layers import BatchNorm, Outputs, Training, linear
from rotax.networks.layouts import pool_to_grid


class Head(nn.Module):
    """`layers` hidden layers as wide as the input, then a linear one: [N, D] -> [N, features]."""

    features: int
    layers: int = 0
    normalised: bool = False
    bias: bool = True

    @nn.compact
    def __call__(self, inputs: Array, training: Training | None = None) -> Array:
        for layer in range(self.layers):
            inputs = linear(inputs, inputs.shape[-1], f"hidden{layer}", bias=self.bias and not self.normalised)
            inputs = nn.relu(BatchNorm(name=f"norm{layer}")(inputs, training) if self.normalised else inputs)
        return linear(inputs, self.features, "output", self.bias)


class WithHeads(nn.Module):
    """The encoder's outputs, and under each head's name what it makes of the `features`.

    With a `grid` above one, the heads read the last map pooled to that side, and so know where things are.
    """

    encoder: nn.Module
    heads: tuple[tuple[str, nn.Module], ...]
    grid: int = 1

    @nn.compact
    def __call__(self, images: Array, training: Training | None = None) -> Outputs:
        outputs = self.encoder(images, training)
        features = outputs["features"]
        if self.grid > 1:
            # Dividing by the side keeps the vector about as long as the global mean.
            features = pool_to_grid(outputs["last_map"], self.grid).reshape(len(images), -1) / self.grid
        # Flax would name a module in a tuple by its position, and the stored keys should not depend on that.
        return outputs | {name: head.copy(name=name)(features, training) for name, head in self.heads}


def with_heads(encoder: nn.Module, grid: int = 1, **heads: nn.Module) -> WithHeads:
    return WithHeads(encoder, tuple(heads.items()), grid)


def for_half_the_side(network: nn.Module) -> nn.Module:
    """The same network for crops of half the side, which an encoder with a `grid` would bring to the full one."""
    encoder = getattr(network, "encoder", None)
    if encoder is None or not getattr(encoder, "grid", 0):
        return network
    return network.clone(encoder=encoder.clone(grid=max(encoder.grid // 2, 1)))
