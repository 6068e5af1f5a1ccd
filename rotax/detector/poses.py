"""Which turns and flips a set of normal images already contains, and copies of its images in those poses.

It is the rule of "Rotation Has Two Sides", p(T x) >= p(x), with the nearest of a few other images standing in
for p. About half of the images pass it for a transformation that the set contains, and hardly any for one that
it does not.
"""

import dataclasses
import math
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

from rotax.auditing.verdicts import SAFE_SHARE, upright_share
from rotax.images.resizing import resize_all
from rotax.methods.neighbours import PATCHES_AT
from rotax.methods.registry import METHODS
from rotax.model import Model
from rotax.networks.encoders import ENCODERS, build_encoder
from rotax.networks.weights import pretrained_variables
from rotax.plan import Plan
from rotax.scoring.extraction import Extractor, extract
from rotax.scoring.groups import first_of_each
from rotax.scoring.training_record import TrainingRecord
from rotax.system.progress import say
from rotax.transforms.sets import ROTATIONS

Describe = Callable[[np.ndarray], np.ndarray]  # uint8 images [N, S, S, 3] -> unit vectors [N, D].

QUARTER_TURNS, HALF_TURN, ANY_ANGLE = "quarter turns", "half turn", "any angle"
HORIZONTAL_FLIP, VERTICAL_FLIP = "horizontal flip", "vertical flip"
EVERY_POSE = (QUARTER_TURNS, HALF_TURN, ANY_ANGLE, HORIZONTAL_FLIP, VERTICAL_FLIP)
EVERY_TURN = EVERY_POSE[:3]
TESTED_IMAGES, FEWEST_TESTED = 24, 8
# Among many more, a part finds one in just its own pose. The lamp's direction then decides, against any turn.
REFERENCES = 5
THUMBNAIL_SIDE, PIXELS_SIDE, ENCODER_SIDE = 12, 16, 168  # Small images show a pose well enough.
# A small set gets copies until it has this many images. A large one shows its poses by itself.
ENOUGH_IMAGES = 160
COPIES_AT_ANY_ANGLE = 23  # The most of one image.


def usual_aspect(shapes: Sequence[tuple[int, int]]) -> float:
    """The width over the height that most of these shapes have; 1 if there is none."""
    ((aspect, count),) = Counter(width / height for height, width in shapes).most_common(1)
    return aspect if count > len(shapes) / 2 else 1.0


