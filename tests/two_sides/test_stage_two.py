import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rotax.auditing.verdicts import cross_fit, judge, upright_share
from rotax.config.planning import make_plan
from rotax.training.journal import Journal
from rotax.training.loop import train
from rotax.two_sides import Estimate
from rotax.two_sides.mmd import mmd_squared
from rotax.two_sides.sampling import gumbel_pick, xy_shuffle
from rotax.two_sides.stage_two import fit_estimator

PLAN = make_plan(
    {"task": "transformations"}, {"stage2.epochs": 0, "stage2.min_steps": 200, "stage2.pools": 32, "system.devices": 1}
)


def test_mmd_matches_the_naive_formula(rng):
    x, y = rng.standard_normal((5, 3), np.float32), rng.standard_normal((7, 3), np.float32)

    def mean_kernel(pairs):
        return np.mean([sum(np.exp(-((a - b) ** 2).sum() / (s * 1.7)) for s in (0.25, 0.5, 1, 2, 4)) for a, b in pairs])

    within = mean_kernel(itertools.permutations(x, 2)) + mean_kernel(itertools.permutations(y, 2))
    assert mmd_squared(x, y, 1.7) == pytest.approx(within - 2 * mean_kernel(itertools.product(x, y)), abs=1e-5)


def test_mmd_is_unbiased_under_the_null_and_positive_otherwise(rng):
    x, y = rng.standard_normal((2, 2000, 6, 3), np.float32)
    estimate = jax.jit(jax.vmap(lambda x, y: mmd_squared(x, y, 4.0)))
    null = np.asarray(estimate(x, y))
    assert abs(null.mean()) < 3 * null.std() / 2000**0.5 and (null < 0).any()
    assert estimate(x + 1, y).mean() > 0.5


@settings(max_examples=12)
@given(st.integers(0, 2**32 - 1), st.integers(1, 12), st.integers(2, 5))
def test_xy_shuffle_uses_every_view_once_and_fills_each_pool_with_every_transformation(seed, images, transformations):
    shuffle = jax.jit(xy_shuffle, static_argnums=(1, 2))
    image, transformation = map(np.asarray, shuffle(jax.random.key(seed), images, transformations))
    assert (np.sort(transformation, axis=1) == np.arange(transformations)).all()
    assert sorted(zip(image.flat, transformation.flat, strict=True)) == list(np.ndindex(images, transformations))
    if images >= transformations:
        assert all(len(set(pool)) == transformations for pool in image.tolist())


def test_no_place_of_a_pool_gives_its_transformation_away():
    _, transformation = xy_shuffle(jax.random.key(0), 4000, 4)
    np.testing.assert_allclose((np.asarray(transformation) == 0).mean(axis=0), 0.25, atol=0.03)


def test_a_gumbel_pick_is_one_hot_follows_the_softmax_and_has_its_gradient():
    key, scores = jax.random.key(0), jnp.log(jnp.array([[0.1, 0.2, 0.7]])).repeat(5000, axis=0)
    picks = gumbel_pick(key, scores, 1.0)
    assert set(np.unique(picks)) == {0, 1}
    np.testing.assert_allclose(picks.mean(axis=0), [0.1, 0.2, 0.7], atol=0.02)
    soft = jax.grad(lambda s: jax.nn.softmax((s + jax.random.gumbel(key, s.shape)) / 0.5)[:, 0].sum())(scores)
    np.testing.assert_allclose(jax.grad(lambda s: gumbel_pick(key, s, 0.5)[:, 0].sum())(scores), soft, atol=1e-6)


def turned_table(rng, turns):
    """Features that show an image's pose among its own accidents, for images that came turned by `turns`."""
    poses = np.eye(4, 12)[(turns[:, None] + np.arange(4)) % 4]
    table = poses + 0.6 * rng.standard_normal((len(turns), 1, 12)) + 0.15 * rng.standard_normal(poses.shape)
    return (table / np.linalg.norm(table, axis=-1, keepdims=True)).astype(np.float16)[:, :, None]


def fit(table):
    in_memory = functools.partial(train, seed=0, system=PLAN.system, journal=Journal(None, {}))
    return fit_estimator(table, PLAN.estimation.stage_two, in_memory)


def test_stage_two_recovers_planted_turns(rng):
    turns = rng.integers(1, 4, 250) * (np.arange(250) < 30)
    table = turned_table(rng, turns)
    probabilities = fit(table).probabilities(table)
    assert (probabilities.argmax(axis=1) == -turns % 4).mean() > 0.97
    assert (Estimate.by_the_rule(probabilities).agnostic == (turns > 0)).mean() > 0.97

    verdicts, fixes = judge(cross_fit(table, fit, 0).held_out)
    assert (fixes == -turns % 4).mean() > 0.97 and (verdicts[30:] == "upright").mean() > 0.9
    assert upright_share(table[:, :, 0].astype(np.float32)) > 0.75


def test_a_set_turned_at_random_has_no_up(rng):
    table = turned_table(rng, rng.integers(4, size=250))
    calibrated = cross_fit(table, fit, 0)
    assert calibrated.held_out.max(axis=1).mean() < 0.35 and (calibrated.wins > 0.35).all()
    assert (judge(calibrated.held_out)[0] == "orientation-free").mean() > 0.9
    assert upright_share(table[:, :, 0].astype(np.float32)) < 0.4


def test_the_four_verdicts():
    rows = [[0.97, 0.01, 0.01, 0.01], [0.005, 0.005, 0.01, 0.98], [0.26, 0.24, 0.25, 0.25], [0.5, 0.02, 0.46, 0.02]]
    verdicts, turns = judge(np.array(rows))
    assert list(verdicts) == ["upright", "turned", "orientation-free", "unsure"] and list(turns) == [0, 3, 0, 0]
