import numpy as np
import pytest

from rotax.config import TRANSFORMATIONS, VIEWPOINTS
from rotax.transforms.sets import SETS, anchors, flipped_anchors
from rotax.transforms.viewpoints import seen_from
from tests.pictures import landscapes


@pytest.mark.parametrize(("name", "size"), list(zip(TRANSFORMATIONS, (4, 2, 2, 5, 8, 36, 72), strict=True)))
def test_a_set_starts_with_the_identity_and_repeats_nothing(rng, name, size):
    image = rng.random((8, 8, 3), np.float32)
    transformed = np.asarray(SETS[name].apply(image))
    assert len(np.unique(transformed, axis=0)) == len(set(SETS[name].names)) == size
    np.testing.assert_array_equal(transformed[0], image)
    np.testing.assert_array_equal(np.concatenate(list(SETS[name].each(image[None]))), transformed)


def test_geom_flips_then_shifts_then_rotates(rng):
    image = rng.random((8, 8, 1), np.float32)
    shifted_right = np.pad(image[:, ::-1], ((0, 0), (2, 0), (0, 0)), "symmetric")[:, :8]
    np.testing.assert_array_equal(flipped_anchors(True).apply(image)[36 + 12 * 2 + 1], np.rot90(shifted_right))


@pytest.mark.parametrize("transformations", [anchors(True), anchors(False), flipped_anchors(True)])
def test_a_turn_only_reorders_the_anchors(rng, transformations):
    image = rng.random((12, 12, 1), np.float32)
    for turns in range(4):
        reordered = np.asarray(transformations.apply(image))[transformations.order_after_turn(turns)]
        np.testing.assert_array_equal(transformations.apply(np.rot90(image, turns)), reordered)


@pytest.mark.parametrize("viewpoint", VIEWPOINTS[1:])
def test_a_viewpoint_depends_on_the_seed_and_the_image_alone(viewpoint):
    images = landscapes(12, side=8)
    seen = seen_from(viewpoint, images, 0, True)
    np.testing.assert_array_equal(seen_from(viewpoint, images[:4:-1], 0, True), seen[:4:-1])
    assert (seen != images).any() and (seen != seen_from(viewpoint, images, 1, True)).any()


def test_anchor_viewpoints_without_shifts_are_all_four_rotations():
    images = landscapes(40, side=8)
    pairs = zip(images, seen_from("anchor", images, 0, False), strict=True)
    assert {[(np.rot90(image, k) == seen).all() for k in range(4)].index(True) for image, seen in pairs} == {0, 1, 2, 3}
