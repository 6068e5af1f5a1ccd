"""Which images are normal, anomalous and trained on, through `load_dataset` and through whole runs."""

import csv
import dataclasses
import unicodedata
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

import rotax
from rotax.config.planning import stored_plan
from rotax.datasets import benchmarks
from rotax.datasets.selection import class_groups
from rotax.errors import UserError
from rotax.experiments.arrays import load_dataset
from rotax.experiments.one_class import fpr95
from rotax.experiments.orientation import report_estimate
from rotax.experiments.problems import problem_of, read_dataset
from rotax.images.decoding import decode
from rotax.images.resizing import resize_all
from rotax.report.tables.render import render
from rotax.two_sides import Estimate, stages
from tests.pictures import landscapes, scenes, stripes, write_folder

QUICK = {"method.name": "ocsvm", "method.rotation_aware": False, "data.image_size": 8, "system.devices": 1}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """A set of three classes, two outlier folders of which one is divided, and two categories laid out as MVTec's."""
    root, generator = tmp_path_factory.mktemp("sets"), np.random.default_rng(0)
    places = [f"own/{part}/{name}" for part in ("train", "test") for name in ("a", "b", "a+b")]
    places += ["own/test/unseen", "noise/train", "noise/test/grey"]
    places += [f"mvtec/{name}/{part}" for name in ("nut", "pill") for part in ("train/good", "test/good", "test/bent")]
    for place in places:
        write_folder(root / place, generator.integers(0, 256, (12, 24, 24, 3), np.uint8))
    write_folder(root / "stripes", stripes(6))
    return root


def contents(images):
    return {image.tobytes() for image in images}


@pytest.mark.parametrize(
    ("text", "groups"),
    [
        ("b+a, a + b", [(0, 1)]),
        ("a+b", [(2,)]),
        ("a+b+c++", [(2, 3)]),
        ("0+3,a+a", [(0, 3), (0,)]),
        ("all", [(0,), (1,), (2,), (3,)]),
    ],
)
def test_classes_are_joined_and_a_name_with_a_plus_wins(text, groups):
    assert class_groups(["a", "b", "a+b", "c++"], text) == groups


@pytest.mark.parametrize("name", ["nuts, bolts", "nuts", "cafe\u0301", "caf\u00e9", " spaced ", "(a|b)*"])
def test_a_class_is_found_by_its_name_however_that_is_spelt(name, tmp_path, noise):
    for part, spelling in (("train", "NFD"), ("test", "NFC")):
        for each in ("nuts", "nuts, bolts", "bolts", "caf\u00e9", " spaced ", "(a|b)*"):
            write_folder(tmp_path / part / unicodedata.normalize(spelling, each), noise(2, 8, 8, 3))
    train, test = load_dataset("folder", name, image_size=8, data_dir=tmp_path)
    assert set(train.classes) == {unicodedata.normalize("NFD", name)} and test.is_normal.sum() == 2


def test_the_whole_set_comes_with_its_labels():
    (train, test), digits = load_dataset("digits"), benchmarks.load("digits")
    np.testing.assert_array_equal(train.images, digits.train.images)
    assert test.classes.tolist() == [str(label) for label in digits.test.labels] and test.is_normal.all()


@pytest.mark.parametrize(
    ("classes", "normal", "expected"), [("4", "one", "4"), ("7+1", "one", "17"), ("1+7", "all-but", "02345689")]
)
def test_the_normal_classes_are_trained_on_whole_and_the_others_are_anomalies(classes, normal, expected):
    train, test = load_dataset("digits", classes, normal=normal)
    whole_train, whole_test = load_dataset("digits")
    np.testing.assert_array_equal(train.images, whole_train.images[np.isin(whole_train.classes, list(expected))])
    np.testing.assert_array_equal(test.is_normal, np.isin(whole_test.classes, list(expected)))


