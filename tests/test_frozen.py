"""Files as each released format wrote them. They must open in every later release, so never regenerate them."""

import csv
import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import rotax
from rotax.cli import main
from rotax.config.keys import DEFAULTS
from rotax.datasets import benchmarks
from rotax.detector.updating import update_model
from rotax.errors import UserError
from rotax.networks.weights import pretrained_variables
from rotax.report.tables.series import into_series
from rotax.scoring.training_record import History
from rotax.upgrade.runs import upgrade_run
from rotax.workdir.results import read_runs, read_started_runs
from tests.pictures import scenes

FORMAT_1 = Path(__file__).parent / "frozen" / "format1"
FORMAT_2 = FORMAT_1.with_name("format2")
FORMAT_3 = FORMAT_1.with_name("format3")
FORMAT_4 = FORMAT_1.with_name("format4")
FORMAT_5 = FORMAT_1.with_name("format5")
FORMAT_6 = FORMAT_1.with_name("format6")


@pytest.mark.parametrize("name", ["detector", "layout_score", "margin_score"])
def test_a_detector_gives_the_scores_it_gave(name):
    expected, detector = json.loads((FORMAT_1 / f"{name}.json").read_text()), rotax.load(FORMAT_1 / f"{name}.rotax")
    images = np.array(expected["images"], np.uint8)
    np.testing.assert_allclose(detector.score_samples(images), expected["normality"], rtol=1e-4)
    np.testing.assert_allclose(detector.p_values(images), expected["p_values"])


def test_a_format_2_detector_keeps_its_scores_its_groups_and_its_own_threshold():
    expected, detector = json.loads((FORMAT_2 / "detector.json").read_text()), rotax.load(FORMAT_2 / "detector.rotax")
    images = np.array(expected["images"], np.uint8)
    np.testing.assert_allclose(detector.score_samples(images), expected["normality"], rtol=1e-4)
    np.testing.assert_allclose(detector.p_values(images), expected["p_values"])
    assert detector.predict(images).tolist() == expected["predictions"]
    assert (detector.threshold_, list(detector.groups_)) == (expected["threshold"], expected["groups"])
    assert detector.model_.history.record.labels == [f"lot {number}" for number in range(30)]


def with_encoder(path, weights):
    """To keep them small, some samples were saved without their encoder, which is that of `resnet_weights`."""
    detector = rotax.load(path)
    network = dataclasses.replace(detector.model_.plan.method.network, weights=str(weights))
    detector.model_ = dataclasses.replace(
        detector.model_, variables=detector.model_.variables | pretrained_variables(network)
    )
    return detector


def test_a_knn_of_format_2_gives_what_it_gave_and_can_be_updated(resnet_weights):
    expected = json.loads((FORMAT_2 / "knn.json").read_text())
    detector = with_encoder(FORMAT_2 / "knn.rotax", resnet_weights)
    images = np.array(expected["images"], np.uint8)
    np.testing.assert_allclose(detector.score_samples(images), expected["normality"], rtol=1e-4)
    np.testing.assert_allclose(detector.p_values(images), expected["p_values"])
    assert detector.threshold_ == expected["threshold"]
    assert len(detector.partial_fit(scenes(3, seed=2, side=12)).model_.calibration.scores) == 12


@pytest.mark.parametrize(
    ("sample", "name"),
    [(FORMAT_4, "auto"), *((sample, "patch") for sample in (FORMAT_2, FORMAT_3, FORMAT_4, FORMAT_5, FORMAT_6))],
)
def test_a_model_with_maps_gives_what_it_gave_and_can_be_updated(sample, name, resnet_weights, tmp_path, capsys):
    expected = json.loads((sample / f"{name}.json").read_text())
    detector = with_encoder(sample / f"{name}.rotax", resnet_weights)
    images = np.array(expected["images"], np.uint8)
    np.testing.assert_allclose(detector.score_samples(images), expected["normality"], rtol=1e-4)
    np.testing.assert_allclose(detector.p_values(images), expected["p_values"])
    np.testing.assert_allclose(detector.anomaly_maps(images[:1])[0], expected["map"], atol=1e-4)
    assert (detector.threshold_, detector.pixel_threshold_) == (expected["threshold"], expected["pixel_threshold"])
    assert [list(defect) for defect in detector.known_defects_] == expected.get("known_defects", [])

    more = images if {"layout", "lens"} & set(detector.model_.variables) else scenes(3, seed=2, side=12)
    detector.partial_fit(more, groups="none").save(tmp_path / "updated")
    assert len(rotax.load(tmp_path / "updated").model_.calibration.scores) == 12
    assert ("lets defects pass" in capsys.readouterr().err) == (sample == FORMAT_2)


