"""The one test of "the same image": a copy, a re-saved or resized file, or another frame of one burst.

Two images show one scene if shake, exposure and noise explain their difference. That test is of the pair alone,
and needs no network. One against the rest of the set would take the frames of a long burst for distinct images,
and the parts on one belt for copies.
"""

import hashlib

import numpy as np

from rotax.images.alignment import compare, edge_spectrum
from rotax.images.resizing import resize_all
from rotax.system.nearest import nearest_others
from rotax.system.progress import Progress

SIDE, SMALLEST_SIDE = 64, 16
# Frames of one scene differ by up to about 0.05, and different bottles of one kind by 0.12 or more.
TOLERANCE = 0.1
CANDIDATES = 3  # The most alike images that each is aligned with.
SHORTEST_WAVE = 8  # In pixels, of those by which they are found. Shorter ones are mostly noise.
SAMPLED_PAIRS = 32
WIDEST_SHAKE = 0.08  # Between two frames, as a share of the side.
LARGE_GROUP = 9  # More than the eight turned and mirrored copies of one image.


def digests_of(images: np.ndarray) -> np.ndarray:
    """uint64 [N], equal for images with the same pixels."""
    digests = b"".join(hashlib.blake2b(image.tobytes(), digest_size=8).digest() for image in images)
    return np.frombuffer(digests, "<u8").copy()


def are_among(images: np.ndarray, known: np.ndarray) -> np.ndarray:
    """bool [N]: whether each image equals one of `known`, pixel for pixel."""
    hashes = {hash(image.tobytes()) for image in known}  # Quicker than `digests_of`, which must outlast the process.
    return np.array([hash(image.tobytes()) in hashes for image in images], bool)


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


def _tolerance(pictures: np.ndarray, own_side: int) -> float:
    """Small pictures show less detail, so there it follows how much most pairs differ."""
    side = pictures.shape[1]
    if side == SIDE:
        return TOLERANCE
    to_scale = TOLERANCE * side / SIDE  # A difference is in pixels.
    noise_left = min(side / own_side, 1)  # Shrinking averages a file's noise away.
    highest = max(to_scale, 2 * TOLERANCE * noise_left)
    differences = [min(compare(*pictures[pair]).difference, 10) for pair in _random_pairs(len(pictures))]
    return float(np.clip(np.quantile(differences, 0.25) / 10, to_scale / 2, highest))


def scene_groups(pictures: np.ndarray, own_side: int, any_pose: bool = False) -> np.ndarray:
    """[N]: the scene of each of the `small_copies`. With `any_pose`, turned and mirrored copies share one."""
    count, poses = len(pictures), 8 if any_pose else 1
    if count < 2:
        return np.arange(count)
    signatures, tolerance = _signatures(pictures, poses), _tolerance(pictures, own_side)
    scenes, tried = np.arange(count), set()  # A scene is known by its first image.

    def are_one_scene(first: int, second: int) -> bool:
        forms = (_in_pose(pictures[first, None], pose)[0] for pose in range(poses))
        return any(compare(form, pictures[second]).difference < tolerance for form in forms)

    # A long burst first joins up in pieces. Each later round looks at one frame of each piece, until none join.
    earlier_count = count + 1
    while 1 < len(firsts := np.unique(scenes)) < earlier_count:
        earlier_count = len(firsts)
        nearest, _ = nearest_others(signatures[firsts], min(CANDIDATES, len(firsts) - 1))
        with_candidates = zip(firsts.tolist(), firsts[nearest].tolist(), strict=True)
        for first, candidates in Progress("Looking for copies and bursts", len(firsts), of=with_candidates):
            for second in candidates:
                pair = (min(first, second), max(first, second))
                kept, joined = sorted(scenes[[first, second]])
                if kept != joined and pair not in tried and are_one_scene(*pair):
                    scenes[scenes == joined] = kept
                tried.add(pair)
    return np.unique(scenes, return_inverse=True)[1]


def is_placed_anew(pictures: np.ndarray) -> bool:
    """Whether look-alike pictures lie further apart than shake would put them, as flawless parts on a belt do."""
    shifts = [compare(*pictures[pair]).shift for pair in _random_pairs(len(pictures))]
    return bool(np.quantile(shifts, 0.9) > WIDEST_SHAKE)


def are_copies(images: np.ndarray, known: np.ndarray, own_side: int = SIDE, any_pose: bool = False) -> np.ndarray:
    """bool [N]: whether each of the uint8 `images` [N, S, S, 3] is the same image as one of `known` [K, T, T, 3].

    Flawless parts can be so alike that they pass for one scene. Among those, only equal pixels make a copy.
    `own_side` is the shorter side of the files, if they have been enlarged.
    """
    if not len(images) or not len(known):
        return np.zeros(len(images), bool)
    side = min(own_side, images.shape[1], known.shape[1])
    pictures = np.concatenate([small_copies(known, side), small_copies(images, side)])
    scenes, is_known = scene_groups(pictures, own_side, any_pose), np.arange(len(pictures)) < len(known)
    is_copy = np.isin(scenes, scenes[is_known])
    for scene in np.flatnonzero(np.bincount(scenes) >= LARGE_GROUP):
        members = scenes == scene
        larger_set = is_known if len(known) >= len(images) else ~is_known
        is_how_most_look = members[larger_set].mean() > 0.5
        if is_how_most_look or is_placed_anew(pictures[members]):
            is_copy[members] = are_among(pictures[members], pictures[members & is_known])
    return is_copy[~is_known]
