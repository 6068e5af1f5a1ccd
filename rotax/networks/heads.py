"""Heads, and the module that puts them on an encoder."""

import flax.linen as nn
from jax import Array

from rotax.networks.layers import Outputs, Training, batch_norm, linear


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
            inputs = nn.relu(batch_norm(inputs, training, f"norm{layer}") if self.normalised else inputs)
        return linear(inputs, self.features, "output", self.bias)


class WithHeads(nn.Module):
    """The encoder's outputs, and under each head's name what it makes of the `features`."""

    encoder: nn.Module
    heads: tuple[tuple[str, nn.Module], ...]

    @nn.compact
    def __call__(self, images: Array, training: Training | None = None) -> Outputs:
        outputs = self.encoder(images, training)
        # Flax would name a module in a tuple by its position, and the stored keys should not depend on that.
        return outputs | {name: head.copy(name=name)(outputs["features"], training) for name, head in self.heads}


def with_heads(encoder: nn.Module, **heads: nn.Module) -> WithHeads:
    return WithHeads(encoder, tuple(heads.items()))
