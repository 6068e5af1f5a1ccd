import re
from pathlib import Path

import jax
import numpy as np
import pytest

from rotax.config import BUDGETS, ENCODERS, changed
from rotax.data.benchmarks import NAMES
from rotax.methods.registry import METHODS, build_method
from rotax.pipeline.fitting import fit
from rotax.pipeline.model_file import load_model, save_model
from rotax.pipeline.recipe import resolve
from rotax.pipeline.stages import Stages
from rotax.training.phase import Examples
from rotax.training.step import initial_state
from tests.pictures import landscapes, stripes

IMAGES = landscapes(16, side=8)
QUERIES = np.concatenate([landscapes(3, seed=1, side=8), stripes(3, side=8)])


def assert_close(scores, expected, share):
    np.testing.assert_allclose(scores, expected, atol=share * np.abs(expected).max())


@pytest.mark.parametrize("name", METHODS)
def test_a_method_trains_saves_reloads_and_scores_on_one_and_two_devices(name, tmp_path, resnet_weights):
    frozen = {"network.name": "resnet18", "network.weights": resnet_weights, "network.image_size": 32}
    settings = frozen if METHODS[name].networks == ENCODERS else {"train.optimizer": "sgd"}
    config = resolve({"method.name": name, "budget": "smoke", "score.search": "quarter-turns"} | settings)
    one, two = (fit(config, IMAGES, Stages(changed(config, system={"devices": n}).system, 0)) for n in (1, 2))
    scores = one.score(QUERIES).normality
    assert np.isfinite(scores).all() and np.ptp(scores) > 0
    assert_close(two.score(QUERIES).normality, scores, 2e-3)
    assert_close(one.score(np.rot90(QUERIES, 1, (1, 2))).normality, scores, 1e-5)
    assert_close(one.score(QUERIES[-1:]).normality, scores[-1:], 1e-5)
    save_model(one, tmp_path / "model")
    np.testing.assert_array_equal(load_model(tmp_path / "model").score(QUERIES).normality, scores)


@pytest.mark.parametrize("name", METHODS)
def test_every_recipe_resolves(name):
    assert {resolve({"method.name": name, "budget": b, "data.name": d}).budget for b in BUDGETS for d in NAMES} == set(
        BUDGETS
    )


@pytest.mark.parametrize("name", ["unicon_ha", "groc_cl", "idecode", "denoising", "dsvdd", "cutpaste"])
def test_the_published_networks_have_consistent_shapes(name):
    for phase in build_method(resolve({"method.name": name})).phases:
        state = jax.eval_shape(lambda phase=phase: initial_state(phase, Examples.of(landscapes(1)), np.uint32(0)))
        assert sum(leaf.size for leaf in jax.tree.leaves(state.variables["params"])) > 500_000


def test_the_manual_s_new_method_runs(monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "adding-a-method.md").read_text()
    source, row = re.findall(r"```python\n(.*?)```", page, re.DOTALL)[:2]
    exec(source, module := {})
    namespace = {"Entry": type(METHODS["csi"]), "upside_down": type("module", (), module)}
    monkeypatch.setitem(METHODS, *eval(f"{{{row}}}", namespace).popitem())
    config = resolve({"method.name": "upside_down", "budget": "smoke", "train.steps": 100, "train.learning_rate": 0.02})
    scores = fit(config, IMAGES, Stages(config.system, 0)).score(QUERIES).normality
    assert scores[:3].min() > scores[3:].max()
