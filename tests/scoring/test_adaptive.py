import jax
import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import norm

from rotax.scoring import adaptive, layout, pixels
from rotax.scoring.partition import is_held_out, part_of


@pytest.fixture
def draw(rng):
    pattern = rng.random((1, 1, 4, 4, 4), np.float32)

    def features(count, up=1.0):
        return {
            "last": up * pattern + rng.random((count, 2, 4, 4, 4), np.float32),
            "negative": rng.standard_normal((count, 2, 5), np.float32),
            "pixels": rng.standard_normal((count, 21), np.float32) * np.arange(1, 22, dtype=np.float32),
            "held_out": np.arange(count) % 4 == 1,
        }

    return features


def test_the_terms_and_their_sum_match_the_formulas(draw):
    train, test = draw(128), draw(5)
    fitted = adaptive.TERMS.fit(train)
    none = softmax(test["negative"], axis=2)[..., 0]
    covariance = np.cov(train["pixels"].T)
    precision = np.linalg.inv(np.where(np.eye(21), covariance, 0.98 * covariance))
    expected = np.column_stack(
        [
            layout.place_terms(layout.fit_places(train["last"]), test["last"]),
            np.log(none / (1 - none)).mean(axis=1),
            [np.mean([np.log(np.linalg.norm(each.mean(axis=(0, 1)))) for each in both]) for both in test["last"]],
            [-np.log(offset @ precision @ offset) for offset in test["pixels"] - train["pixels"].mean(axis=0)],
        ]
    )
    np.testing.assert_allclose(adaptive.TERMS.values(fitted, test), expected, rtol=1e-3, atol=1e-5)
    log_p = norm.logcdf(expected, fitted["centres"], fitted["spreads"])
    np.testing.assert_allclose(adaptive.TERMS.score(fitted, test), log_p @ fitted["weights"], rtol=1e-3)


def test_up_is_trusted_only_if_the_held_out_images_have_it(draw):
    with_up = draw(128)
    np.testing.assert_allclose(adaptive.TERMS.fit(with_up)["weights"], adaptive.WEIGHTS_WITH_UP)
    learnt_by_heart = np.where(with_up["held_out"].reshape(-1, 1, 1, 1, 1), draw(128, up=0)["last"], with_up["last"])
    np.testing.assert_allclose(
        adaptive.TERMS.fit(with_up | {"last": learnt_by_heart})["weights"], adaptive.WEIGHTS_WITHOUT_UP
    )


def test_a_few_identical_images_give_finite_scores(draw):
    same = {name: values[:1].repeat(8, axis=0) for name, values in draw(1).items()}
    assert np.isfinite(adaptive.TERMS.score(adaptive.TERMS.fit(same), draw(5))).all()


def test_the_pixel_statistics_match_their_formulas_and_ignore_turns_and_flips(rng):
    image = rng.random((10, 10, 3), np.float32)
    statistics = jax.jit(pixels.statistics)
    ours, luminance = statistics(image), image @ [0.299, 0.587, 0.114]
    red = image @ [0.5, -0.419, -0.081]

    def diagonals(plane):
        corners = list(np.ndindex(9, 9))
        falling = [plane[y + 1, x + 1] - plane[y, x] for y, x in corners]
        both = np.array(falling + [plane[y + 1, x] - plane[y, x + 1] for y, x in corners])
        return both / (np.sqrt(np.mean(both**2)) + 1e-3)

    two_apart = sum(np.mean([abs(it[y + 2, x] - it[y, x]) for y, x in np.ndindex(8, 10)]) for it in (red, red.T))
    expected = {
        0: luminance.mean(),
        3: np.log(luminance.std() + 1e-3),
        11: np.log(two_apart + 1e-3),
        18: np.arctanh(0.99 * np.mean(diagonals(luminance) * diagonals(red))),
    }
    np.testing.assert_allclose(ours[np.array(list(expected))], list(expected.values()), atol=1e-5)
    for moved in (np.rot90(image), image[:, ::-1]):
        np.testing.assert_allclose(statistics(moved), ours, atol=1e-5)
    assert np.isfinite(statistics(np.zeros_like(image))).all()


def test_parts_are_even_and_agree_between_numpy_jax_and_turned_copies(rng):
    images = 2 * rng.integers(128, size=(4000, 8, 8, 3), dtype=np.uint8)
    assert part_of(images, 2).mean() == pytest.approx(0.5, abs=0.03)
    assert is_held_out(images).mean() == pytest.approx(1 / 8, abs=0.02)
    np.testing.assert_array_equal(jax.jit(is_held_out)(np.rot90(images, 1, (1, 2))), is_held_out(images))
