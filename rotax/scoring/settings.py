"""How an image is scored."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class ScoreSettings:
    detector: str  # "own" is the score of the method's paper.
    neighbours: int
    views: int  # Random test views of each image; 0 is the image itself.
    crop_area: float  # Of those views.
    max_fit: int  # The most normal images that the scorer is fitted to; 0 is all.
    search: str  # The turns of an image that viewpoint search tries.
    angles: int
    depth: str  # Of the layers that `patch` reads.


@dataclasses.dataclass(frozen=True)
class Patches:
    size: int  # 0 trains and scores on whole images.
    count: int  # Drawn for training.
    stride: int  # Of the grid that is scored.
