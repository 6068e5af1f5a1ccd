"""ResNet (He et al., 2016) and Wide ResNet (Zagoruyko and Komodakis, 2016)."""

import functools

import flax.linen as nn
import jax
from jax import Array

from rotax.networks.layers import (
    BatchNorm,
    Conv,
    Outputs,
    Training,
    dropout,
    map_outputs,
    max_pool,
    pool_globally,
    run_block,
    to_maps,
)


def _stem(maps: Array, kind: str, features: int, grid: int, initialiser: str, training: Training | None) -> Array:
    conv = functools.partial(Conv, initialiser=initialiser, name="stem")
    if kind == "imagenet":
        return conv(features, 7, 2)(maps)
    if kind == "cifar":
        return conv(features, 3, 1)(maps)
    if grid and maps.shape[0] > 2 * grid:
        maps = jax.image.resize(maps, (2 * grid, 2 * grid, *maps.shape[2:]), "linear")
    if kind == "strided":
        return conv(features, 4, 2)(maps)
    maps = conv(-(-features // 2), 4, 2, name="first_stem")(maps)
    return conv(features, 3, 2)(nn.relu(BatchNorm(name="first_stem_norm")(maps, training)))


class ResNet(nn.Module):
    """Basic blocks; the defaults are the CIFAR ResNet-18. `depth` counts the blocks of a stage."""

    width: int = 64
    depth: int = 2
    stages: int = 4
    stem: str = "cifar"
    grid: int = 0
    initialiser: str = "uniform"

    def __call__(self, images: Array, training: Training | None = None) -> Outputs:
        """Images [N, H, W, 3] in [0, 1] -> `features` [N, D] and the `map_outputs`."""
        by_stage = self.stage_maps(2 * images - 1, training, self.stages)
        return {"features": pool_globally(by_stage[-1])} | map_outputs(by_stage)

    @nn.compact
    def stage_maps(self, pixels: Array, training: Training | None, stages: int) -> list[Array]:
        """Standardised pixels [N, H, W, 3] -> the output [h, w, N, C] of each of the first `stages` stages."""

        def conv_norm(maps: Array, features: int, size: int, stride: int, name: str) -> Array:
            maps = Conv(features, size, stride, self.initialiser, name=name)(maps)
            return BatchNorm(name=f"{name}_norm")(maps, training)

        def basic_block(features: int, stride: int, name: str, maps: Array) -> Array:
            inner = nn.relu(conv_norm(maps, features, 3, stride, f"{name}_conv1"))
            shortcut = conv_norm(maps, features, 1, stride, f"{name}_shortcut") if stride > 1 else maps
            return nn.relu(conv_norm(inner, features, 3, 1, f"{name}_conv2") + shortcut)

        maps = _stem(to_maps(pixels, training), self.stem, self.width, self.grid, self.initialiser, training)
        maps = nn.relu(BatchNorm(name="stem_norm")(maps, training))
        if self.stem == "imagenet":
            maps = max_pool(maps, 3)
        outputs = []
        for stage in range(stages):
            for block in range(self.depth):
                name, features = f"stage{stage + 1}_block{block}", self.width << stage
                stride = 2 if stage and not block else 1
                maps = run_block(self, functools.partial(basic_block, features, stride, name), maps, training)
            outputs.append(maps)
        return outputs


class WideResNet(nn.Module):
    """Pre-activation blocks; WRN-d-w has `width` 16 w and `depth` (d - 4) / 6. The defaults are WRN-16-4."""

    width: int = 64
    depth: int = 2
    stages: int = 3
    stem: str = "cifar"
    grid: int = 0
    initialiser: str = "he_fan_out"
    dropout: float = 0.0

    @nn.compact
    def __call__(self, images: Array, training: Training | None = None) -> Outputs:
        """Images [N, H, W, 3] in [0, 1] -> `features` [N, D] and the `map_outputs`."""
        conv = functools.partial(Conv, initialiser=self.initialiser)

        def wide_block(stage: int, block: int, maps: Array) -> Array:
            name, features = f"stage{stage + 1}_block{block}", self.width << stage
            stride = 2 if stage and not block else 1
            active = nn.relu(BatchNorm(name=f"{name}_norm1")(maps, training))
            inner = conv(features, 3, stride, name=f"{name}_conv1")(active)
            inner = nn.relu(BatchNorm(name=f"{name}_norm2")(inner, training))
            inner = dropout(inner, self.dropout, training, stage * self.depth + block)
            if maps.shape[-1] != features:
                maps = conv(features, 1, stride, name=f"{name}_shortcut")(active)
            return maps + conv(features, name=f"{name}_conv2")(inner)

        stem_features = 16 if self.stem == "cifar" else self.width
        pixels = to_maps(2 * images - 1, training)
        maps = _stem(pixels, self.stem, stem_features, self.grid, self.initialiser, training)
        by_stage = []
        for stage in range(self.stages):
            for block in range(self.depth):
                maps = run_block(self, functools.partial(wide_block, stage, block), maps, training)
            by_stage.append(maps)
        by_stage[-1] = nn.relu(BatchNorm(name="final_norm")(maps, training))
        return {"features": pool_globally(by_stage[-1])} | map_outputs(by_stage)
