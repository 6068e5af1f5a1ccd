import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rotax.config.keys import VIEWPOINTS
from rotax.transforms.sets import SETS, anchors, flipped_anchors
from rotax.transforms.viewpoints import seen_from
from tests.pictures import landscapes


@pytest.mark.parametrize(("name", "size"), list(zip(SETS, (4, 2, 2, 5, 8, 36, 72), strict=True)))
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


def numbered(side):
    """One image whose pixels all differ, so that what holds for it holds for any."""
    return np.arange(side * side).reshape(1, side, side, 1)


@given(st.sampled_from([anchors(True), anchors(False), flipped_anchors(True)]), st.integers(4, 40), st.integers(0, 3))
def test_a_turn_only_reorders_the_anchors_at_any_size(transformations, side, turns):
    reordered = np.stack(list(transformations.each(numbered(side))))[transformations.order_after_turn(turns)]
    np.testing.assert_array_equal(list(transformations.each(np.rot90(numbered(side), turns, (1, 2)))), reordered)


@given(st.sampled_from(list(SETS)), st.integers(4, 40))
def test_at_any_size_a_set_is_distinct_and_only_a_shift_loses_pixels(name, side):
    identity, *others = transformed = list(SETS[name].each(numbered(side)))
    assert (identity == numbered(side)).all() and len(np.unique(transformed, axis=0)) == len(SETS[name])
    for label, image in zip(SETS[name].names[1:], others, strict=True):
        shifted_axes = len({"left", "right", "up", "down"} & set(label.split("_")))
        assert len(np.unique(image)) == (side - side // 4) ** shifted_axes * side ** (2 - shifted_axes)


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
