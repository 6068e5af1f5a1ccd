import csv
import json
import re
import shutil
import statistics
import sys

import numpy as np
import pytest
from sklearn.metrics import precision_score, recall_score, roc_auc_score

import rotax
from rotax.cli import main
from rotax.config.planning import stored_plan
from rotax.datasets import benchmarks
from rotax.errors import UserError
from rotax.experiments.problems import one_class_problem, read_dataset
from rotax.model import Model
from rotax.scoring import extraction
from rotax.workdir import provenance
from rotax.workdir.results import read_runs
from tests.pictures import landscapes, stripes, write_folder

ONE = {"data.classes": "4", "system.devices": 1}
RAI = {"data.classes": "4", "system.devices": 4, "eval.viewpoints": "fixed,anchor"}


def rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    """Drawing the page is slow, and `finished` covers it."""
    monkeypatch.setattr("rotax.experiments.runner.write_report", lambda _: None)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """Trained on four devices into a relative path with spaces, and then moved."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        (run,) = rotax.run_experiment("digits_rai:smoke", "my runs/a", RAI)
    return shutil.move(home / "my runs" / "a", home / "moved here"), run


def test_a_run_leaves_what_the_contract_says(finished):
    workdir, run = finished
    assert json.loads((workdir / "results.json").read_text()) == {"format": 2, "runs": [run]}
    assert (run["task"], run["method"], run["normal_class"], run["rotation_aware"]) == (
        "one_class",
        "unicon",
        "4",
        True,
    )
    assert run["counts"] == {"train": 32, "test": 60} and run["subset"] and run["overrides"] == {}
    assert [stage["name"] for stage in run["stages"]] == ["stage I", "stage II", "unicon"]

    fixed = [row for row in rows(workdir / run["dir"] / "test_scores.csv") if row["viewpoint"] == "fixed"]
    normality = [float(row["normality"]) for row in fixed]
    assert roc_auc_score([int(row["is_normal"]) for row in fixed], normality) == run["metrics"]["auroc_fixed"]
    detector = rotax.load(workdir / run["dir"] / "model.safetensors")
    images = benchmarks.load("digits").test.images[[int(row["id"]) for row in fixed]]
    np.testing.assert_allclose(detector.score_samples(images), normality, atol=1e-6)
    with pytest.raises(UserError, match="no threshold"):
        detector.predict(images)

    train = [row for row in rows(workdir / run["dir"] / "transformations.csv") if row["split"] == "train"]
    p = np.array([[float(row[f"p_{degrees}"]) for degrees in (0, 90, 180, 270)] for row in train])
    assert [int(row["rai"]) for row in train] == list((p[:, 1:] >= p[:, :1]).any(axis=1))
    assert np.mean([int(row["rai"]) for row in train]) == run["metrics"]["rai_fraction_train"]
    assert "unicon + mask" in (workdir / "report.html").read_text()


def test_evaluate_needs_no_settings_and_changes_nothing(finished, capsys):
    workdir, run = finished
    before = snapshot(workdir)
    main(["evaluate", str(workdir), "--viewpoints", "fixed,random"])
    (latest,) = json.loads(capsys.readouterr().out)["runs"]
    assert latest["metrics"]["auroc_fixed"] == run["metrics"]["auroc_fixed"] and "auroc_random" in latest["metrics"]
    main(["evaluate", str(workdir), "--step", "2"])
    assert (latest["step"], json.loads(capsys.readouterr().out)["runs"][0]["step"]) == (4, 2)
    with pytest.raises(SystemExit, match="2"):
        main(["evaluate", str(workdir), "--step", "3"])
    assert "Choose from: 2, 4" in capsys.readouterr().err and snapshot(workdir) == before
    assert rotax.evaluate(workdir, viewpoints=["fixed", "random"]) == [latest]
    main(["table", str(workdir)])
    assert f"{100 * run['metrics']['auroc_anchor']:.1f}" in capsys.readouterr().out


def test_evaluate_takes_a_run_a_stage_or_a_checkpoint_even_one_that_was_copied_away(finished, tmp_path):
    workdir, run = finished
    first_stage, _, stage = (workdir / it["dir"] for it in run["stages"])
    copy = shutil.copytree(stage / "checkpoints/4", tmp_path / "best")
    for place in (workdir / run["dir"], stage, stage / "checkpoints/4", copy):
        (scored,) = rotax.evaluate(place, viewpoints="fixed")
        assert (scored["step"], scored["metrics"]["auroc_fixed"]) == (4, run["metrics"]["auroc_fixed"])
    assert [it["step"] for it in rotax.evaluate(stage / "checkpoints/2", viewpoints="fixed")] == [2]
    with pytest.raises(UserError, match="is of stage I, which scores no image"):
        rotax.evaluate(first_stage / "checkpoints/4")
    with pytest.raises(UserError, match="holds no checkpoint"):
        rotax.evaluate(tmp_path)


def test_the_published_recipe_on_a_cpu_says_its_cost_before_any_image_is_read(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(benchmarks, "load", lambda *_: sys.exit())
    with pytest.raises(SystemExit):
        rotax.run_experiment("cifar10_rai", tmp_path, {"method.name": "csi", "method.rotation_aware": False})
    # CSI trains for 1,000 epochs on 5,000 images in 8 views, and a view takes ResNet-18 3.33 GFLOP.
    assert re.search(r"133\.\d PFLOP for each class.* days.*add :cpu", capsys.readouterr().err, re.DOTALL)


def test_finished_work_is_skipped_stages_are_shared_and_nothing_is_overwritten(finished, tmp_path):
    workdir, run = shutil.copytree(finished[0], tmp_path / "copy"), finished[1]
    before = snapshot(workdir / "stages") | snapshot(workdir / "runs")
    assert rotax.run_experiment("digits_rai:smoke", workdir, RAI | {"system.devices": 2}) == [run]
    (longer,) = rotax.run_experiment("digits_rai:smoke", workdir, RAI | {"train.steps": 5})
    assert longer["stages"][:2] == run["stages"][:2] and longer["stages"][2] != run["stages"][2]
    assert longer["dir"] != run["dir"] and longer["overrides"] == {"train.steps": 5}
    assert before.items() <= snapshot(workdir).items()


def test_a_sweep_shares_stages_says_what_is_left_and_resumes(finished, tmp_path, capsys):
    workdir, run = shutil.copytree(finished[0], tmp_path / "copy"), finished[1]
    sweep = {"score.neighbours": [run["config"]["score.neighbours"], 2, 3], "train.likelihood_weight": [0.1, 0.2]}
    runs = rotax.run_experiment("digits_rai:smoke", workdir, RAI, sweep=sweep)
    assert len(runs) == 3 and runs[0] == run and all(each["stages"] == run["stages"] for each in runs)
    log = capsys.readouterr().err
    assert log.index("holds 3 runs, with 2 still to do") < log.index("already finished")
    assert rotax.run_experiment("digits_rai:smoke", workdir, RAI, sweep=sweep) == runs
    assert "with 0 still to do" in capsys.readouterr().err
    main(["table", str(workdir), "--metric", "fpr95_anchor", "--ours", "--format", "csv"])
    table = csv.DictReader(capsys.readouterr().out.splitlines())
    shown = {int(row["score.neighbours"]): float(row["4"]) / 100 for row in table}
    expected = {each["config"]["score.neighbours"]: each["metrics"]["fpr95_anchor"] for each in runs}
    assert shown == pytest.approx(expected, abs=1e-5)


def test_another_score_of_the_stored_network_is_that_of_a_run_with_it(finished, tmp_path, capsys):
    before = snapshot(finished[0])
    main(["evaluate", str(finished[0]), "--score", "gaussian"])
    (scored,) = json.loads(capsys.readouterr().out)["runs"]
    assert scored["score"] == "gaussian" and snapshot(finished[0]) == before
    workdir = shutil.copytree(finished[0], tmp_path / "copy")
    (run,) = rotax.run_experiment("digits_rai:smoke", workdir, RAI | {"score.detector": "gaussian"})
    assert scored["metrics"].items() <= run["metrics"].items()
    assert scored["metrics"]["auroc_anchor"] != finished[1]["metrics"]["auroc_anchor"]


def test_a_setting_without_effect_or_the_precision_by_name_starts_no_new_run(finished, tmp_path, capsys):
    workdir, run = shutil.copytree(finished[0], tmp_path / "copy"), finished[1]
    assert run["config"]["system.precision"] == "float32"
    flags = {"network.dropout": 0.3, "system.precision": "float32"}
    assert rotax.run_experiment("digits_rai:smoke", workdir, RAI | flags) == [run]
    assert "Warning: network.dropout=0.3 has no effect" in capsys.readouterr().err


@pytest.mark.slow
def test_an_edit_to_stage_two_is_reported_and_a_redo_sets_every_stage_aside(finished, tmp_path, monkeypatch):
    workdir, run = shutil.copytree(finished[0], tmp_path / "copy"), finished[1]
    monkeypatch.setitem(provenance.own_code(), "rotax/two_sides/stage_two.py", "edited")
    (stale,) = rotax.run_experiment("digits_rai:smoke", workdir, RAI)
    assert stale["changed_code"] == "rotax/two_sides/stage_two.py"
    (redone,) = rotax.run_experiment("digits_rai:smoke", workdir, RAI, redo=True)
    assert (redone["warnings"], redone["metrics"]) == ([], run["metrics"])
    (aside,) = (workdir / "set_aside").iterdir()
    assert len(list(aside.glob("stages/*/checkpoints"))) == 3 and read_runs(aside) == [stale]


@pytest.mark.slow
def test_a_stored_stage_two_is_stale_once_stage_one_s_code_changes(finished, tmp_path, monkeypatch, capsys):
    workdir, run = shutil.copytree(finished[0], tmp_path / "copy"), finished[1]
    for place in (run["dir"], run["stages"][0]["dir"]):
        shutil.rmtree(workdir / place)
    monkeypatch.setitem(provenance.own_code(), "rotax/methods/simclr.py", "edited")
    (again,) = rotax.run_experiment("digits_rai:smoke", workdir, RAI)
    assert again["earlier_code"] and "stage stage_II" in capsys.readouterr().err


@pytest.mark.slow
def test_a_folder_s_file_names_reach_its_tables_of_images(tmp_path):
    write_folder(tmp_path / "train" / "fields", landscapes(12))
    write_folder(tmp_path / "test" / "fields", landscapes(4, seed=1))
    write_folder(tmp_path / "test" / "stripes", stripes(4))
    (tmp_path / "test" / "fields" / "001.png").write_bytes(b"")
    odd = 'test/stripes/<b>a, "b" #é.png'
    (tmp_path / "test" / "stripes" / "000.png").rename(tmp_path / odd)
    settings = {"data.name": "folder", "data.dir": tmp_path, "data.image_size": 16, "system.devices": 4}
    (run,) = rotax.run_experiment("cifar10_rai:smoke", tmp_path / "work", settings)
    scores, estimated = (
        rows(tmp_path / "work" / run["dir"] / f"{it}.csv") for it in ("test_scores", "transformations")
    )
    assert list(scores[0])[-1] == list(estimated[0])[-1] == "path" and estimated[0]["path"] == "train/fields/000.png"
    detector = rotax.load(tmp_path / "work" / run["dir"] / "model.safetensors")
    by_path = detector.score_samples([tmp_path / row["path"] for row in scores])
    np.testing.assert_allclose(by_path, [float(row["normality"]) for row in scores], atol=1e-5)
    assert odd in [row["path"] for row in scores]


@pytest.mark.slow
def test_methods_that_differ_in_their_score_share_a_network(tmp_path):
    (mgt,), (groc,) = (
        rotax.run_experiment("digits_rai:smoke", tmp_path, ONE | {"method.name": name}) for name in ("mgt", "groc_ip")
    )
    assert mgt["stages"] == groc["stages"] and len(list((tmp_path / "stages").iterdir())) == 1


def test_constant_scores_are_flagged(tmp_path, monkeypatch):
    real = Model.score
    monkeypatch.setattr(Model, "score", lambda *given: (it := real(*given))._replace(normality=0 * it.normality + 1))
    (run,) = rotax.run_experiment("digits_rai:smoke", tmp_path, ONE | {"method.name": "ocsvm"})
    assert "constant" in run["warnings"][0]


@pytest.mark.slow
def test_a_frozen_encoder_sees_each_image_once_for_all_classes(tmp_path, resnet_weights, monkeypatch):
    for split, seed in (("train", 0), ("test", 1)):
        write_folder(tmp_path / split / "fields", landscapes(10, seed))
        write_folder(tmp_path / split / "stripes", stripes(10, seed))
    encoded, real = [], extraction.map_over_devices
    monkeypatch.setattr(
        extraction,
        "map_over_devices",
        lambda run, fixed, images, *rest: encoded.append(len(images)) or real(run, fixed, images, *rest),
    )
    network = {"name": "resnet18", "weights": resnet_weights, "image_size": 32}
    runs = rotax.run_experiment(
        "cifar10_knn", tmp_path / "work", {"data": {"name": "folder", "dir": tmp_path}, "network": network}
    )
    assert sum(encoded) == 40 and all(run["outside_data"] and run["metrics"]["auroc_fixed"] > 0.95 for run in runs)
    scored = rotax.evaluate(tmp_path / "work", score="kde")
    assert [run["metrics"]["auroc_own_fixed"] for run in scored] == [run["metrics"]["auroc_fixed"] for run in runs]


def test_changed_images_start_a_new_run_that_is_shown_and_evaluated_apart(tmp_path, capsys):
    write_folder(tmp_path / "test" / "fields", landscapes(4, seed=9))
    write_folder(tmp_path / "test" / "stripes", stripes(4))
    settings = {"data.name": "folder", "data.dir": tmp_path, "data.image_size": 8, "method.name": "ocsvm"}
    for seed in (0, 1):
        write_folder(tmp_path / "train" / "fields", landscapes(8, seed))
        (latest,) = rotax.run_experiment("cifar10_rai", tmp_path / "work", settings)
    main(["table", str(tmp_path / "work"), "--metric", "auroc"])
    assert capsys.readouterr().out.count("| ocsvm") == 2
    main(["evaluate", str(tmp_path / "work")])
    assert [run["dir"] for run in json.loads(capsys.readouterr().out)["runs"]] == [latest["dir"]]


def test_a_table_follows_a_class_by_name_and_averages_no_seeds_across_replaced_images(tmp_path, capsys):
    def run(name, seed):
        settings = {"data.name": "folder", "data.dir": tmp_path, "data.image_size": 8, "method.name": "ocsvm"}
        (record,) = rotax.run_experiment(
            "cifar10_rai", tmp_path / "work", settings | {"data.classes": name, "seeds": seed}
        )
        return name, round(100 * record["metrics"]["auroc_fixed"], 3)

    write_folder(tmp_path / "test/ant", stripes(4, seed=9))
    write_folder(tmp_path / "test/cat", landscapes(4, seed=9))
    write_folder(tmp_path / "train/cat", landscapes(8))
    cat = run("cat", 0)
    write_folder(tmp_path / "train/ant", landscapes(8, seed=2))  # It takes the index of "cat".
    ant = run("ant", 1)
    write_folder(tmp_path / "train/cat", stripes(8))
    other_cat = run("cat", 1)
    main(["table", str(tmp_path / "work"), "--metric", "auroc", "--format", "csv"])
    table = list(csv.DictReader(capsys.readouterr().out.splitlines()))
    cells = [(name, float(row[name])) for row in table for name in ("ant", "cat") if row[name]]
    assert sorted(cells) == sorted({cat, ant, other_cat})


def test_a_bad_class_is_refused_before_any_training(tmp_path):
    with pytest.raises(UserError, match="Unknown class 'four'"):
        rotax.run_experiment("digits_rai", tmp_path / "work", {"data.classes": "2,four"})
    assert not (tmp_path / "work").exists()


def test_holdout_never_touches_the_test_split():
    whole, tuning = (
        read_dataset(stored_plan({"data.name": "digits", "data.holdout": flag}).data) for flag in (False, True)
    )
    assert sorted([*tuning.train.ids, *tuning.test.ids]) == list(whole.train.ids)
    np.testing.assert_array_equal(tuning.test.images, whole.train.images[tuning.test.ids])


def test_planted_images_are_turned_donors_and_the_truth_names_them():
    dataset, plan = benchmarks.load("digits"), stored_plan({"data.no_up_class": "7", "data.no_up_share": 0.25})
    problem = one_class_problem(plan, dataset, (4,), 0)
    assert problem.train.agnostic.mean() == pytest.approx(0.25, abs=0.01) and 7 not in problem.test.labels
    assert problem.test.agnostic[problem.test.is_normal].mean() == pytest.approx(0.25, abs=0.01)
    turns = set()
    for image, image_id, planted in zip(problem.train.images, problem.train.ids, problem.train.agnostic, strict=True):
        assert dataset.train.labels[image_id] == (7 if planted else 4)
        turns.add(
            (planted, [(np.rot90(dataset.train.images[image_id], k) == image).all() for k in range(4)].index(True))
        )
    assert turns == {(0, 0), (1, 0), (1, 1), (1, 2), (1, 3)}


def study(config, workdir, settings):
    (run,) = rotax.run_experiment(f"{config}:smoke", workdir, ONE | {"data.name": "digits"} | settings)
    return run["metrics"], workdir / run["dir"]


@pytest.mark.slow
def test_the_correlation_and_the_aurocs_by_group_follow_from_the_run_s_tables(tmp_path):
    metrics, folder = study("cifar10_correlation", tmp_path, {"train.snapshots": 3, "eval.by_rai": True})
    *_, last = trajectory = rows(folder / "trajectory.csv")
    columns = [[float(row[name]) for row in trajectory] for name in ("rotation_accuracy", "auroc")]
    assert metrics["trajectory_r"] == pytest.approx(statistics.correlation(*columns))
    assert (last["step"], float(last["auroc"])) == ("4", metrics["auroc_fixed"])
    assert float(last["rotation_accuracy"]) == metrics["rotation_accuracy"]
    rai = {row["id"]: row["rai"] for row in rows(folder / "transformations.csv") if row["split"] == "test"}
    for name, flag in (("auroc_rai", "1"), ("auroc_non_rai", "0")):
        kept = [row for row in rows(folder / "test_scores.csv") if rai.get(row["id"], flag) == flag]
        expected = roc_auc_score([int(row["is_normal"]) for row in kept], [float(row["normality"]) for row in kept])
        assert metrics[name] == pytest.approx(expected)


@pytest.mark.slow
def test_a_study_of_flips_counts_the_images_that_a_flip_preserves(tmp_path):
    metrics, folder = study("svhn_transformations", tmp_path, {})
    table = rows(folder / "transformations.csv")
    assert list(table[0]) == ["id", "split", "rai", "p_none", "p_vflip"]
    for split in ("train", "test"):
        preserved = [float(row["p_vflip"]) >= float(row["p_none"]) for row in table if row["split"] == split]
        assert metrics[f"rai_fraction_{split}"] == np.mean(preserved)


@pytest.mark.slow
def test_the_probe_tells_two_digits_apart_after_pnda_s_sampler(tmp_path):
    settings = {"data.classes": "0,1", "data.max_train": 256, "method.mask_source": "pnda", "train.steps": 40}
    metrics, _ = study("tiny_imagenet_probe", tmp_path, settings)
    assert metrics["probe_accuracy"] > 0.85


@pytest.mark.slow
def test_the_true_mask_marks_just_the_planted_images(tmp_path):
    settings = {"seeds": 0, "data.no_up_class": "7", "method.mask_source": "truth"}
    metrics, _ = study("cifar10_planted", tmp_path, settings)
    assert metrics["rai_precision"] == metrics["rai_recall"] == 1 and 0.1 < metrics["rai_fraction_train"] < 0.4


@pytest.mark.slow
def test_a_pretrained_stage_one_is_held_against_labels_in_a_row_of_its_own(tmp_path, resnet_weights, capsys):
    train = benchmarks.load("digits").train
    labelled = [int(image_id) for image_id in train.ids if image_id % 5]
    (tmp_path / "labels.csv").write_text("id,rai\n" + "".join(f"{image_id},{image_id % 2}\n" for image_id in labelled))
    network = {"name": "resnet18", "weights": resnet_weights, "image_size": 16}
    settings = {"data.name": "digits", "data.classes": "0,4", "system.devices": 1, "stage1.network": network}
    settings["stage1.method"] = "pretrained"
    for labels in ("", tmp_path / "labels.csv"):
        runs = rotax.run_experiment("cifar10_transformations:smoke", tmp_path, settings | {"data.rai_labels": labels})
    found = rows(tmp_path / runs[0]["dir"] / "transformations.csv")
    known = [row for row in found if row["split"] == "train" and int(row["id"]) in labelled]
    pair = [int(row["id"]) % 2 for row in known], [int(row["rai"]) for row in known]
    metrics = runs[0]["metrics"]
    assert (metrics["rai_precision"], metrics["rai_recall"]) == (precision_score(*pair), recall_score(*pair))
    main(["table", str(tmp_path)])
    shares = capsys.readouterr().out.split("###")[1]
    assert shares.count("| stage II") == 2 and "images=" not in shares and runs[0]["outside_data"]


@pytest.mark.slow
def test_training_on_masked_patches_finds_a_defect(tmp_path):
    good, flawed, masks = landscapes(12), landscapes(4, seed=1), np.zeros((4, 32, 32), np.uint8)
    flawed[:, 4:12, 20:28], masks[:, 4:12, 20:28] = stripes(4, side=8), 255
    for name, images in {"train/good": good[:8], "test/good": good[8:], "test/flaw": flawed}.items():
        write_folder(tmp_path / "mvtec" / "tile" / name, images)
    write_folder(tmp_path / "mvtec" / "tile" / "ground_truth" / "flaw", masks, "_mask.png")
    settings = {
        "data.dir": tmp_path,
        "data.image_size": 32,
        "patches.size": 8,
        "patches.stride": 4,
        "system.devices": 1,
    }
    (run,) = rotax.run_experiment("mvtec_rai:smoke", tmp_path / "work", settings | {"method.name": "unicon"})
    assert run["metrics"]["pixel_auroc"] > 0.85 and "rai_fraction_train" in run["metrics"]
