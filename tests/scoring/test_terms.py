import dataclasses

import numpy as np
import pytest
from scipy.stats import norm

from rotax.scoring.terms import Terms, blend

OFFSETS = Terms(
    ("first", "second"),
    fit_terms=lambda features: {"mean": features["x"].mean(axis=0)},
    values=lambda fitted, features: features["x"] - fitted["mean"][None],
    weights=(1.0, 0.5),
)


@pytest.mark.parametrize(("marked", "held_out"), [(0, np.s_[::5]), (7, np.s_[::5]), (10, np.s_[:10])])
@pytest.mark.parametrize("by_fisher", [False, True])
def test_terms_are_scaled_on_images_that_a_first_fit_left_out(rng, marked, held_out, by_fisher):
    normal, fresh = rng.random((40, 2), np.float32), rng.random((3, 2), np.float32)
    terms = dataclasses.replace(OFFSETS, by_fisher=by_fisher)
    fitted = terms.fit({"x": normal} | ({"held_out": np.arange(40) < marked} if marked else {}))

    unseen = normal[held_out] - np.delete(normal, held_out, axis=0).mean(axis=0)
    standardised = (fresh - normal.mean(axis=0) - unseen.mean(axis=0)) / unseen.std(axis=0)
    expected = (norm.logcdf(standardised) if by_fisher else standardised) @ [1.0, 0.5]
    np.testing.assert_allclose(terms.score(fitted, {"x": fresh}), expected, atol=1e-4)


def test_the_term_that_is_lowest_for_its_own_spread_is_blamed(rng):
    fitted = OFFSETS.fit({"x": rng.standard_normal((200, 2), np.float32) * np.float32([100, 1])})
    values = OFFSETS.values(fitted, {"x": np.float32([[-500, 0], [-100, -6]])})
    assert OFFSETS.blamed(OFFSETS.parts(fitted, values)) == ["first", "second"]


def test_weights_blend_between_their_points_and_stay_beyond_them():
    blended = [blend(measure, {0.2: (1, 0), 0.4: (0, 2), 0.8: (0, 4)}) for measure in (0, 0.3, 0.7, 1)]
    np.testing.assert_allclose(blended, [[1, 0], [0.5, 1], [0, 3.5], [0, 4]], atol=1e-6)
