"""Which turns and flips a set of normal images already contains, and copies of its images in those poses.

It is the rule of "Rotation Has Two Sides", p(T x) >= p(x), with the nearest of a few other images standing in for p.
About half of the images pass it for a transformation that the set contains, and hardly any for one that it does not.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from rotax.auditing.verdicts import SAFE_SHARE, upright_share
from rotax.images.resizing import resize_all

Describe = Callable[[np.ndarray], np.ndarray]  # uint8 images [N, S, S, 3] -> unit vectors [N, D].

QUARTER_TURNS, HALF_TURN, ANY_ANGLE = "quarter turns", "half turn", "any angle"
HORIZONTAL_FLIP, VERTICAL_FLIP = "horizontal flip", "vertical flip"
EVERY_POSE = (QUARTER_TURNS, HALF_TURN, ANY_ANGLE, HORIZONTAL_FLIP, VERTICAL_FLIP)
TESTED_IMAGES = 24
# Among many more, a part finds one in just its own pose. The lamp's direction then decides, against any turn.
REFERENCES = 5
THUMBNAIL_SIDE = 12
# A small set gets copies until it has this many images. A large one shows its poses by itself.
ENOUGH_IMAGES = 160


def _tilted(image: np.ndarray, degrees: float) -> np.ndarray:
    """The corners repeat the border, since mirroring would put pieces of the part there."""
    return ndimage.rotate(image, degrees, reshape=False, mode="nearest")


def has_up(images: np.ndarray, by_rotation: np.ndarray) -> bool:
    """Whether features [N, 4, D] or plain thumbnails tell these images from their rotations."""
    thumbnails = resize_all(images, THUMBNAIL_SIDE).astype(np.float32)
    turned = np.stack([np.rot90(thumbnails, k, (1, 2)).reshape(len(images), -1) for k in range(4)], axis=1)
    return max(upright_share(by_rotation), upright_share(turned)) > 0.5


def _tilted_discs(images: np.ndarray, degrees: float) -> np.ndarray:
    """Without the corners, whose filling would give the direction of the tilt away."""
    side = images.shape[1]
    in_disc = np.hypot(*(np.mgrid[:side, :side] - (side - 1) / 2)) < side / 2
    background = images.mean(axis=(0, 1, 2)).astype(np.uint8)
    return np.stack([np.where(in_disc[..., None], _tilted(image, degrees), background) for image in images])


def _preserved_share(as_given: np.ndarray, transformed: np.ndarray, turned: Sequence[np.ndarray] = ()) -> float:
    """How often one of the images [N, D] is at least as near to a few others once it is transformed.

    The others are as given, or else in the `turned` poses, each of which counts as one of the few.
    """
    count = len(as_given)
    poses = turned or [as_given]
    window = min(math.ceil(REFERENCES / len(poses)), count - 1)
    others = (np.arange(count)[:, None] + np.arange(1, count)) % count

    def nearness(vectors: np.ndarray) -> np.ndarray:
        to_every_image = np.max([vectors @ references.T for references in poses], axis=0)
        cosines = np.take_along_axis(to_every_image, others, axis=1)
        return sliding_window_view(cosines, window, axis=1).max(axis=2)

    return float((nearness(transformed) >= nearness(as_given) - 1e-6).mean())


def preserved_shares(describe: Describe, images: np.ndarray, by_rotation: np.ndarray) -> dict[str, float]:
    """For each kind of pose, given the images' features [N, 4, D] at each quarter turn."""
    as_given = by_rotation[:, 0]
    _, left, half, right = (_preserved_share(as_given, by_rotation[:, quarters]) for quarters in range(4))
    shares = {
        QUARTER_TURNS: (left + right) / 2,
        HALF_TURN: half,
        HORIZONTAL_FLIP: _preserved_share(as_given, describe(images[:, :, ::-1])),
        VERTICAL_FLIP: _preserved_share(as_given, describe(images[:, ::-1])),
    }
    if shares[QUARTER_TURNS] >= SAFE_SHARE:
        # Both sides are tilted, by opposite halves of 45 degrees, so that interpolation blurs them alike.
        one_way, other_way = (_tilted_discs(images, degrees) for degrees in (-22.5, 22.5))
        # The others come at three quarter turns, or an image that met none at its own would pass by chance. The
        # fourth is left out, since it alone is lit from the same side, which would then decide.
        turned = [describe(np.rot90(one_way, quarters, (1, 2))) for quarters in (1, 2, 3)]
        shares[ANY_ANGLE] = _preserved_share(describe(one_way), describe(other_way), turned)
    return shares


def contained(shares: dict[str, float]) -> tuple[str, ...]:
    return tuple(pose for pose, share in shares.items() if share >= SAFE_SHARE)


def _exact_poses(tolerated: Sequence[str]) -> list[tuple[bool, int]]:
    """Whether to mirror, and then how many quarter turns to make: all that the tolerated ones give in combination."""
    flips = [turns for pose, turns in ((HORIZONTAL_FLIP, 0), (VERTICAL_FLIP, 2)) if pose in tolerated]
    step = 1 if QUARTER_TURNS in tolerated else 2 if HALF_TURN in tolerated or len(flips) == 2 else 4
    poses = {(False, turns) for turns in range(0, 4, step)}
    return sorted(poses | {(True, (flip + turns) % 4) for flip in flips for _, turns in poses})


def posed_copies(images: np.ndarray, tolerated: Sequence[str], seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Copies [C, S, S, 3] in other tolerated poses, and the row [C] that each is of."""
    rng, (_, *others) = np.random.default_rng(seed), _exact_poses(tolerated)
    count = min(len(images) * len(others), max(ENOUGH_IMAGES - len(images), 0))
    origins, copies = np.resize(rng.permutation(len(images)), count), np.empty((count, *images.shape[1:]), np.uint8)
    for index, row in enumerate(origins):
        mirror, turns = others[(row + index // len(images)) % len(others)]
        copy = np.rot90(images[row, :, ::-1] if mirror else images[row], turns)
        copies[index] = _tilted(copy, rng.uniform(-45, 45)) if ANY_ANGLE in tolerated else copy
    return copies, origins