def test_a_tiny_test_set_keeps_an_anomaly_among_many_normal_classes():
    for seed in range(3):
        assert load_dataset("digits", "4", normal="all-but", max_test=2, seed=seed)[1].is_normal.sum() == 1


def test_outliers_replace_the_other_classes_and_take_the_steps_of_the_normal_images(folders):
    _, test = load_dataset("digits", "4", outliers=[folders / "stripes", folders / "noise"], max_test=10)
    assert test.classes.tolist() == ["4"] * 10 + ["stripes"] * 6 + ["noise/grey"] * 10
    assert test.is_normal.tolist() == (test.outlier_sets == "").tolist()
    at_the_digits_own_size = np.stack([decode(file, 8) for file in sorted((folders / "stripes").iterdir())])
    np.testing.assert_array_equal(test.images[10:16], resize_all(at_the_digits_own_size, 16))


def test_the_table_of_transformations_has_no_column_for_the_outliers_paths(folders, tmp_path):
    plan = stored_plan({"data.name": "digits", "data.outliers": folders / "stripes"})
    problem = problem_of(plan, read_dataset(plan.data), (4,), seed=0)

    def estimate(images):
        return Estimate.of_mask(np.ones((len(images), 4), bool))

    run = SimpleNamespace(plan=plan, problem=problem, folder=tmp_path, metrics={}, examples={})
    report_estimate(run, dataclasses.replace(estimate(problem.train.images), of_others=estimate))
    assert {len(row) for row in csv.reader((tmp_path / "transformations.csv").read_text().splitlines())} == {7}


def test_a_benchmark_can_be_a_folder_s_outliers(folders):
    train, test = load_dataset("folder", normal="all", outliers="digits", image_size=12, data_dir=folders / "own")
    assert set(train.classes) == set(test.classes[test.is_normal]) == {"a", "b", "a+b"}
    np.testing.assert_array_equal(test.images[~test.is_normal], load_dataset("digits", image_size=12)[1].images)


def test_outliers_are_cropped_where_the_normal_images_are(tmp_path):
    for number, image in enumerate(landscapes(10)):
        write_folder(tmp_path / "train", [image])
        (tmp_path / "train" / "000.png").rename(tmp_path / "train" / f"{['cat', 'dog'][number % 2]}.{number}.jpg")
    wide = np.zeros((1, 16, 48, 3), np.uint8)
    wide[:, :, 16:32] = 200
    write_folder(tmp_path / "wide", wide)
    _, test = load_dataset("cats_vs_dogs", "cat", outliers=tmp_path / "wide", data_dir=tmp_path)
    assert (test.images[-1] == 200).all()


def test_mvtec_s_categories_are_joined_or_set_against_each_other(folders):
    _, joined = load_dataset("mvtec", "nut+pill", image_size=8, data_dir=folders)
    assert set(joined.classes[~joined.is_normal]) == {"nut/bent", "pill/bent"} and joined.masks is not None
    _, apart = load_dataset("mvtec", "nut", normal="all-but", image_size=8, data_dir=folders)
    assert set(apart.classes[apart.is_normal]) == {"pill/good"}
    assert set(apart.classes[~apart.is_normal]) == {"nut/good", "nut/bent"}


def test_contamination_replaces_its_share_and_a_larger_one_keeps_the_smaller():
    clean, little, more = (load_dataset("digits", "4", contamination=share) for share in (0, 0.05, 0.1))
    for (train, test), count in ((little, 6), (more, 12)):
        assert len(train.images) == 121 and (~train.is_normal).sum() == (train.classes != "4").sum() == count
        np.testing.assert_array_equal(train.images[train.is_normal], clean[0].images[train.is_normal])
        np.testing.assert_array_equal(test.images, clean[1].images)
    assert contents(little[0].images[~little[0].is_normal]) < contents(more[0].images)
    assert contents(load_dataset("digits", "4", contamination=0.1, seed=1)[0].images) != contents(more[0].images)


class Trained(Exception):
    """Carries every image that would have reached training."""


