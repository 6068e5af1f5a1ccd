"""rotax's equivariant network in PyTorch, under the same layer names. It too makes one pass for four rotations."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rotax.networks.encoders import NetworkSettings
from rotax.networks.equivariant import STEM_SIZE, patch_whitening


class EquivariantNet(nn.Module):
    """Standardised pixels [N, 3, S, S] -> features [N x 4, D], of each image's four rotations in turn."""

    def __init__(self, network: NetworkSettings) -> None:
        super().__init__()
        self.register_buffer("whitening", torch.tensor(patch_whitening()), persistent=False)
        self.stages, self.depth, filters = network.stages, network.depth, -(-network.width // 4)
        self._add("stem", 3, filters, STEM_SIZE)
        for stage in range(1, network.stages + 1):
            if stage > 1:
                self._add(f"stage{stage}", 4 * filters, 2 * filters, 3)
                filters *= 2
            for layer in range(network.depth):
                self._add(f"stage{stage}_layer{layer}", 4 * filters, filters, 3)
        self.features = 4 * filters

    def _add(self, name: str, inputs: int, filters: int, size: int) -> None:
        self.add_module(name, nn.Conv2d(inputs, filters, size, bias=False))
        self.add_module(f"{name}_norm", nn.BatchNorm2d(filters))

    def _activate(self, name: str, maps: Tensor) -> Tensor:
        """The four blocks of channels share one norm. In channels-last memory they are four pixels side by side."""
        batch, channels, height, width = maps.shape
        side_by_side = maps.permute(0, 2, 3, 1).reshape(batch, height, 4 * width, -1).permute(0, 3, 1, 2)
        active = F.hardswish(getattr(self, f"{name}_norm")(side_by_side))
        return active.permute(0, 2, 3, 1).reshape(batch, height, width, channels).permute(0, 3, 1, 2)

    def _convolve(self, name: str, maps: Tensor) -> Tensor:
        kernel = getattr(self, name).weight
        block = kernel.shape[1] // 4
        orientations = [kernel.rot90(quarters, (2, 3)).roll(quarters * block, 1) for quarters in range(4)]
        return F.conv2d(maps, torch.cat(orientations), padding=1)

    def forward(self, pixels: Tensor) -> Tensor:
        kernel = self.stem.weight.permute(2, 3, 1, 0)
        whitened = (self.whitening @ kernel.reshape(-1, kernel.shape[-1])).reshape(kernel.shape).permute(3, 2, 0, 1)
        orientations = torch.cat([whitened.rot90(quarters, (2, 3)) for quarters in range(4)])
        pixels = pixels.contiguous(memory_format=torch.channels_last)
        maps = self._activate("stem", F.conv2d(pixels, orientations, stride=2, padding=1))
        for stage in range(1, self.stages + 1):
            if stage > 1:
                maps = self._activate(f"stage{stage}", F.max_pool2d(self._convolve(f"stage{stage}", maps), 2))
            for name in (f"stage{stage}_layer{layer}" for layer in range(self.depth)):
                maps = maps + self._activate(name, self._convolve(name, maps))
        means = maps.mean((2, 3))
        return torch.stack([means.roll(quarters * self.features // 4, 1) for quarters in range(4)], dim=1).flatten(0, 1)
