import jax
import numpy as np
import pytest
from sklearn.covariance import ledoit_wolf
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from rotax.config.planning import make_plan
from rotax.methods.registry import METHODS, build_method
from rotax.scoring import layout, texture
from rotax.scoring.scorer import Scorer
from rotax.training.phase import Examples
from rotax.training.step import initial_state
from tests.pictures import landscapes

CHANNELS = 4


@pytest.fixture
def draw(rng):
    pattern = rng.random((1, 1, 4, 4, CHANNELS))

    def features(count):
        last = pattern + rng.random((count, 2, 4, 4, CHANNELS))
        return {"last": last.astype(np.float32), "earlier": rng.random((count, 2, 1, 1, 8), np.float32)}

    return features


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def vectors(layouts):
    return unit(layouts.reshape(2 * len(layouts), -1).astype(float))


def test_each_term_matches_its_formula(draw):
    train, test = draw(60), draw(5)
    neighbour, upright, texture = np.asarray(layout.TERMS.values(layout.TERMS.fit(train), test)).T

    def over_mirrors(values):
        return values.reshape(-1, 2).mean(axis=1)

    _, values, axes = np.linalg.svd(vectors(train["last"]), full_matrices=False)
    scaled_axes = axes.T / np.sqrt(np.minimum(values, values[1]))
    bank, queries = (unit(vectors(each["last"]) @ scaled_axes) for each in (train, test))
    np.testing.assert_allclose(neighbour, over_mirrors((queries @ bank.T).max(axis=1)), rtol=1e-3)

    def turned(features, quarters):
        pooled = features["last"].reshape(-1, 2, 2, 2, 2, 2, CHANNELS).mean(axis=(3, 5))
        return vectors(np.roll(np.rot90(pooled, quarters, (2, 3)), quarters, axis=-1))

    samples = np.concatenate([turned(train, quarters) for quarters in range(4)])
    discriminant = LinearDiscriminantAnalysis("lsqr", shrinkage=0.1).fit(samples, np.arange(4).repeat(120))
    direction = discriminant.coef_[0] - discriminant.coef_.mean(axis=0)
    np.testing.assert_allclose(upright, over_mirrors(turned(test, 0) @ direction), rtol=1e-3)

    covariance = ledoit_wolf(vectors(train["earlier"]))[0]
    covariance = 0.98 * covariance + 0.02 * np.trace(covariance) / 8 * np.eye(8)
    offsets = vectors(test["earlier"]) - vectors(train["earlier"]).mean(axis=0)
    distances = np.einsum("nd,de,ne->n", offsets, np.linalg.inv(covariance), offsets)
    np.testing.assert_allclose(texture, over_mirrors(-np.log(distances)), rtol=1e-3)


def test_the_scales_hold_for_fresh_normal_images_and_turned_ones_score_lower(draw):
    fitted, fresh = layout.TERMS.fit(draw(400)), draw(400)
    standardised = (np.asarray(layout.TERMS.values(fitted, fresh)) - fitted["centres"]) / fitted["spreads"]
    assert np.abs(standardised.mean(axis=0)).max() < 0.5 and np.abs(standardised.std(axis=0) - 1).max() < 0.3
    assert layout.TERMS.score(fitted, layout.turned(fresh, 1)).max() < layout.TERMS.score(fitted, fresh).min()


def test_the_texture_term_is_added_to_another_score_by_its_spread(rng):
    def draw(count):
        return {"own": 50 * rng.random(count, np.float32), "texture": rng.random((count, 3, 8), np.float32)}

    def naive(normal, queries):
        normal, queries = (unit(each.reshape(-1, 8).astype(float)) for each in (normal, queries))
        covariance = ledoit_wolf(normal)[0]
        precision = np.linalg.inv(0.98 * covariance + 0.02 * np.trace(covariance) / 8 * np.eye(8))
        logs = [np.log(offset @ precision @ offset) for offset in queries - normal.mean(axis=0)]
        return -np.reshape(logs, (-1, 3)).mean(axis=1)

    train, test, scorer = draw(50), draw(4), texture.added_to(Scorer(lambda _, features: features["own"]))
    spread = naive(np.delete(train["texture"], np.s_[::5], axis=0), train["texture"][::5]).std()
    expected = test["own"] + 0.4 * naive(train["texture"], test["texture"]) / spread
    np.testing.assert_allclose(scorer.score(scorer.fit(train), test), expected, atol=1e-3)


def test_identical_training_images_give_finite_scores(draw):
    same = {name: values[:1, :1].repeat(8, axis=0).repeat(2, axis=1) for name, values in draw(1).items()}
    assert np.isfinite(layout.TERMS.score(layout.TERMS.fit(same), draw(5))).all()


ROTATION_TRAINED = [(name, entry.networks[0]) for name, entry in METHODS.items() if entry.needs_up]


@pytest.mark.parametrize(("name", "network"), [*ROTATION_TRAINED, ("mgt", "wide_resnet"), ("rot", "vit")])
def test_it_can_read_the_network_of_any_rotation_trained_method(name, network):
    settings = {"method.name": name, "network.name": network, "network.patch": 4, "score.detector": "layout"}
    method, images = build_method(make_plan({"budget": "smoke"} | settings).method), landscapes(1, side=8)

    def features():
        variables = initial_state(method.phases[-1], Examples.of(images), np.uint32(0)).variables
        return method.extractor(variables, np.uint32(0), images)

    shapes = jax.eval_shape(features)
    assert shapes["last"].shape[:4] == (1, 2, 4, 4) and shapes["earlier"].shape[:4] == (1, 2, 1, 1)