@pytest.mark.parametrize("contamination", [0, 0.25])
@pytest.mark.parametrize("holdout", [False, True])
@pytest.mark.parametrize(
    "protocol",
    [
        {"classes": "a"},
        {"classes": "b+a"},
        {"classes": "a", "normal": "all-but"},
        {"classes": "a", "outliers": "noise"},
        {"normal": "all", "outliers": "noise,digits"},
    ],
    ids=lambda protocol: " ".join(protocol.values()),
)
def test_no_test_image_reaches_training(protocol, holdout, contamination, folders, tmp_path, monkeypatch):
    def train(plan, images, *rest, **options):
        raise Trained(images)

    monkeypatch.setattr(stages, "train", train)
    monkeypatch.chdir(folders)
    protocol = protocol | {"holdout": holdout, "contamination": contamination}
    settings = QUICK | {"data": protocol | {"name": "folder", "dir": "own", "classes": protocol.get("classes", "all")}}
    with pytest.raises(Trained) as stopped:
        rotax.run_experiment("cifar10_rai", tmp_path, settings)
    (trained_on,) = stopped.value.args

    train, test = load_dataset("folder", **protocol, image_size=8, data_dir="own")
    np.testing.assert_array_equal(trained_on, train.images)
    assert (~train.is_normal).sum() == round(contamination * len(trained_on))
    test_files = contents(decode(file, 8) for file in folders.glob("*/test/**/*.png"))
    test_digits = contents(load_dataset("digits", image_size=8)[1].images)
    assert not contents(trained_on) & (contents(test.images) | test_files | test_digits)
    if holdout:
        assert not contents(test.images) & (test_files | test_digits)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data.classes": "4+four"}, "Unknown class 'four'.*0, 1, 2"),
        ({"data.normal": "all_but"}, "one, all-but, all"),
        ({"data.normal": "all"}, "Set data.outliers"),
        ({"data.normal": "all-but", "data.outliers": "svhn"}, "choose one or all"),
        ({"data.normal": "all-but", "data.classes": "+".join("0123456789")}, "no normal class"),
        ({"data.outliers": "svhn,digits"}, "digits is the normal set"),
        ({"data.outliers": "shvn"}, "Did you mean 'svhn'.*No folder"),
        ({"data.outliers": "folder"}, "by its path"),
        ({"data.outliers": "noise/train,own/train"}, "same name"),
        ({"data.name": "folder", "data.dir": "own", "data.outliers": "own"}, "is the normal one"),
        ({"data.name": "folder", "data.dir": "own", "data.outliers": "own/train/a"}, "is the normal one"),
        ({"data.contamination": 5}, "from 0 to 1"),
        ({"data.contamination": -0.1}, "from 0 to 1"),
        ({"data.contamination": 0.1, "data.outliers": "stripes"}, "there are 0. Give the outlier folder a train/"),
        ({"data.contamination": 0.1, "data.name": "mvtec", "data.dir": ".", "data.classes": "nut"}, "are test images"),
        ({"data.contamination": 0.1, "task": "multi_class"}, "has no anomalies"),
        ({"data.contamination": 0.001}, "replaces none of 119"),
        ({"data.no_up_class": "7", "data.no_up_share": 0.001}, "plants nothing"),
        ({"eval.by_rai": True, "eval.viewpoints": "anchor"}, "Add fixed"),
        ({"eval.trajectory": True, "method.name": "rot", "train.snapshots": 2}, "three checkpoints"),
    ],
)
def test_refusals_come_before_any_training(settings, message, folders, tmp_path, monkeypatch):
    monkeypatch.chdir(folders)
    with pytest.raises(UserError, match=message):
        rotax.run_experiment("digits_rai", tmp_path / "work", QUICK | settings)
    assert not (tmp_path / "work").exists()


