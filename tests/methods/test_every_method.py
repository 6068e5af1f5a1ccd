import dataclasses
import subprocess
import sys

import jax
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from rotax.config.keys import BUDGETS
from rotax.config.planning import make_plan
from rotax.datasets.benchmarks import NAMES
from rotax.export.model_file import load_model, save_model
from rotax.methods.registry import METHODS, build_method
from rotax.networks.encoders import PRETRAINED
from rotax.training import loop
from rotax.training.phase import Examples
from rotax.training.step import initial_state
from rotax.two_sides import stages
from rotax.workdir.stage_store import StageStore
from tests.pictures import landscapes, stripes

IMAGES = landscapes(16, side=8)
QUERIES = np.concatenate([landscapes(3, seed=1, side=8), stripes(3, side=8)])
NOISE = np.random.default_rng(0).integers(256, size=(8, 8, 8, 3), dtype=np.uint8)
ONE_OF_EACH_FAMILY = ("unicon", "rot", "groc_ip", "knn")


def assert_close(scores, expected, share):
    np.testing.assert_allclose(scores, expected, atol=share * np.abs(expected).max())


def fit(plan, steps, devices=1):
    """The length of training is set from outside the plan, so that every call shares one compiled step."""
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(loop, "total_steps_for", lambda *_: steps)
        model, _ = stages.train(plan, IMAGES, StageStore(dataclasses.replace(plan.system, devices=devices), 0))
        return model.fitted_to(IMAGES)


@pytest.fixture(
    params=[name if name in ONE_OF_EACH_FAMILY else pytest.param(name, marks=pytest.mark.slow) for name in METHODS]
)
def smoke(request, resnet_weights):
    """Plain SGD, since Adam would turn the rounding that devices differ by into whole steps."""
    entry = METHODS[request.param]
    settings = {"method.name": request.param, "budget": "smoke"}
    if entry.networks == PRETRAINED:
        settings |= {"network.name": "resnet18", "network.weights": resnet_weights, "network.image_size": 32}
    if request.param == "groc_ip":  # GROC-CL keeps Equation (3), so that both of the GROCs' scores are tried.
        settings["score.detector"] = "margin"
    return settings | ({"train.optimizer": "sgd"} if entry.trains else {})


def test_a_method_trains_on_one_and_two_devices_saves_reloads_and_finds_anomalies(smoke, tmp_path):
    plan = make_plan(smoke, {"score.search": "quarter-turns"})
    one, two = fit(plan, steps=4), fit(plan, steps=4, devices=2)
    scores = one.score(QUERIES).normality
    assert np.isfinite(scores).all() and np.ptp(scores) > 0
    assert_close(two.score(QUERIES).normality, scores, 2e-3)
    assert_close(one.score(np.rot90(QUERIES, 1, (1, 2))).normality, scores, 1e-5)
    assert_close(one.score(QUERIES[-1:]).normality, scores[-1:], 1e-5)
    save_model(one, tmp_path / "model")
    np.testing.assert_array_equal(load_model(tmp_path / "model").score(QUERIES).normality, scores)

    # SimCLR's score grows with the size of the features, and a tiny network answers loud noise loudly.
    anomalies = np.full_like(NOISE, 128) if plan.method.name == "simclr" else NOISE
    normality = fit(plan, steps=200).score(np.concatenate([landscapes(8, seed=1, side=8), anomalies])).normality
    assert roc_auc_score(np.arange(16) < 8, normality) > 0.8, "Normal images must score higher."


@pytest.mark.parametrize("name", [name for name, entry in METHODS.items() if entry.trains])
def test_on_every_data_set_a_smaller_budget_costs_less(name):
    def cost(budget, dataset):
        method = make_plan({"method.name": name, "budget": budget, "data.name": dataset}).method
        return loop.total_steps_for(method.train, 5000) * method.train.batch_size * method.network.width

    for dataset in NAMES:
        paper, fast, cpu, smoke = (cost(budget, dataset) for budget in BUDGETS)
        assert paper > fast > cpu > smoke


@pytest.mark.parametrize("name", ["unicon_ha", "groc_cl", "idecode", "denoising", "dsvdd", "cutpaste"])
def test_the_published_networks_have_consistent_shapes(name):
    for phase in build_method(make_plan({"method.name": name}).method).phases:
        state = jax.eval_shape(lambda phase=phase: initial_state(phase, Examples.of(landscapes(1)), np.uint32(0)))
        assert sum(leaf.size for leaf in jax.tree.leaves(state.variables["params"])) > 500_000


def test_the_catalogue_says_what_each_method_builds():
    for name, entry in METHODS.items():
        method = build_method(make_plan({"method.name": name}).method.with_own_score())
        assert (entry.trains, entry.names_rotations) == (bool(method.phases), bool(method.rotation_logits))


def test_no_method_starts_jax_before_the_hosts_and_the_platform_are_set_up():
    program = """
import jax
from rotax.methods.registry import METHODS
from rotax.config.planning import make_plan
from rotax.experiments import runner
from rotax.methods.registry import build_method
for name in METHODS:
    for budget in ("paper", "cpu"):
        build_method(make_plan({"method.name": name, "budget": budget}).method)
jax.config.update("jax_num_cpu_devices", 3)  # This is refused once JAX has started.
print(jax.device_count())
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "3\n"
