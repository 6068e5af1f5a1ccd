import numpy as np
import pytest
from PIL import Image

from rotax.images.resizing import resize


@pytest.mark.parametrize(
    ("height", "width", "size"), [(37, 91, 32), (8, 8, 16), (300, 20, 33), (1, 5, 4), (32, 50, 32)]
)
def test_commutes_exactly_with_turns_and_flips(noise, height, width, size):
    image = noise(height, width, 3)
    resized = resize(image, size)
    assert resized.shape == (size, size, 3)
    for turns in (1, 2, 3):
        np.testing.assert_array_equal(resize(np.rot90(image, turns), size), np.rot90(resized, turns))
    np.testing.assert_array_equal(resize(image[::-1], size), resized[::-1])


@pytest.mark.parametrize("shape", [(150, 70), (9, 13)])
def test_is_antialiased_bicubic(noise, shape):
    image = noise(*shape, 1)
    reference = Image.fromarray(image[..., 0].astype(np.float32)).resize((40, 40), Image.Resampling.BICUBIC)
    np.testing.assert_allclose(resize(image, 40)[..., 0], np.clip(reference, 0, 255), atol=0.51)


def test_keeps_a_defect_at_the_far_edge():
    image = np.zeros((16, 160, 3), np.uint8)
    image[:, -10:] = 255
    assert resize(image, 16)[:, -1].min() > 200


def test_leaves_the_right_size_alone(noise):
    image = noise(8, 8, 3)
    assert resize(image, 8) is image