def turned(image: np.ndarray, degrees: float, aspect: float = 1.0) -> np.ndarray:
    """A square [S, S, 3] that shows a frame of that `aspect`, with the frame's content turned in its true shape.

    The corners repeat the border, since mirroring would put pieces of the part there.
    """
    if degrees % (90 if aspect == 1 else 180) == 0:
        return np.rot90(image, int(degrees // 90))
    cos, sin = scipy.special.cosdg(degrees), scipy.special.sindg(degrees)
    to_source = np.array([[cos, sin * aspect], [-sin / aspect, cos]])
    centre = np.full(2, (len(image) - 1) / 2)
    offset = centre - to_source @ centre
    planes = [scipy.ndimage.affine_transform(image[..., each], to_source, offset, mode="nearest") for each in range(3)]
    return np.stack(planes, axis=-1)


def _middle_squares(images: np.ndarray, aspect: float) -> np.ndarray:
    """Of each stretched frame, the square in its middle, which a turn does not distort."""
    side = images.shape[1]
    margin = int(side * (1 - min(aspect, 1 / aspect)) / 2)
    middle = slice(margin, side - margin)
    return resize_all(images[:, :, middle] if aspect > 1 else images[:, middle], side)


def tested_rows(groups: np.ndarray, seed: int, preferred: np.ndarray | None = None) -> np.ndarray:
    """A few images of distinct groups, to try in other poses."""
    rows = np.random.default_rng(seed).permutation(first_of_each(groups))
    if preferred is not None:
        rows = rows[np.argsort(~preferred[rows], kind="stable")]
    return rows[:TESTED_IMAGES]


def _by_rotation(describe: Describe, images: np.ndarray, as_given: np.ndarray) -> np.ndarray:
    """[N, 4, D], given the vectors [N, D] of the images as they are."""
    _, *others = ROTATIONS.each(images)
    return np.stack([as_given, *map(describe, others)], axis=1)


def _has_up(images: np.ndarray, by_rotation: np.ndarray) -> bool:
    """Whether features [N, 4, D] or plain thumbnails tell these images from their rotations."""
    thumbnails = resize_all(images, THUMBNAIL_SIDE).astype(np.float32)
    rotated = np.stack([np.rot90(thumbnails, k, (1, 2)).reshape(len(images), -1) for k in range(4)], axis=1)
    return max(upright_share(by_rotation), upright_share(rotated)) > 0.5


def has_up(model: Model, images: np.ndarray) -> bool:
    """For a model's training images. It prefers those that no network trained on."""
    record = model.record
    images = images[tested_rows(record.groups, model.seed, preferred=~np.isnan(record.normality))]
    describe: Describe = model.descriptors
    if len(images) < FEWEST_TESTED:
        return True
    if METHODS[model.plan.method.name].has_bank:  # Its first layers tell as well, and far sooner.
        describe, side = _layout_describer(model.plan, images.shape[1])
        images = resize_all(images, side)
    return _has_up(images, _by_rotation(describe, images, describe(images)))


def _tilted_discs(images: np.ndarray, degrees: float) -> np.ndarray:
    """Without the corners, whose filling would give the direction of the tilt away."""
    side = images.shape[1]
    in_disc = np.hypot(*(np.mgrid[:side, :side] - (side - 1) / 2)) < side / 2
    background = images.mean(axis=(0, 1, 2)).astype(np.uint8)
    return np.stack([np.where(in_disc[..., None], turned(image, degrees), background) for image in images])


def _preserved_share(as_given: np.ndarray, transformed: np.ndarray, rotated: Sequence[np.ndarray] = ()) -> float:
    """How often one of the images [N, D] is at least as near to a few others once it is transformed.

    The others are as given, or else in the `rotated` poses, each of which counts as one of the few.
    """
    count = len(as_given)
    poses = rotated or [as_given]
    window = min(math.ceil(REFERENCES / len(poses)), count - 1)
    others = (np.arange(count)[:, None] + np.arange(1, count)) % count

    def nearness(vectors: np.ndarray) -> np.ndarray:
        to_every_image = np.max([vectors @ references.T for references in poses], axis=0)
        cosines = np.take_along_axis(to_every_image, others, axis=1)
        return sliding_window_view(cosines, window, axis=1).max(axis=2)

    return float((nearness(transformed) >= nearness(as_given) - 1e-6).mean())


def _preserved_shares(
    describe: Describe, images: np.ndarray, by_rotation: np.ndarray, aspect: float
) -> dict[str, float]:
    """For each kind of pose, given the images' features [N, 4, D] at each quarter turn."""
    as_given = by_rotation[:, 0]
    shares = {
        QUARTER_TURNS: 0.0,
        HALF_TURN: _preserved_share(as_given, by_rotation[:, 2]),
        HORIZONTAL_FLIP: _preserved_share(as_given, describe(images[:, :, ::-1])),
        VERTICAL_FLIP: _preserved_share(as_given, describe(images[:, ::-1])),
    }
    if aspect != 1:
        if shares[HALF_TURN] < SAFE_SHARE:  # An upright part may lie outside the squares below.
            return shares
        images = _middle_squares(images, aspect)
        by_rotation = _by_rotation(describe, images, describe(images))
    left, right = (_preserved_share(by_rotation[:, 0], by_rotation[:, quarters]) for quarters in (1, 3))
    shares[QUARTER_TURNS] = (left + right) / 2
    if shares[QUARTER_TURNS] >= SAFE_SHARE:
        # Both sides are tilted, by opposite halves of 45 degrees, so that interpolation blurs them alike.
        one_way, other_way = (_tilted_discs(images, degrees) for degrees in (-22.5, 22.5))
        # The others come at three quarter turns, or an image that met none at its own would pass by chance. The
        # fourth is left out, since it alone is lit from the same side, which would then decide.
        rotated = [describe(np.rot90(one_way, quarters, (1, 2))) for quarters in (1, 2, 3)]
        shares[ANY_ANGLE] = _preserved_share(describe(one_way), describe(other_way), rotated)
    return shares


def _unit_vectors(maps: np.ndarray) -> np.ndarray:
    vectors = maps.reshape(len(maps), -1).astype(np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _layout_describer(plan: Plan, side: int) -> tuple[Describe, int]:
    """By the patches of a pretrained encoder, or else by plain pixels; and the side of the images for it."""
    kind = ENCODERS[plan.method.network.name]
    if not kind.pretrained:
        return lambda images: _unit_vectors(images - 127.5), min(side, PIXELS_SIDE)
    network = dataclasses.replace(plan.method.network, image_size=kind.fitting_side(min(side, ENCODER_SIDE)))
    extractor = Extractor(build_encoder(network), features=PATCHES_AT["early"])
    variables = pretrained_variables(network)

    def describe(images: np.ndarray) -> np.ndarray:
        return _unit_vectors(np.asarray(extract(extractor, variables, 0, images)["patches"]))

    return describe, network.image_size


def measure(plan: Plan, images: np.ndarray, aspect: float, known: Sequence[str] = ()) -> list[str]:
    """The turns and flips that a few distinct images contain, of which some may be `known`."""
    describe, side = _layout_describer(plan, images.shape[1])
    images = resize_all(images, side)
    by_rotation = _by_rotation(describe, images, describe(images))
    shares = _preserved_shares(describe, images, by_rotation, aspect) | dict.fromkeys(known, 1.0)
    tolerated = [pose for pose, share in shares.items() if share >= SAFE_SHARE]
    if not METHODS[plan.method.name].has_bank:  # With no bank to put copies in, it can only search the turns.
        tolerated = [pose for pose in tolerated if "flip" not in pose] if QUARTER_TURNS in tolerated else []
    if tolerated:
        say(f"Good parts appear in several poses, so these count as normal: {', '.join(tolerated)}.")
    else:
        say("Good parts appear at one orientation only, so a turned part counts as a defect.")
    return tolerated


def _exact_poses(tolerated: Sequence[str]) -> list[tuple[bool, int]]:
    """Whether to mirror, and how many quarter turns to make, for every combination of the tolerated poses."""
    flips = [turns for pose, turns in ((HORIZONTAL_FLIP, 0), (VERTICAL_FLIP, 2)) if pose in tolerated]
    step = 1 if QUARTER_TURNS in tolerated else 2 if HALF_TURN in tolerated or len(flips) == 2 else 4
    poses = {(False, turns) for turns in range(0, 4, step)}
    return sorted(poses | {(True, (flip + turns) % 4) for flip in flips for _, turns in poses})


def copies_wanted(record: TrainingRecord) -> int:
    images = len(record.names)
    of_each = COPIES_AT_ANY_ANGLE if ANY_ANGLE in record.tolerated else len(_exact_poses(record.tolerated)) - 1
    return max(min(images * of_each, ENOUGH_IMAGES - images), images if record.any_angle else 0)


def turned_copies(
    images: np.ndarray, tolerated: Sequence[str], count: int, aspect: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """So many copies [C, S, S, 3] in other tolerated poses, and the row [C] that each is of.

    Where there are enough, the first N are of each image in order.
    """
    rng, (_, *others) = np.random.default_rng(seed), _exact_poses(tolerated)
    origins = np.resize(np.sort(rng.permutation(len(images))[:count]), count)
    copies = np.empty((count, *images.shape[1:]), np.uint8)
    for index, row in enumerate(origins):
        mirror, quarters = others[(row + index // len(images)) % len(others)]
        degrees = rng.uniform(0, 360) if ANY_ANGLE in tolerated else 90 * quarters
        copies[index] = turned(images[row, :, ::-1] if mirror else images[row], degrees, aspect)
    return copies, origins