def test_a_model_without_a_record_says_why_it_cannot_be_updated():
    without_record = rotax.load(FORMAT_2 / "patch.rotax").model_.replace(history=History())
    with pytest.raises(UserError, match="has no record"):
        update_model(without_record, false_alarm_rate=None, drop_suspects=None)


@pytest.mark.parametrize("sample", [FORMAT_1, FORMAT_1.with_name("runs2")], ids=lambda sample: sample.name)
def test_a_workdir_tabulates_scores_and_evaluates_as_it_did(sample, capsys):
    workdir = sample / "workdir"
    (run,) = read_runs(workdir)
    main(["table", str(workdir)])
    assert f"{100 * run['metrics']['auroc_fixed']:.1f}" in capsys.readouterr().out

    rows = list(csv.DictReader((workdir / run["dir"] / "test_scores.csv").read_text().splitlines()))
    images = benchmarks.load("digits").test.images[[int(row["id"]) for row in rows]]
    normality = rotax.load(workdir / run["dir"] / "model.safetensors").score_samples(images)
    np.testing.assert_allclose(normality, [float(row["normality"]) for row in rows], atol=1e-4)

    main(["evaluate", str(workdir)])
    (evaluated,) = json.loads(capsys.readouterr().out)["runs"]
    assert evaluated["metrics"]["auroc_fixed"] == pytest.approx(run["metrics"]["auroc_fixed"], abs=0.01)
    assert evaluated["step"] == 4


def test_a_run_from_before_a_key_existed_shares_its_row_with_a_later_one():
    old = json.loads(min(FORMAT_1.glob("workdir/runs/*/run.json")).read_text())
    assert DEFAULTS.keys() - old["config"].keys()
    old = upgrade_run(old)
    later = old | {"normal_class": "7", "class_index": 7}
    (series,) = into_series([old, later])
    assert series.caveats() == into_series([old])[0].caveats()


@pytest.mark.parametrize("sample", [FORMAT_1, FORMAT_2, FORMAT_3], ids=lambda sample: sample.name)
def test_an_interrupted_run_resumes_and_ends_as_it_would_have(sample, tmp_path, capsys, monkeypatch):
    """That of format 1 has a setting that its network ignores and a stated precision, both of which named it.

    That of format 3 has the mask and the further negatives, from when a weight chose that objective.
    """
    monkeypatch.setattr("rotax.experiments.runner.write_report", lambda _: None)
    unbroken = json.loads((sample / "interrupted.json").read_text())
    if sample == FORMAT_3:
        unbroken["overrides"] |= {"train.objective": "crops", "train.contrast_crops": 1, "train.mask_head": False}
        unbroken["overrides"] |= {"train.instance_weight": 1}
    workdir = shutil.copytree(sample / "interrupted", tmp_path / "workdir")
    (run,) = rotax.run_experiment(unbroken["config"], workdir, unbroken["overrides"])
    assert run["dir"] == unbroken["dir"] and "from step 4" in capsys.readouterr().err
    rows = csv.DictReader((workdir / run["dir"] / "test_scores.csv").read_text().splitlines())
    np.testing.assert_allclose([float(row["normality"]) for row in rows], unbroken["normality"], atol=1e-5)
    (again,) = rotax.run_experiment(unbroken["config"], workdir, unbroken["overrides"])
    assert again["seconds"] == run["seconds"] and "already finished" in capsys.readouterr().err


def test_a_redo_of_a_format_1_run_leaves_out_the_setting_without_effect(tmp_path, monkeypatch):
    monkeypatch.setattr("rotax.experiments.runner.write_report", lambda _: None)
    earlier = json.loads((FORMAT_1 / "interrupted.json").read_text())
    workdir = shutil.copytree(FORMAT_1 / "interrupted", tmp_path / "workdir")
    (run,) = rotax.run_experiment(earlier["config"], workdir, earlier["overrides"], redo=True)
    assert "network.dropout" not in run["overrides"] and len(read_started_runs(workdir)) == 1
    assert any(workdir.glob(f"set_aside/*/{earlier['dir']}/plan.json"))