@pytest.mark.parametrize(("part", "other_part"), [("train", "test"), ("test", "train")])
def test_an_image_that_two_sets_share_is_not_both_trained_on_and_tested(part, other_part, tmp_path, rng):
    def noise(count):
        return rng.integers(0, 256, (count, 8, 8, 3), np.uint8)

    def load(shared):
        # Half of 40 training images are replaced, so all 20 training outliers are drawn.
        images = {"train": noise(20), "test": noise(200)}
        images[other_part][:shared] = own[part][:shared]
        for name, each in images.items():
            write_folder(tmp_path / f"other{shared}" / name, each)
        protocol = {"outliers": tmp_path / f"other{shared}", "contamination": 0.5 * (part == "test")}
        return load_dataset("folder", "a", **protocol, image_size=8, data_dir=tmp_path / "own")

    own = {"train": noise(40), "test": noise(40)}
    for name, images in own.items():
        write_folder(tmp_path / "own" / name / "a", images)
    train, test = load(shared=1)
    assert len(test.images) == 239 and not contents(train.images) & contents(test.images)
    with pytest.raises(UserError, match="10 of the test images of a are training images too"):
        load(shared=10)


def test_copies_of_training_images_are_not_tested_but_a_flawed_one_is(tmp_path):
    trained, new = scenes(30, side=64), scenes(5, seed=1, side=64)
    flawed = trained[10:13].copy()
    flawed[:, 30:32, 30:32] //= 2
    for place, images in {"train/good": trained, "test/good": new, "test/bad": flawed}.items():
        write_folder(tmp_path / place, images)
    write_folder(tmp_path / "test/good/copied", trained[:3])
    write_folder(tmp_path / "test/good/saved again", trained[3:7], ".jpg", quality=90)
    write_folder(tmp_path / "test/bad/misfiled", trained[7:8])
    plan = stored_plan({"data.name": "folder", "data.dir": tmp_path})
    problem = problem_of(plan, read_dataset(plan.data), (0,), seed=0)
    assert problem.left_out == 8 and contents(problem.test.images) == contents([*new, *flawed])
    for file in (tmp_path / "test/good").glob("*.png"):
        file.unlink()
    with pytest.raises(UserError, match="Every normal test image"):
        load_dataset("folder", "good", data_dir=tmp_path)


def test_a_set_s_digests_follow_its_images_and_not_the_seed_or_the_class_s_index(tmp_path, noise):
    def digests(seed=0):
        plan = stored_plan({"data.name": "folder", "data.dir": tmp_path, "data.max_train": 2, "data.max_test": 2})
        dataset = read_dataset(plan.data)
        problem = problem_of(plan, dataset, (dataset.classes.index("cat"),), seed)
        return problem.train_set, problem.test_set

    for place in ("train/cat", "test/cat", "test/ant"):
        write_folder(tmp_path / place, noise(6, 8, 8, 3))
    first = digests()
    write_folder(tmp_path / "train/ant", noise(6, 8, 8, 3))
    assert digests(seed=1) == first
    write_folder(tmp_path / "test/ant", noise(1, 8, 8, 3))
    assert np.equal(digests(), first).tolist() == [True, False]
    write_folder(tmp_path / "train/cat", noise(1, 8, 8, 3))
    assert digests()[0] != first[0]


def test_arrays_are_of_one_normal_class():
    with pytest.raises(UserError, match="Give one class"):
        load_dataset("digits", contamination=0.1)
    with pytest.raises(UserError, match="every class is normal"):
        load_dataset("digits", "zebra", normal="all", outliers="svhn")


def test_fpr95_counts_the_normal_images_at_or_below_the_anomaly_that_reaches_95_per_cent(rng):
    normal, anomalous = rng.integers(3, 12, 50), rng.integers(0, 10, 40)
    threshold = np.sort(anomalous)[37]
    assert fpr95(np.arange(90) < 50, np.append(normal, anomalous)) == np.mean(normal <= threshold)


