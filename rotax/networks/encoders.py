"""The table from an encoder's name to all that is known of it.

Each builder imports its network itself, so that a config can be checked and printed without importing JAX.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING

from rotax.errors import unknown
from rotax.networks.settings import NetworkSettings

if TYPE_CHECKING:
    from flax.linen import Module


@dataclasses.dataclass(frozen=True)
class EncoderKind:
    build: Callable[[NetworkSettings], Module]
    reads: tuple[str, ...]  # The fields of `NetworkSettings` that change it.
    smallest_side: Callable[[NetworkSettings], int] = lambda network: 8
    general: bool = True  # Whether any method that trains may use it.
    equivariant: bool = False  # Whether its maps already hold all four rotations of an image.
    repository: str = ""  # Of a pretrained encoder's weights, on the Hugging Face hub.
    usual_side: int = 0  # Of a pretrained encoder's input.
    side_step: int = 1  # That side must be a multiple of this.

    @property
    def pretrained(self) -> bool:
        return bool(self.repository)

    def fitting_side(self, wish: int) -> int:
        """A pretrained encoder's input side that is nearest to a wish. A wish of 0 asks for the usual one."""
        steps = round((wish or self.usual_side) / self.side_step)
        return max(steps, 1) * self.side_step


def _resnet(network: NetworkSettings) -> Module:
    from rotax.networks.resnet import ResNet

    return ResNet(network.width, network.depth, network.stages, network.stem, network.grid, network.initialiser)


def _wide_resnet(network: NetworkSettings) -> Module:
    from rotax.networks.resnet import WideResNet

    shape = (network.width, network.depth, network.stages, network.stem, network.grid)
    return WideResNet(*shape, network.initialiser, network.dropout)


def _lenet(network: NetworkSettings) -> Module:
    from rotax.networks.lenet import LeNet

    return LeNet(network.width, network.stages)


def _vit(network: NetworkSettings) -> Module:
    from rotax.networks.vit import ViT

    return ViT(network.width, network.depth, network.patch, eps=1e-6)


def _equivariant(network: NetworkSettings) -> Module:
    from rotax.networks.equivariant import EquivariantNet

    return EquivariantNet(network.width, network.depth, network.stages, network.grid)


def _dinov2_small(network: NetworkSettings) -> Module:
    from rotax.networks import conversion, pretrained, vit

    return pretrained.PretrainedEncoder(vit.ViT(384, patch=14, eps=1e-6, layer_scale=True), conversion.dinov2)


def _resnet18(network: NetworkSettings) -> Module:
    from rotax.networks import conversion, pretrained, resnet

    return pretrained.PretrainedEncoder(resnet.ResNet(stem="imagenet"), conversion.resnet)


def _vit_base(network: NetworkSettings) -> Module:
    from rotax.networks import conversion, pretrained, vit

    return pretrained.PretrainedEncoder(vit.ViT(), conversion.vit, mean=(0.5,) * 3, std=(0.5,) * 3)


def _pretrained(build: Callable[[NetworkSettings], Module], repository: str, side_step: int) -> EncoderKind:
    return EncoderKind(
        build,
        ("image_size", "weights"),
        smallest_side=lambda network: 1,
        general=False,
        repository=repository,
        usual_side=224,
        side_step=side_step,
    )


_RESIDUAL = ("width", "depth", "stages", "stem", "grid", "initialiser")
ENCODERS = {
    "resnet": EncoderKind(_resnet, _RESIDUAL),
    "wide_resnet": EncoderKind(_wide_resnet, (*_RESIDUAL, "dropout")),
    "lenet": EncoderKind(_lenet, ("width", "stages"), lambda network: 2**network.stages, general=False),
    "vit": EncoderKind(_vit, ("width", "depth", "patch"), lambda network: network.patch),
    "equivariant": EncoderKind(_equivariant, ("width", "depth", "stages", "grid"), equivariant=True),
    "dinov2-small": _pretrained(_dinov2_small, "facebook/dinov2-small", side_step=14),
    "resnet18": _pretrained(_resnet18, "timm/resnet18.a1_in1k", side_step=1),
    "vit-base": _pretrained(_vit_base, "google/vit-base-patch16-224", side_step=16),
}
GENERAL = tuple(name for name, kind in ENCODERS.items() if kind.general)
PRETRAINED = tuple(name for name, kind in ENCODERS.items() if kind.pretrained)


def encoder_kind(name: str) -> EncoderKind:
    if name not in ENCODERS:
        raise unknown("network", name, ENCODERS)
    return ENCODERS[name]


def build_encoder(network: NetworkSettings) -> Module:
    """A module from images [N, S, S, 3] in [0, 1] to `features` [N, D], a `last_map` and an `earlier_map`."""
    return encoder_kind(network.name).build(network)
