"""Groups of training images that are not independent, which calibration never splits and counts once."""

from collections.abc import Sequence

import numpy as np

from rotax.detector.training_set import TrainingSet, digests_of
from rotax.images.sameness import LARGE_GROUP, is_placed_anew, scene_groups, small_copies
from rotax.model import Model
from rotax.scoring.groups import first_of_each, renumbered, tight_clusters
from rotax.system.progress import warn

CHOOSING = "--groups (groups= in Python) takes your own: folders, or none"


def by_labels(
    labels: Sequence[str], digests: np.ndarray, earlier_labels: Sequence[str] = ()
) -> tuple[np.ndarray, list[str]]:
    """Each image's group, and the label of every group, the earlier ones first.

    An image without a label stands alone, and a repeat is in the group of its first appearance.
    """
    all_labels = list(earlier_labels)
    group_of_label = {label: group for group, label in enumerate(all_labels)}
    group_of_digest: dict[int, int] = {}
    for label, digest in zip(labels, digests, strict=True):
        if digest not in group_of_digest:
            if not label or label not in group_of_label:
                group_of_label[label] = len(all_labels)
                all_labels.append(str(label))
            group_of_digest[digest] = group_of_label[label]
    return np.array([group_of_digest[digest] for digest in digests], int), all_labels


def by_pixels(pictures: np.ndarray, any_pose: bool = False) -> np.ndarray:
    """[N], for `small_copies`: the scenes that they show, but look-alike parts on a belt stay distinct."""
    groups = scene_groups(pictures, any_pose)
    large = np.flatnonzero(np.bincount(groups) >= LARGE_GROUP)
    is_part = np.isin(groups, [group for group in large if is_placed_anew(pictures[groups == group])])
    if is_part.any():
        warn(
            f"{is_part.sum()} images differ only in where they lie, in exposure and in noise, and are taken as "
            "distinct parts. If they all show one part, the false-alarm rate holds for that part alone."
        )
        groups[is_part] = groups.max() + 1 + renumbered(digests_of(pictures[is_part]))
    return renumbered(groups)


def by_features(groups: np.ndarray, descriptors: np.ndarray, needed: int) -> np.ndarray:
    """Joins groups that the encoder finds all but equal, as it does a burst whose subject moved.

    No cluster may be so large that fewer than `needed` would be left, since it could as well be one kind of part.
    """
    of_groups = descriptors[first_of_each(groups)]
    return renumbered(tight_clusters(of_groups[:, None], len(of_groups) // needed)[groups])


def _scenes_beside_gallery(model: Model, images: np.ndarray, own_side: int) -> tuple[np.ndarray, np.ndarray]:
    """The scenes of the model's gallery, and those of the images."""
    assert model.history.gallery
    pictures = [small_copies(each, own_side) for each in (model.history.gallery.thumbnails, images)]
    tolerates_poses = bool(model.history.record and model.history.record.tolerated)
    scenes = by_pixels(np.concatenate(pictures), tolerates_poses or model.plan.method.score.search != "none")
    return scenes[: len(pictures[0])], scenes[len(pictures[0]) :]


def of_new_images(
    model: Model,
    new: TrainingSet,
    descriptors: np.ndarray,
    *,
    labels: np.ndarray | None,
    own_side: int,
    needed: int,
) -> tuple[np.ndarray, list[str]]:
    """The groups of more images, and every group's label. They join earlier groups by label, or else by scene."""
    assert model.history.record and model.history.gallery
    earlier = model.history.record.groups
    if labels is not None:
        unlabelled = [""] * (earlier.max() + 1 - len(model.history.record.labels))
        return by_labels(labels[new.rows].tolist(), new.digests, [*model.history.record.labels, *unlabelled])
    gallery_scenes, scenes = _scenes_beside_gallery(model, new.images, own_side)
    descriptors = np.concatenate([model.history.gallery.descriptors, descriptors])
    joined = by_features(np.concatenate([gallery_scenes, scenes]), descriptors, needed)
    gallery_scenes, scenes = np.split(joined, [len(gallery_scenes)])
    group_of_scene = dict(zip(gallery_scenes, earlier[model.history.gallery.rows], strict=True))
    groups = [group_of_scene.get(scene, earlier.max() + 1 + scene) for scene in scenes]
    return renumbered(np.concatenate([earlier, groups]))[len(earlier) :], list(model.history.record.labels)


def is_seen(model: Model, images: np.ndarray) -> np.ndarray:
    """bool [N]: whether each image, as the model reads it, is a training image or shows the scene of one."""
    is_repeat = np.isin(digests_of(images), model.history.record.digests if model.history.record else [])
    if model.history.gallery is None:
        return is_repeat
    own_side = min(model.pixel_rule.shape or [model.image_size])
    gallery_scenes, scenes = _scenes_beside_gallery(model, images, own_side)
    return is_repeat | np.isin(scenes, gallery_scenes)
