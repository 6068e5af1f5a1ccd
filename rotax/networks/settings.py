"""The shape of a network. Each encoder reads some of these, as its row of `ENCODERS` says."""

import dataclasses

from rotax.system.keys import Role, key, one_of


@dataclasses.dataclass(frozen=True)
class NetworkSettings:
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
