"""Groups of training images that are not independent, which calibration never splits and counts once."""

from collections.abc import Sequence

import numpy as np

from rotax.detector.training_set import TrainingSet
from rotax.images.sameness import LARGE_GROUP, are_copies, digests_of, is_placed_anew, scene_groups, small_copies
from rotax.model import Model
from rotax.scoring.groups import first_of_each, renumbered, tight_clusters
from rotax.scoring.training_record import TrainingRecord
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


def by_pixels(pictures: np.ndarray, own_side: int, any_pose: bool = False) -> np.ndarray:
    """[N], for `small_copies`: the scenes that they show, but look-alike parts on a belt stay distinct."""
    groups = scene_groups(pictures, own_side, any_pose)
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


def _beside_earlier(model: Model, scenes: np.ndarray) -> np.ndarray:
    """The groups of new images, from numbers that the model's gallery and then those images share by scene."""
    record, gallery = model.record, model.history.gallery
    if gallery is None:
        return renumbered(scenes)
    gallery_scenes, scenes = np.split(scenes, [len(gallery.rows)])
    group_of_scene = dict(zip(gallery_scenes, record.groups[gallery.rows], strict=True))
    groups = [group_of_scene.get(scene, record.groups.max() + 1 + scene) for scene in scenes]
    return renumbered(np.concatenate([record.groups, groups]))[len(record.groups) :]


def _turns(model: Model) -> bool:
    """Once a pose is tolerated, an image and its copy in that pose are not independent either."""
    return bool(model.record.tolerated) or model.plan.method.score.searched_turns > 1


def with_new_images(
    model: Model, new: TrainingSet, labels: np.ndarray | None, any_pose: bool = False
) -> TrainingRecord:
    """The model's record with more images. They join earlier groups by their `labels`, or else by their scene."""
    record, gallery = model.record, model.history.gallery
    if labels is None:
        sets = [gallery.thumbnails, new.images] if gallery else [new.images]
        pictures = np.concatenate([small_copies(each, new.own_side) for each in sets])
        groups = _beside_earlier(model, by_pixels(pictures, new.own_side, any_pose or _turns(model)))
        return record.extended(new.names, groups, new.digests)
    unlabelled = [""] * (record.groups.max(initial=-1) + 1 - len(record.labels))
    groups, all_labels = by_labels(labels[new.rows].tolist(), new.digests, [*record.labels, *unlabelled])
    return record.extended(new.names, groups, new.digests)._replace(labels=all_labels)


def with_twins_joined(model: Model, record: TrainingRecord, descriptors: np.ndarray, needed: int) -> TrainingRecord:
    """`by_features` for a record from `with_new_images`, given the descriptors of those."""
    earlier, groups = np.split(record.groups, [len(record.groups) - len(descriptors)])
    if gallery := model.history.gallery:
        groups = np.concatenate([earlier[gallery.rows], groups])
        descriptors = np.concatenate([gallery.descriptors, descriptors])
    joined = _beside_earlier(model, by_features(renumbered(groups), descriptors, needed))
    return record._replace(groups=np.concatenate([earlier, joined]))


def is_seen(model: Model, images: np.ndarray) -> np.ndarray:
    """bool [N]: whether each image, as the model reads it, is a training image or a copy of one."""
    is_repeat = np.isin(digests_of(images), model.record.digests)
    if model.history.gallery is None:
        return is_repeat
    own_side = min(model.pixel_rule.shape or [model.image_size])
    return is_repeat | are_copies(images, model.history.gallery.thumbnails, own_side, _turns(model))