@pytest.fixture(scope="module")
def finished(folders, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("protocols")
    protocols = [
        {"classes": "1+7,1+4,1"},
        {"classes": "4", "normal": "all-but", "contamination": 0.1},
        {"classes": "all", "normal": "all", "outliers": [folders / "stripes", folders / "noise"]},
    ]
    runs = []
    for protocol in protocols:
        settings = QUICK | {"data": protocol}
        runs += rotax.run_experiment("digits_rai:smoke", workdir, settings, report=protocol is protocols[-1])
    return workdir, runs


def test_the_metrics_are_scikit_learn_s_on_the_stored_scores(finished):
    workdir, runs = finished
    for run in runs:
        with (workdir / run["dir"] / "test_scores.csv").open() as file:
            rows = list(csv.DictReader(file))
        subsets = {"": rows}
        for name in run.get("outliers", []):
            subsets[f"_vs_{name}"] = [row for row in rows if row["outlier_set"] in ("", name)]
        expected = {}
        for suffix, kept in subsets.items():
            is_anomaly, score = [row["is_normal"] == "0" for row in kept], [-float(row["normality"]) for row in kept]
            false_positives, true_positives, _ = roc_curve(is_anomaly, score, drop_intermediate=False)
            expected[f"auroc_fixed{suffix}"] = roc_auc_score(is_anomaly, score)
            expected[f"aupr_fixed{suffix}"] = average_precision_score(is_anomaly, score)
            expected[f"fpr95_fixed{suffix}"] = false_positives[true_positives >= 0.95].min()
        assert run["metrics"] == pytest.approx(expected)
    assert len(runs[-1]["metrics"]) == 9


def test_stored_scores_name_each_image_s_class(finished):
    workdir, runs = finished
    with (workdir / runs[0]["dir"] / "test_scores.csv").open() as file:
        rows = list(csv.DictReader(file))
    labels = benchmarks.load("digits").test.labels
    assert [row["class"] for row in rows] == [str(labels[int(row["id"])]) for row in rows]


def test_each_protocol_has_its_own_table(finished):
    lines = render(finished[1], metrics=["auroc"]).splitlines()
    titles = [line.removesuffix(": AUROC, fixed viewpoint") for line in lines if line.startswith("###")]
    headers = [line.replace(" ", "").partition("Seeds|")[2] for line in lines if line.startswith("| Method")]
    unlabelled = "### digits (unlabelled, against stripes and noise)"
    assert dict(zip(titles, headers, strict=True)) == {
        "### digits": "1|Mean|",
        "### digits (joined classes)": "1+4|1+7|Mean|",
        "### digits (each column's class the anomaly)": "4|Mean|",
        unlabelled: "Mean|",
        f"{unlabelled}: AUROC, fixed viewpoint, against stripes alone": "Mean|",
        f"{unlabelled}: AUROC, fixed viewpoint, against noise alone": "Mean|",
    }


def test_evaluate_finds_each_protocol_s_images_again(finished):
    workdir, runs = finished
    assert {run["dir"]: run["metrics"] for run in rotax.evaluate(workdir)} == {
        run["dir"]: run["metrics"] for run in runs
    }
    with pytest.raises(UserError, match="ocsvm has a score of its own"):
        rotax.evaluate(workdir, score="knn")
    with pytest.raises(UserError, match="Choose from: own, knn"):
        rotax.evaluate(workdir, score="nearest")


def test_evaluate_passes_over_a_run_whose_outliers_are_gone(tmp_path):
    write_folder(tmp_path / "stripes", stripes(6))
    for outliers in (tmp_path / "stripes", ""):
        settings = QUICK | {"data.classes": "4", "data.outliers": str(outliers)}
        (run,) = rotax.run_experiment("digits_rai:smoke", tmp_path / "work", settings, report=False)
    (tmp_path / "stripes").rename(tmp_path / "moved")
    assert [found["dir"] for found in rotax.evaluate(tmp_path / "work")] == [run["dir"]]
