"""rotax's ResNet and heads in PyTorch, under the same layer names, so that weights can be copied across."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rotax.config.keys import flatten
from rotax.errors import UserError
from rotax.networks.encoders import NetworkSettings

_STEM_SIZE_AND_STRIDE = {"cifar": (3, 1), "strided": (4, 2), "twice_strided": (3, 2), "imagenet": (7, 2)}
_PYTORCH_NAMES = {"kernel": "weight", "scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}


def describe(platform: str) -> dict[str, str]:
    """PyTorch's version, and its name for the hardware that JAX is on. On other hardware a ratio would mean nothing."""
    if platform != "cpu" and not (platform == "gpu" and torch.cuda.is_available()):
        raise UserError(
            f"JAX is on a {platform}, and this PyTorch cannot be. Install one that can, or pass --no-pytorch."
        )
    return {"pytorch_version": str(torch.__version__), "pytorch_device": "cpu" if platform == "cpu" else "cuda"}


def device_peak() -> int:
    return torch.cuda.max_memory_allocated() if torch.cuda.is_initialized() else 0


class ResNet(nn.Module):
    """Standardised pixels [N, 3, H, W] -> features [N, D]."""

    def __init__(self, network: NetworkSettings) -> None:
        super().__init__()
        if network.name != "resnet":
            raise UserError(f"There is no PyTorch version of {network.name}. Pass --no-pytorch.")
        self.pools_stem, self.blocks = network.stem == "imagenet", []
        self.largest_side = 2 * network.grid if network.stem.endswith("strided") else None
        self.features = network.width
        self.first_stem_features = -(-network.width // 2) if network.stem == "twice_strided" else 0
        if self.first_stem_features:
            self._add("first_stem", 3, self.first_stem_features, 4, 2)
        self._add("stem", self.first_stem_features or 3, self.features, *_STEM_SIZE_AND_STRIDE[network.stem])
        for stage in range(network.stages):
            for block in range(network.depth):
                name, stride = f"stage{stage + 1}_block{block}", 2 if stage and not block else 1
                inputs, self.features = self.features, self.features * stride
                self._add(f"{name}_conv1", inputs, self.features, 3, stride)
                self._add(f"{name}_conv2", self.features, self.features, 3, 1)
                if stride > 1:
                    self._add(f"{name}_shortcut", inputs, self.features, 1, stride)
                self.blocks.append((name, stride))

    def _add(self, name: str, inputs: int, outputs: int, size: int, stride: int) -> None:
        self.add_module(name, nn.Conv2d(inputs, outputs, size, stride, (size - 1) // 2, bias=False))
        self.add_module(f"{name}_norm", nn.BatchNorm2d(outputs))

    def _layer(self, name: str, maps: Tensor) -> Tensor:
        return getattr(self, f"{name}_norm")(getattr(self, name)(maps))

    def forward(self, pixels: Tensor) -> Tensor:
        if self.largest_side and pixels.shape[2] > self.largest_side:
            pixels = F.interpolate(pixels, self.largest_side, mode="bilinear", antialias=True)
        maps = pixels.contiguous(memory_format=torch.channels_last)
        if self.first_stem_features:
            maps = self._layer("first_stem", maps).relu_()
        maps = self._layer("stem", maps).relu_()
        if self.pools_stem:
            maps = F.max_pool2d(maps, 3, 2, 1)
        for name, stride in self.blocks:
            inner = self._layer(f"{name}_conv2", self._layer(f"{name}_conv1", maps).relu_())
            maps = inner.add_(self._layer(f"{name}_shortcut", maps) if stride > 1 else maps).relu_()
        return maps.mean((2, 3))

    def fold_batch_norms(self) -> None:
        """For inference, where each is a fixed scale and offset that its convolution can absorb."""
        for name, layer in list(self.named_children()):
            if isinstance(layer, nn.Conv2d):
                setattr(self, name, nn.utils.fuse_conv_bn_eval(layer, getattr(self, f"{name}_norm")))
                setattr(self, f"{name}_norm", nn.Identity())


def head(inputs: int, outputs: int, hidden_layers: int) -> nn.Sequential:
    layers = nn.Sequential()
    for index in range(hidden_layers):
        layers.add_module(f"hidden{index}", nn.Linear(inputs, inputs))
        layers.add_module(f"relu{index}", nn.ReLU(inplace=True))
    layers.add_module("output", nn.Linear(inputs, outputs))
    return layers


def from_flax(*collections: Mapping[str, Any]) -> dict[str, Tensor]:
    """Flax's trees of variables, or of their gradients, in PyTorch's names and layouts."""
    tensors = {}
    for collection in collections:
        for path, array in flatten(collection).items():
            *modules, leaf = path.split(".")
            name = ".".join([*modules, _PYTORCH_NAMES[leaf]])
            array = np.transpose(array, (3, 2, 0, 1) if array.ndim == 4 else None)
            tensors[name] = torch.tensor(np.ascontiguousarray(array))
    return tensors
