"""A region's picture, as people draw and save one."""

import numpy as np
import pytest
from scipy import ndimage

from rotax.errors import UserError
from rotax.images.regions import read_region
from rotax.images.sources import ImageSource
from tests.pictures import scenes

FIRST, SECOND = np.zeros((2, 96, 96), bool)
FIRST[20:70, 10:40], SECOND[20:70, 54:86] = True, True
DRAWN, SOURCE = FIRST | SECOND, ImageSource.of(scenes(1, side=96))


def painted(colour, canvas):
    return np.where(DRAWN[..., None], np.uint8(colour), np.uint8(canvas))


CLEAR = {
    "white.jpg": painted([255] * 3, 0),
    "red.png": painted((255, 0, 0), 0),
    "nearly black.png": painted([255] * 3, 6),
    "layer.png": painted((255, 0, 0, 128), (255, 255, 255, 0)),
    "numbered.png": np.uint8(FIRST + 2 * SECOND),
    "soft.png": ndimage.gaussian_filter(DRAWN * np.uint8(255), 2),
}
UNCLEAR = {
    "red on white": painted((255, 0, 0), 255),
    "white on grey": painted([255] * 3, 100),
    "white on a photo": painted([255] * 3, SOURCE.pictures[0]),
    "white and dark red": painted((64, 0, 0), 0) | np.uint8(255) * FIRST[..., None],
}


@pytest.mark.parametrize("name", CLEAR)
def test_a_clear_drawing_is_read(save, name):
    assert (read_region(save(name, CLEAR[name]), SOURCE).mask != DRAWN).mean() < 0.005


@pytest.mark.parametrize("name", UNCLEAR)
def test_a_drawing_that_could_mean_two_regions_is_refused(name):
    with pytest.raises(UserError, match="Paint the part"):
        read_region(UNCLEAR[name], SOURCE)


def test_frames_may_hold_nan_outside_the_region(save):
    frame = save("depth.tif", np.where(FIRST, 0.5, np.nan).astype(np.float32))
    assert np.array_equal(read_region((10, 20, 40, 70), ImageSource.of([frame])).mask, FIRST)
