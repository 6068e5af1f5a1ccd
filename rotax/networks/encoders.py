"""The shape of a network, and the table from an encoder's name to all that is known of it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from flax.linen import Module

from rotax.networks import conversion, equivariant, lenet, resnet, vit
from rotax.networks.pretrained import PretrainedEncoder
from rotax.system.keys import Role, key, one_of

# Of a transformer's twelve. Later blocks say what a thing is, and lose how its surface looks.
# The banks of stored models are made of these, so other blocks need another value of `score.depth`.
BLOCKS: dict[str, Any] = {"early": (4,), "middle": (3, 4, 5, 6), "texture": (3, 4, 5, 6, 7, 8, 9)}


@dataclasses.dataclass(frozen=True)
class NetworkSettings:
    """Each encoder reads some of these, as its row of `ENCODERS` says."""

    name: str = "resnet"  # Any row of ENCODERS.
    width: int = key(64, low=1)  # Channels of the first stage.
    depth: int = key(2, low=1)  # Blocks in a stage.
    stages: int = key(4, low=1, high=6)
    stem: str = one_of("cifar", "imagenet", "strided", "twice_strided")
    grid: int = 0  # The side of the first stage's map, to which a strided stem resizes images. 0 keeps their size.
    patch: int = key(16, low=1)
    initialiser: str = one_of("uniform", "he_fan_in", "he_fan_out")
    dropout: float = key(0.0, high=0.99)
    head_layers: int = 1  # Hidden layers of a projection head.
    head_grid: int = key(1, low=1, high=8)  # The side of the map that the heads read; 1 is its global mean.
    latent: int = 0  # The dimension of GROC-CL's Gaussians; 0 is that of the features.
    latent_per_factor: bool = False  # Whether each shift and the rotation have so many dimensions to themselves.
    image_size: int = key(0, high=1024)  # Of a pretrained encoder's input.
    weights: str = key("", role=Role.LOCATES)  # A local file of a pretrained encoder's weights.
    precision: str = one_of("float32", "bfloat16")  # Of a pretrained transformer's products.


class HubFile(NamedTuple):
    """A `model.safetensors` on the Hugging Face hub, pinned so that it never changes under a user."""

    repository: str
    revision: str
    sha256: str


@dataclasses.dataclass(frozen=True)
class EncoderKind:
    build: Callable[[NetworkSettings], Module]
    reads: tuple[str, ...]  # The fields of `NetworkSettings` that change it.
    smallest_side: Callable[[NetworkSettings], int] = lambda network: 8
    general: bool = True  # Whether any method that trains may use it.
    equivariant: bool = False  # Whether its maps already hold all four rotations of an image.
    weights: HubFile | None = None  # Of a pretrained encoder.
    usual_side: int = 0  # Of a pretrained encoder's input.
    side_step: int = 1  # That side must be a multiple of this.

    @property
    def pretrained(self) -> bool:
        return self.weights is not None

    def fitting_side(self, wish: int) -> int:
        """A pretrained encoder's input side that is nearest to a wish. A wish of 0 asks for the usual one."""
        steps = round((wish or self.usual_side) / self.side_step)
        return max(steps, 1) * self.side_step


def _from_scratch(module: Callable[..., Module], reads: tuple[str, ...], **traits: Any) -> EncoderKind:
    """The module has a field for every setting that it `reads`."""
    return EncoderKind(lambda network: module(**{field: getattr(network, field) for field in reads}), reads, **traits)


def _dinov2(width: int, network: NetworkSettings) -> Module:
    backbone = vit.ViT(width, patch=14, eps=1e-6, layer_scale=True, precision=network.precision, **BLOCKS)
    return PretrainedEncoder(backbone, conversion.dinov2)


def _resnet18(network: NetworkSettings) -> Module:
    return PretrainedEncoder(resnet.ResNet(stem="imagenet"), conversion.resnet)


def _vit_base(network: NetworkSettings) -> Module:
    backbone = vit.ViT(precision=network.precision, **BLOCKS)
    return PretrainedEncoder(backbone, conversion.vit, mean=(0.5,) * 3, std=(0.5,) * 3)


def _pretrained(build: Callable[[NetworkSettings], Module], weights: HubFile, patch: int = 0) -> EncoderKind:
    """A transformer has a `patch`."""
    return EncoderKind(
        build,
        ("image_size", "weights", "precision") if patch else ("image_size", "weights"),
        smallest_side=lambda network: 1,
        general=False,
        weights=weights,
        usual_side=224,
        side_step=patch or 1,
    )


_DINOV2_SMALL = HubFile(
    "facebook/dinov2-small",
    "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
)
_DINOV2_BASE = HubFile(
    "facebook/dinov2-base",
    "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "d73036b56966966d07975d696bde331762f37297e2f095de8cea0040c3aa0841",
)
_RESNET18 = HubFile(
    "timm/resnet18.a1_in1k",
    "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
)
_VIT_BASE = HubFile(
    "google/vit-base-patch16-224",
    "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3",
    "1cea07110a4a47edc51420b2dda6f3b8b58e7256e8f44b4ea6aa9696162ccb5d",
)
_RESIDUAL = ("width", "depth", "stages", "stem", "grid", "initialiser")
_VIT = functools.partial(vit.ViT, eps=1e-6)
ENCODERS = {
    "resnet": _from_scratch(resnet.ResNet, _RESIDUAL),
    "wide_resnet": _from_scratch(resnet.WideResNet, (*_RESIDUAL, "dropout")),
    "lenet": _from_scratch(lenet.LeNet, ("width", "stages"), smallest_side=lambda it: 2**it.stages, general=False),
    "vit": _from_scratch(_VIT, ("width", "depth", "patch"), smallest_side=lambda it: it.patch),
    "equivariant": _from_scratch(equivariant.EquivariantNet, ("width", "depth", "stages", "grid"), equivariant=True),
    "dinov2-small": _pretrained(functools.partial(_dinov2, 384), _DINOV2_SMALL, patch=14),
    "dinov2-base": _pretrained(functools.partial(_dinov2, 768), _DINOV2_BASE, patch=14),
    "resnet18": _pretrained(_resnet18, _RESNET18),
    "vit-base": _pretrained(_vit_base, _VIT_BASE, patch=16),
}
GENERAL = tuple(name for name, kind in ENCODERS.items() if kind.general)
PRETRAINED = tuple(name for name, kind in ENCODERS.items() if kind.pretrained)


def build_encoder(network: NetworkSettings) -> Module:
    """A module from images [N, S, S, 3] in [0, 1] to `features` [N, D], a `last_map` and an `earlier_map`."""
    return ENCODERS[network.name].build(network)
