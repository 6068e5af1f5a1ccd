import colorsys
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from rotax.config.planning import stored_plan
from rotax.system.machine import traced_for
from rotax.transforms import colour, geometry, views

KEYS = jax.random.split(jax.random.key(0), 4000)


def test_the_hsv_step_matches_the_formula_pixel_by_pixel(rng):
    image = rng.random((20, 20, 3), np.float32)
    image[0, 0], image[0, 1] = 0, 0.5
    image[1, :8] = list(np.ndindex(2, 2, 2))  # The corners of the colour cube lie on the seams of the arctangent.
    expected = np.empty_like(image)
    for at in np.ndindex(20, 20):
        r, g, b = image[at]
        _, saturation, value = colorsys.rgb_to_hsv(r, g, b)
        hue = (math.atan2(3**0.5 * (g - b), 2 * r - g - b) / (2 * math.pi) - 0.05) % 1
        expected[at] = colorsys.hsv_to_rgb(hue, min(1.3 * saturation, 1), min(1.2 * value, 1))
    np.testing.assert_allclose(colour.shift_hsv(jnp.array(image), -0.05, 1.3, 1.2), expected, atol=1e-5)


def test_jitter_and_grey_come_at_csi_s_rates(rng):
    image = jnp.array(rng.random((2, 2, 3), np.float32))
    jittered = jax.jit(jax.vmap(lambda key: colour.csi_jitter(key, image, 0.4, True)))(KEYS)
    greyed = jax.jit(jax.vmap(lambda key: colour.maybe_grey(key, image, 0.2)))(KEYS)
    for result, rate in ((jittered, 0.8), (greyed, 0.2)):
        assert abs((np.asarray(result) != np.asarray(image)).any(axis=(1, 2, 3)).mean() - rate) < 0.025


def test_a_crop_samples_where_csi_does(rng):
    image, size, offset = rng.random((12, 12, 1), np.float32), np.array([7.0, 10.0]), np.array([-2.5, 0.5])
    rows, columns = (5.5 + shift + (np.arange(12) - 5.5) * side / 12 for side, shift in zip(size, offset, strict=True))
    expected = map_coordinates(image[..., 0], np.meshgrid(rows, columns, indexing="ij"), order=1, mode="nearest")
    np.testing.assert_allclose(geometry.resample(image, size, offset)[..., 0], expected, atol=1e-5)


def test_crop_windows_fit_and_span_csi_s_ranges():
    sizes, offsets = map(np.asarray, jax.vmap(lambda key: geometry.draw_crop(key, 32, (0.08, 1.0)))(KEYS))
    assert (np.abs(offsets) <= (32 - sizes) / 2).all() and (2 * offsets % 1 == 0).all()
    assert 0.06 < sizes.prod(axis=1).min() / 1024 < 0.09 and sizes.prod(axis=1).max() == 1024
    fixed = jax.vmap(lambda key: geometry.draw_crop(key, 32, (0.54, 0.54))[0])(KEYS)
    assert (fixed.min(), fixed.max()) == (20, 27)


@pytest.mark.parametrize("fill", [None, 0.5])
def test_a_tpu_samples_by_products_what_others_gather(rng, fill):
    image, sources = rng.random((7, 7, 3), np.float32), rng.uniform(-15, 22, (2, 7, 7)).astype(np.float32)
    sources[:, :4] = rng.uniform(-1.5, 7.5, (2, 4, 7))
    gathered = jax.jit(geometry.sample_at, static_argnums=2)(image, sources, fill)
    with traced_for("tpu"):
        lowered = jax.jit(geometry.sample_at, static_argnums=2).lower(image, sources, fill)
    assert "gather" not in lowered.as_text()
    np.testing.assert_allclose(lowered.compile()(image, sources), gathered, atol=1e-5)


def test_warp_turns_counter_clockwise_and_mirrors_the_border(rng):
    image = rng.random((8, 8, 3), np.float32)
    np.testing.assert_allclose(geometry.warp(image, 90.0), np.rot90(image), atol=1e-5)
    np.testing.assert_allclose(geometry.warp(image, 0.0, 2.0), np.pad(image, ((2, 0), (0, 0), (0, 0)), "reflect")[:8])


def test_an_ensemble_draws_alike_for_every_image(rng):
    images = rng.random((1, 8, 8, 3), np.float32).repeat(2, axis=0)
    drawn = jax.jit(lambda: views.ensemble_views(KEYS[0], images, 3, 0.54, stored_plan({}).method.augment))()
    np.testing.assert_array_equal(drawn[0], drawn[1])
    assert np.abs(drawn[0, 0] - drawn[0, 1]).max() > 0.1


def test_half_of_the_images_are_tilted_by_up_to_the_limit():
    ramp = jnp.tile(jnp.arange(9.0)[None, :, None], (9, 1, 1))
    tilted = np.asarray(jax.vmap(lambda key: views.random_tilt(key, ramp, 30))(KEYS))[..., 0]
    angles = np.degrees(np.arctan2(tilted[:, 5, 4] - tilted[:, 3, 4], tilted[:, 4, 5] - tilted[:, 4, 3]))
    assert 0.47 < (angles == 0).mean() < 0.53
    assert -30.01 < angles.min() < -29 and 29 < angles.max() < 30.01
