"""What counts as the same image."""

import io

import numpy as np
import pytest
from PIL import Image

from rotax.images.resizing import resize_all
from rotax.images.sameness import are_copies, scene_groups
from tests.pictures import frames, parts, scenes, stripes


def resaved(image):
    Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=75)
    return np.asarray(Image.open(file))


@pytest.mark.parametrize("length", [2, 45])
@pytest.mark.parametrize("make", [parts, scenes])
def test_bursts_of_any_length_are_one_scene_each(make, length):
    images = frames(make(6), length)
    assert scene_groups(images, images.shape[1]).tolist() == np.arange(6).repeat(length).tolist()


def test_one_long_stall_among_single_images_is_one_scene():
    images = np.concatenate([scenes(20), frames(scenes(1, seed=1), 300)])
    assert scene_groups(images, 32).tolist() == [*range(20), *[20] * 300]


def test_copies_are_grouped_and_parts_on_a_belt_are_not():
    images = frames(parts(30), 1, shake=0.05)
    darker = (0.75 * images[2]).astype(np.uint8)
    copies = [images[0], resaved(images[1]), darker, np.rot90(images[3]), images[4, ::-1]]
    assert scene_groups(np.concatenate([images, copies]), 64, any_pose=True).tolist() == [*range(30), *range(5)]
    two_kinds = np.concatenate([parts(10), 255 - parts(10, seed=1), stripes(1, side=64)])
    assert scene_groups(two_kinds, 64).max() == 20


def test_large_files_stay_distinct_when_they_are_shrunk_for_a_small_network():
    # As with screws at every angle, most pairs are unrelated and a few are close.
    files = resize_all(np.concatenate([parts(8), scenes(24, side=64)]), 256)
    images, shots = resize_all(files, 32), resize_all(frames(files[:8], 1), 32)
    assert scene_groups(np.concatenate([images, shots]), 256).tolist() == [*range(32), *range(8)]
    assert not are_copies(images[:4], images[4:], 256).any()


def test_a_blank_frame_is_no_other_scene():
    blank = np.zeros((1, 32, 32, 3), np.uint8)
    assert scene_groups(np.concatenate([blank, scenes(12), blank + 9]), 32).tolist() == [*range(13), 0]


def test_copies_are_found_however_they_were_saved():
    known, new = parts(20), parts(6, seed=1)
    copies = [known[0], resaved(known[1]), frames(known[2:3], 1)[0], np.rot90(known[3])]
    images = resize_all(np.concatenate([new, copies]), 96)
    assert are_copies(images, known).tolist() == [False] * 6 + [True, True, True, False]
    assert are_copies(images, known, any_pose=True).tolist() == [False] * 6 + [True] * 4
    assert not are_copies(images, known[:0]).any()


@pytest.mark.parametrize("shake", [0.0, 0.1])
def test_among_parts_that_all_look_alike_only_equal_pixels_are_a_copy(shake):
    shots = frames(parts(1), 30, shake=shake)
    assert are_copies(shots[19:], shots[:20]).tolist() == [True] + [False] * 10
    assert are_copies(shots, shots[:1]).tolist() == [True] + [False] * 29


def test_every_frame_of_a_known_burst_is_a_copy():
    known = scenes(30)
    images = np.concatenate([frames(known[:1], 12), scenes(3, seed=1)])
    assert are_copies(images, known).tolist() == [True] * 12 + [False] * 3
