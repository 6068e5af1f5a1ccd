"""From the `network` settings to an encoder."""

import flax.linen as nn

from rotax.config import Config
from rotax.networks.equivariant import EquivariantNet
from rotax.networks.lenet import LeNet
from rotax.networks.pretrained import PRETRAINED, PretrainedEncoder
from rotax.networks.resnet import ResNet, WideResNet
from rotax.networks.vit import ViT


def build_encoder(network: Config) -> nn.Module:
    """A module from images [N, S, S, 3] in [0, 1] to a dict with `features` [N, D]."""
    if network.name in PRETRAINED:
        return PretrainedEncoder(network.name)
    if network.name == "vit":
        return ViT(network.width, network.depth, network.patch, eps=1e-6)
    if network.name == "equivariant":
        return EquivariantNet(network.width, network.depth, network.stages, network.grid)
    if network.name == "lenet":
        return LeNet(network.width, network.stages)
    shape = (network.width, network.depth, network.stages, network.stem, network.grid, network.initialiser)
    return WideResNet(*shape, network.dropout) if network.name == "wide_resnet" else ResNet(*shape)
