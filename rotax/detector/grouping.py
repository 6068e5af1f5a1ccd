"""The groups of a training set, which calibration never splits and counts once, and doubts about them."""

import numpy as np

from rotax.detector.scenes import is_placed_anew, scene_groups
from rotax.scoring.groups import first_of_each, knots, nearest_others, renumbered
from rotax.system.progress import warn

CHOOSING = "--groups (groups= in Python) takes your own: folders, or none"


def by_pixels(pictures: np.ndarray, any_pose: bool = False) -> np.ndarray:
    """[N], for `small_copies`."""
    groups = scene_groups(pictures, any_pose)
    if groups.max() > 0 or not is_placed_anew(pictures):
        return groups
    warn(
        "These images differ only in where they lie, in exposure and in noise, and are taken as distinct parts. If "
        "they all show one part, the false-alarm rate holds for that part alone."
    )
    return renumbered(np.array([hash(picture.tobytes()) for picture in pictures]))


def by_features(groups: np.ndarray, descriptors: np.ndarray, needed: int) -> np.ndarray:
    """Joins groups that the encoder finds all but equal, as it does a burst whose subject moved.

    No knot may be so large that fewer than `needed` would be left, since it could as well be one kind of part.
    """
    standing = descriptors[first_of_each(groups)]
    return renumbered(knots(standing[:, None], len(standing) // needed)[groups])


def warn_of_dependence(groups: np.ndarray, descriptors: np.ndarray) -> None:
    """Of what grouping cannot mend: a slow pan has no gaps, and a few tight clusters may be kinds or scenes."""
    standing = descriptors[first_of_each(groups)]
    count = len(standing)
    if count < 16:
        return
    nearest, distances = nearest_others(standing[:, None], 1)
    follows_its_neighbour = np.abs(nearest[:, 0] - np.arange(count)) <= 1 + count // 500
    spread = np.linalg.norm(standing - standing.mean(axis=0), axis=1)
    if follows_its_neighbour.mean() > 0.5:
        finding = "Most images are most like the file before or after them, as the frames of a video are"
    elif np.median(distances) < 0.1 * np.median(spread):
        finding = "Most images have a near twin, though the set as a whole varies far more"
    else:
        return
    warn(
        f"{finding}. If they are not independent, far more normal images will be flagged than the false-alarm rate "
        f"says. Keep one image of each scene, or group them: {CHOOSING}."
    )
