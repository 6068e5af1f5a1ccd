"""The `cpu` recipes from end to end, on a network and a training cut down to seconds."""

import csv
import dataclasses
import json

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import rotax
from rotax.cli import main
from rotax.config.planning import make_plan, plan_of
from rotax.datasets import benchmarks
from rotax.export import jax_export
from rotax.report.tables.metrics import METRICS
from rotax.training.phase import Examples
from rotax.two_sides import stages
from rotax.two_sides.sources import Given
from rotax.workdir.stage_store import StageStore
from tests.pictures import landscapes, stripes, write_folder

TINY = {"network.width": 8, "network.grid": 4, "train.steps": 30, "train.batch_size": 8}
SMALL = {"network.stages": 1, "train.steps": 4, "train.snapshots": 1, "system.devices": 1}
SHORT = {
    **TINY,
    **{f"stage1.{key}": value for key, value in TINY.items()},
    **{"network.stages": 2, "stage1.network.stages": 2, "data.image_size": 16, "system.devices": 2},
    **{"stage2.epochs": 0, "stage2.min_steps": 50, "train.steps": 240},
    "stage2.cross_fit_below": 0,  # These few images stand for a large set. Halves have their own test.
}


@pytest.fixture(scope="module")
def short(tmp_path_factory):
    """Digits as a user's folder, since the bundled set has a recipe of its own."""
    digits, folder = benchmarks.load("digits"), tmp_path_factory.mktemp("digits")
    write_folder(folder / "train" / "4", digits.train.images[digits.train.labels == 4])
    write_folder(folder / "test" / "4", digits.test.images[digits.test.labels == 4])
    write_folder(folder / "test" / "others", digits.test.images[digits.test.labels != 4][:180])
    return SHORT | {"data.name": "folder", "data.dir": folder, "data.classes": "4"}


@pytest.fixture(scope="module")
def finished(tmp_path_factory, short):
    workdir = tmp_path_factory.mktemp("short")
    (run,) = rotax.run_experiment("digits_rai", workdir, short | {"eval.by_rai": True, "eval.own_score": True})
    return workdir, run


def test_the_three_stages_learn_and_the_paper_s_score_stands_beside_the_configured_one(finished, short, capsys):
    workdir, run = finished
    metrics = run["metrics"]
    assert metrics["auroc_fixed"] > 0.95 and metrics["rai_fraction_test"] < 0.2
    with (workdir / run["dir"] / "test_scores.csv").open() as file:
        rows = list(csv.DictReader(file))
    normality = [float(row["normality"]) for row in rows]
    assert roc_auc_score([int(row["is_normal"]) for row in rows], normality) == metrics["auroc_fixed"]
    images = [short["data.dir"] / row["path"] for row in rows]
    stored = rotax.load(workdir / run["dir"] / "model.safetensors")
    # Another number of devices cuts other chunks, whose rounding the logarithm of a small p-value magnifies.
    on_two_devices = plan_of({**stored.model_.plan.settings, "system.devices": 2})
    stored.model_ = dataclasses.replace(stored.model_, plan=on_two_devices)
    np.testing.assert_allclose(stored.score_samples(images), normality, atol=1e-5)

    main(["evaluate", str(workdir)])
    (evaluated,) = json.loads(capsys.readouterr().out)["runs"]
    names = ("auroc_fixed", "aupr_fixed", "fpr95_fixed", "auroc_own_fixed")
    assert evaluated["metrics"] == {name: metrics[name] for name in names}

    published = {"score.detector": "own", "score.neighbours": 1, "score.views": 10, "score.crop_area": 0.54}
    (own,) = rotax.run_experiment("digits_rai", workdir, short | published)
    assert own["stages"] == run["stages"]
    assert own["metrics"]["auroc_fixed"] == metrics["auroc_own_fixed"] != metrics["auroc_fixed"]


def test_every_metric_of_a_run_has_a_title(finished):
    _, run = finished
    assert "masked_negatives" in run["metrics"] and run["metrics"].keys() <= METRICS.keys()


@pytest.mark.parametrize("name", ["upright", pytest.param("csi", marks=pytest.mark.slow)])
def test_the_mask_reaches_training_and_an_empty_one_is_the_baseline(name, tmp_path):
    images = landscapes(16, side=8)

    def trained(preserving, rotation_aware=True):
        chosen = {"method.name": name, "budget": "cpu", "method.rotation_aware": rotation_aware}
        plan = make_plan(chosen, TINY, SMALL)
        store = StageStore(plan.system, 0, tmp_path)
        model, _ = stages.train(plan, images, store, Given(mask=preserving))
        return store.used, model.variables["params"]["encoder"]["stem"]["kernel"]

    empty, only_90 = Examples.of(images).preserving, np.tile([True, True, False, False], (16, 1))
    baseline, masked = trained(None, rotation_aware=False), trained(only_90)
    assert np.abs(masked[1] - baseline[1]).max() > 1e-3
    assert masked[0] != baseline[0] and np.array_equal(trained(empty)[1], baseline[1])


@pytest.mark.slow
def test_groc_s_own_score_is_the_same_beside_the_margin_score_as_alone(tmp_path):
    settings = TINY | SMALL | {"method.name": "groc_cl", "eval.viewpoints": "anchor"}
    settings |= {"data.classes": "4", "data.max_train": 64, "data.max_test": 60}
    (added,) = rotax.run_experiment("digits_rai", tmp_path, settings | {"score.detector": "margin"})
    (own,) = rotax.run_experiment("digits_rai", tmp_path, settings)
    assert own["stages"] == added["stages"]
    assert own["metrics"]["auroc_anchor"] == added["metrics"]["auroc_own_anchor"] != added["metrics"]["auroc_anchor"]


@pytest.mark.parametrize(
    ("method", "network", "score"),
    [
        ("upright", "equivariant", "layout"),
        pytest.param("upright", "resnet", "layout", marks=pytest.mark.slow),
        pytest.param("groc_ip", "equivariant", "margin", marks=pytest.mark.slow),
    ],
)
def test_the_added_scores_take_search_a_threshold_and_export(method, network, score, monkeypatch):
    settings = TINY | SMALL | {"network.name": network, "score.detector": score}
    monkeypatch.setattr("rotax.config.detector.make_plan", lambda *chosen: make_plan(*chosen, settings))
    detector = rotax.Detector(method=method, image_size=8, invariance="quarter-turns", false_alarm_rate=0.1)
    detector.fit(landscapes(60, side=8))
    fresh = landscapes(20, seed=1, side=8)
    assert (detector.predict(stripes(5, side=8)) == -1).all() and (detector.predict(fresh) == 1).mean() >= 0.7
    turned = detector.score_samples(np.rot90(fresh, 1, (1, 2)))
    np.testing.assert_allclose(turned, detector.score_samples(fresh), atol=0.01)
    _, difference = jax_export.checked_file(detector.model_)
    assert difference < 0.05
