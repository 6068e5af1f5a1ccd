"""Deep SVDD's LeNet (Ruff et al., 2018), and a decoder that mirrors an encoder."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from rotax.networks.layers import BatchNorm, Conv, Outputs, Training, linear, map_outputs, max_pool, to_maps


def _activate(maps: Array, training: Training | None, name: str) -> Array:
    return nn.leaky_relu(BatchNorm(affine=False, eps=1e-4, name=name)(maps, training), 0.01)


class LeNet(nn.Module):
    """No bias anywhere, or the network could map every image to the centre of the sphere."""

    width: int = 32
    stages: int = 3

    @nn.compact
    def __call__(self, images: Array, training: Training | None = None) -> Outputs:
        maps, by_stage = to_maps(images, training), []
        for stage in range(self.stages):
            maps = Conv(self.width << stage, 5, initialiser="xavier", name=f"conv{stage}")(maps)
            maps = max_pool(_activate(maps, training, f"norm{stage}"), 2)
            by_stage.append(maps)
        flat = maps.transpose(2, 0, 1, 3).reshape(len(images), -1).astype(jnp.float32)
        return {"features": linear(flat, 128, "code", bias=False)} | map_outputs(by_stage)


class Decoder(nn.Module):
    """Codes [N, D], D a multiple of 16 -> images [N, side, side, 3] in [0, 1]."""

    width: int = 32
    stages: int = 3
    kernel_size: int = 5

    @nn.compact
    def __call__(self, codes: Array, side: int, training: Training | None = None) -> Array:
        maps = to_maps(_activate(codes, training, "code_norm").reshape(len(codes), 4, 4, -1), training)
        for stage in reversed(range(self.stages)):
            maps = Conv(self.width << stage, self.kernel_size, initialiser="xavier", name=f"conv{stage}")(maps)
            maps = _activate(maps, training, f"norm{stage}").repeat(2, axis=0).repeat(2, axis=1)
        logits = Conv(3, self.kernel_size, initialiser="xavier", name="pixels")(maps)
        images = nn.sigmoid(logits).transpose(2, 0, 1, 3)
        return jax.image.resize(images.astype(jnp.float32), (len(codes), side, side, 3), "linear")
