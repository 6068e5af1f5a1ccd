"""The Vision Transformer (Dosovitskiy et al., 2021), with DINOv2's layer scale as an option."""

import functools
from collections.abc import Callable
from typing import cast

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from rotax.networks.layers import Outputs, Training, Variables, unit
from rotax.networks.products import product


def _gelu(inputs: Array) -> Array:
    """The exact GELU. `nn.gelu` computes it by erfc, which takes a CPU several times as long as erf."""
    return 0.5 * inputs * (1 + lax.erf(inputs * 0.5**0.5))


class Block(nn.Module):
    """`factors` is the type that its products' factors are rounded to. The tokens keep their own."""

    heads: int
    eps: float
    layer_scale: bool
    factors: DTypeLike

    @nn.compact
    def __call__(self, tokens: Array, kept: int) -> Array:
        """[N, T, D] -> [N, kept, D]: the first `kept` tokens, having attended to all."""
        batch, _, width = tokens.shape
        norm = functools.partial(nn.LayerNorm, epsilon=self.eps, dtype=tokens.dtype)

        def multiply(left: Array, right: Array, *_: object, **__: object) -> Array:
            return product(left, right, self.factors)

        def dense(inputs: Array, features: int, name: str) -> Array:
            # XLA's CPU backend threads a plain matrix product, but not one with a batch axis.
            layer = nn.Dense(features, dtype=tokens.dtype, dot_general=multiply, name=name)
            return layer(inputs.reshape(-1, inputs.shape[-1])).reshape(batch, -1, features)

        def by_head(inputs: Array, name: str) -> Array:
            return dense(inputs, width, name).reshape(batch, -1, self.heads, width // self.heads).swapaxes(1, 2)

        def scaled(branch: Array, name: str) -> Array:
            if not self.layer_scale:
                return branch
            return branch * self.param(name, nn.initializers.ones, (width,))[None, None].astype(branch.dtype)

        normed = norm(name="norm1")(tokens)
        query, key, value = by_head(normed[:, :kept], "query"), by_head(normed, "key"), by_head(normed, "value")
        weights = nn.softmax(multiply(query * query.shape[-1] ** -0.5, key.mT))
        attended = multiply(weights, value).swapaxes(1, 2).reshape(batch, kept, width)
        tokens = tokens[:, :kept] + scaled(dense(attended, width, "attended"), "scale1")
        hidden = _gelu(dense(norm(name="norm2")(tokens), 4 * width, "hidden"))
        return tokens + scaled(dense(hidden, width, "output"), "scale2")


# Under `jit`, like blocks are traced once between them. Tracing each would take longer than scoring an image.


@functools.partial(jax.jit, static_argnums=0)
def _fresh_params(block: Block, key: Array, tokens: Array) -> Variables:
    return block.init(key, tokens, 1)["params"]


@functools.partial(jax.jit, static_argnums=(0, 3))
def _apply(block: Block, params: Variables, tokens: Array, kept: int) -> Array:
    return cast(Array, block.apply({"params": params}, tokens, kept))


class ViT(nn.Module):
    """The defaults are ViT-B/16. `depth` counts blocks."""

    width: int = 768
    depth: int = 12
    patch: int = 16
    eps: float = 1e-12
    layer_scale: bool = False
    precision: str = "float32"  # Of the blocks' products in inference.
    # The blocks, counted from 1, whose patches make the `early_patches`, the `middle_patches` and the `texture`.
    early: tuple[int, ...] = ()
    middle: tuple[int, ...] = ()
    texture: tuple[int, ...] = ()

    def __call__(self, images: Array, training: Training | None = None) -> Outputs:
        return self.encode(2 * images - 1, training)

    @nn.compact
    def encode(self, pixels: Array, training: Training | None = None) -> Outputs:
        """Standardised pixels [N, S, S, 3] -> the class token `features` [N, D] and `patches` [N, h, h, D].

        The `last_map` is the patches, and the `earlier_map` what they were before the last block.
        """
        batch, grid = len(pixels), pixels.shape[1] // self.patch
        dtype = training.dtype if training else jnp.float32
        patches = pixels[:, : grid * self.patch, : grid * self.patch].reshape(batch, grid, self.patch, grid, -1)
        patches = patches.swapaxes(2, 3).reshape(batch, grid * grid, -1)
        start = nn.initializers.normal(0.02)
        class_token = self.param("class_token", start, (1, 1, self.width))
        class_token = jnp.broadcast_to(class_token, (batch, 1, self.width))
        tokens = jnp.concatenate([class_token, nn.Dense(self.width, name="embedding")(patches)], axis=1)
        tokens = (tokens + self.param("positions", start, (1, 1 + grid * grid, self.width))).astype(dtype)
        heads = max(self.width // 64, 1)
        factors = dtype if training else jnp.dtype(self.precision)
        shape = Block(heads, self.eps, self.layer_scale, factors, parent=None)

        def block_named(name: str) -> Callable[[Array, int], Array]:
            params = self.variable("params", name, lambda: _fresh_params(shape, self.make_rng(), tokens[:1, :1]))
            return functools.partial(_apply, shape, params.value)

        *blocks, last = (block_named(f"block{i}") for i in range(self.depth))
        by_block = {}
        for number, block in enumerate(blocks, 1):
            tokens = block(tokens, tokens.shape[1])
            if number in (*self.early, *self.middle, *self.texture):
                # Centred and of unit length, each depth counts alike.
                centred = tokens - tokens.mean(axis=-1, keepdims=True)
                by_block[number] = unit(centred)[:, 1:].reshape(batch, grid, grid, -1)
        norm = nn.LayerNorm(epsilon=self.eps, name="norm")
        features = norm(last(tokens, 1))[:, 0]
        # The compiler drops whichever of these goes unused, and the class token alone is much cheaper.
        patches, earlier = (
            norm(each)[:, 1:].reshape(batch, grid, grid, -1) for each in (last(tokens, tokens.shape[1]), tokens)
        )
        outputs = {"features": features, "patches": patches, "last_map": patches, "earlier_map": earlier}
        for name, numbers in {"early_patches": self.early, "middle_patches": self.middle}.items():
            if numbers:
                outputs[name] = functools.reduce(jnp.add, [by_block[number] for number in numbers])
        if self.texture:
            outputs["texture"] = sum(by_block[number].mean(axis=(1, 2)) for number in self.texture)
        return outputs
