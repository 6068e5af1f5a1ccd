"""How an image is scored."""

import dataclasses

from rotax.system.keys import key, one_of

SHORT_RECIPE_SCORES = ("windows", "robust", "adaptive")
LAYOUT_SCORES = ("layout", *SHORT_RECIPE_SCORES)
ADDED_SCORES = (*LAYOUT_SCORES, "margin")  # In neither paper.
INVARIANCES = ("none", "quarter-turns", "any-angle", "shifts", "shifts-and-turns")
WITH_TURNS = ("quarter-turns", "any-angle", "shifts-and-turns")
WITH_SHIFTS = ("shifts", "shifts-and-turns")


@dataclasses.dataclass(frozen=True)
class ScoreSettings:
    detector: str = one_of("own", "knn", "kde", "gaussian", "ocsvm", *ADDED_SCORES)  # "own" is the paper's.
    neighbours: int = key(1, low=1, high=1000)
    views: int = 10  # Random test views of each image; 0 is the image itself.
    crop_area: float = key(0.54, low=0.01, high=1)  # Of those views.
    max_fit: int = 0  # The most normal images that the scorer is fitted to; 0 is all.
    search: str = one_of(*INVARIANCES)  # The viewpoints of an image that are tried.
    angles: int = key(12, low=8, high=360)
    depth: str = one_of("last", "middle", "early")  # Of the layers that `patch` reads.
    smooth: bool = False  # Whether it smooths its map before it takes the worst patches.

    @property
    def searched_turns(self) -> int:
        if self.search not in WITH_TURNS:
            return 1
        return self.angles if self.search == "any-angle" else 4

    @property
    def searches_shifts(self) -> bool:
        return self.search in WITH_SHIFTS


@dataclasses.dataclass(frozen=True)
class Patches:
    size: int = 0  # 0 trains and scores on whole images.
    count: int = key(50_000, low=16)  # Drawn for training.
    stride: int = key(4, low=1)  # Of the grid that is scored.
