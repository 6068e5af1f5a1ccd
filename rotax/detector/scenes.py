"""Which training images show one scene: copies, re-saved files, and the frames of a burst of any length.

Two images do if shake, exposure and noise explain their difference. That test is of the pair alone. One against
the rest of the set would take the frames of a long burst for distinct images, and the parts on one belt for
copies.
"""

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from rotax.detector.alignment import compare, edge_spectrum
from rotax.images.resizing import resize_all
from rotax.scoring.groups import first_of_each, nearest_others, renumbered
from rotax.system.progress import Progress

SIDE, SMALLEST_SIDE = 64, 16
# Frames of one scene differ by up to about 0.05, and different bottles of one kind by 0.12 or more.
TOLERANCE = 0.1
CANDIDATES = 3  # The most alike images that each is aligned with.
SHORTEST_WAVE = 8  # In pixels, of those by which they are found. Shorter ones are mostly noise.
SAMPLED_PAIRS = 32
WIDEST_SHAKE = 0.08  # Between two frames, as a share of the side.


def small_copies(images: np.ndarray, own_side: int) -> np.ndarray:
    """At the size where they are compared. Enlarging past their `own_side` would hide which of it is noise."""
    return resize_all(images, int(np.clip(min(own_side, images.shape[1]), SMALLEST_SIDE, SIDE)))


def _in_pose(pictures: np.ndarray, pose: int) -> np.ndarray:
    """[N, S, S, ...] in one of eight poses: the four quarter turns, and then those of the mirror image."""
    return np.rot90(pictures[:, :, ::-1] if pose >= 4 else pictures, pose, (1, 2))


def _signatures(pictures: np.ndarray, poses: int) -> np.ndarray:
    """Unit vectors [N, poses, D] that hardly change with shake or exposure."""
    frequencies = max(pictures.shape[1] // SHORTEST_WAVE, 4)
    low = np.arange(1 - frequencies, frequencies)
    strengths = np.sqrt([np.abs(edge_spectrum(picture)[np.ix_(low, low)]) for picture in pictures])
    forms = np.stack([_in_pose(strengths, pose).reshape(len(pictures), -1) for pose in range(poses)], axis=1)
    return forms / np.linalg.norm(forms, axis=2, keepdims=True).clip(1e-6)


def _random_pairs(count: int) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return [rng.choice(count, 2, replace=False) for _ in range(SAMPLED_PAIRS)]


def _tolerance(pictures: np.ndarray) -> float:
    """In small pictures noise weighs more and detail less, so there it follows how much most pairs differ."""
    side = pictures.shape[1]
    if side == SIDE:
        return TOLERANCE
    differences = [min(compare(*pictures[pair]).difference, 10) for pair in _random_pairs(len(pictures))]
    return float(np.clip(np.quantile(differences, 0.25) / 10, TOLERANCE * side / SIDE / 2, 2 * TOLERANCE))


def scene_groups(pictures: np.ndarray, any_pose: bool = False) -> np.ndarray:
    """[N]: the scene of each of the `small_copies`. With `any_pose`, turned and mirrored copies share one."""
    count, poses = len(pictures), 8 if any_pose else 1
    signatures, tolerance = _signatures(pictures, poses), _tolerance(pictures)
    scenes, tried = DisjointSet(range(count)), set()

    def are_one_scene(first: int, second: int) -> bool:
        forms = (_in_pose(pictures[first, None], pose)[0] for pose in range(poses))
        return any(compare(form, pictures[second]).difference < tolerance for form in forms)

    # A long burst first joins up in pieces. Each later round looks at one frame of each piece, until none join.
    groups = np.arange(count)
    while len(firsts := first_of_each(groups)) > 1:
        nearest, _ = nearest_others(signatures[firsts], min(CANDIDATES, len(firsts) - 1))
        with Progress("Looking for copies and bursts", len(firsts)) as progress:
            for first, candidates in zip(firsts.tolist(), firsts[nearest].tolist(), strict=True):
                for second in candidates:
                    pair = (min(first, second), max(first, second))
                    if pair not in tried and not scenes.connected(*pair) and are_one_scene(*pair):
                        scenes.merge(*pair)
                    tried.add(pair)
                progress.advance()
        groups = renumbered(np.array([scenes[row] for row in range(count)]))
        if scenes.n_subsets == len(firsts):
            break
    return groups


def is_placed_anew(pictures: np.ndarray) -> bool:
    """Whether look-alike pictures lie further apart than shake would put them, as flawless parts on a belt do."""
    shifts = [compare(*pictures[pair]).shift for pair in _random_pairs(len(pictures))]
    return bool(np.quantile(shifts, 0.9) > WIDEST_SHAKE)
