"""The shape of a network. Each encoder reads some of these, as its row of `ENCODERS` says."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class NetworkSettings:
    name: str
    width: int  # Channels of the first stage.
    depth: int  # Blocks in a stage.
    stages: int
    stem: str
    grid: int  # The side of the first stage's map, to which a strided stem resizes images. 0 keeps their size.
    patch: int
    initialiser: str
    dropout: float
    head_layers: int  # Hidden layers of a projection head.
    head_grid: int  # The side of the map that the heads read; 1 is its global mean.
    latent: int  # The dimension of GROC-CL's Gaussians; 0 is that of the features.
    image_size: int  # Of a pretrained encoder's input.
    weights: str  # A local file of a pretrained encoder's weights.
    precision: str  # Of a pretrained transformer's products.
