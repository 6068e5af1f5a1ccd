"""`rotax reproduce`: what it refuses, how runs from several machines join, and the tables that it writes."""

import argparse
import csv
import dataclasses
import runpy
import subprocess
import sys
import time

import pytest
from scipy import stats

from rotax.cli import reproduce
from rotax.config.keys import BUDGETS
from rotax.errors import UserError
from rotax.experiments.reproduce import measurements, running
from rotax.experiments.reproduce.items import CIFAR10, CIFAR100, EUROSAT, ITEMS, ROWS, chosen_items, recipe_of
from rotax.experiments.reproduce.measurements import Measurement
from rotax.experiments.reproduce.tables import tables_of
from rotax.report.tables.metrics import METRICS
from rotax.report.tables.published import all_published
from rotax.workdir.mirror import Mirror
from tests.experiments.made_up_runs import made_up_run
from tests.manual import ROOT


def command(*words):
    parser = argparse.ArgumentParser()
    reproduce.add_arguments(parser)
    reproduce.run(parser.parse_args(list(map(str, words))))


def measured(row, aurocs, *, item="table-1a", seed=0, own=None, **fields):
    """A run for each class in `aurocs`."""
    shared = {
        "budget": "cpu",
        "recipe": recipe_of(ROWS[item, row], "cpu"),
        "changes": "",
        "subset": "",
        "train_images": 5000,
        "test_images": 10000,
        "departures": "layout score",
        "release": "1.0",
        "commit": "abc1234",
        "processor": "One processor, 1 core",
        "precision": "float32",
        "folder": "runs/elsewhere",
    }
    own_score = {"auroc_own_fixed": own} if own else {}
    return [
        Measurement(item, row, name, seed, metrics={"auroc_fixed": auroc} | own_score, **shared | fields)
        for name, auroc in aurocs.items()
    ]


def rows_of(table, label):
    rows = [dict(zip(table.header, map(str, row.cells), strict=True)) for row in table.rows]
    return [row for row in rows if row["Method"].partition(" (")[0] == label]


@pytest.fixture
def eurosat(save, noise, tmp_path):
    """The data folder of a tiny EuroSAT."""
    for name in EUROSAT.classes:
        for part, count in (("train", 8), ("test", 2)):
            for number in range(count):
                save(f"data/eurosat/{part}/{name}/{number}.png", noise(32, 32, 3))
    return tmp_path / "data"


@pytest.fixture
def trainings(monkeypatch):
    """Stands in for the experiments, and lists their settings."""
    asked = []

    def run_experiment(config, workdir, overrides, report):
        asked.append(overrides)
        return [made_up_run(budget=config.partition(":")[2], config={"system.precision": "float32"})]

    monkeypatch.setattr(running, "run_experiment", run_experiment)
    monkeypatch.setattr("rotax.system.process.tune_process", lambda training: None)
    return asked


def test_every_row_can_be_configured_at_every_budget():
    for row in ROWS.values():
        assert len({recipe_of(row, budget) for budget in BUDGETS}) == len(BUDGETS)
    assert {metric for item in ITEMS.values() for metric in item.metrics} <= METRICS.keys()


def test_every_published_row_of_the_two_papers_has_a_row_that_measures_it():
    ours = {
        (it.paper, it.table, it.dataset, row.label)
        for item in ITEMS.values()
        for it in item.published
        for row in item.rows
    }
    theirs = {(row.paper, row.table, row.dataset, row.row) for row in all_published() if row.table}
    # These name a quantity and not a method, or another grouping of CIFAR-100.
    assert {(row, dataset) for _, _, dataset, row in theirs - ours} == {
        ("The authors' labels", "cifar10"),
        ("Stage II", "cifar10"),
        ("RAI ratio", "cifar10"),
        ("CSI", "cifar100_csi"),
    }


def test_a_name_stands_for_the_items_that_go_on_from_it():
    assert [item.name for item in chosen_items(["GROC-table-2", "table-1a"])] == [
        *(f"groc-table-2-{name}" for name in ("cifar10", "cifar100", "svhn")),
        "table-1a",
    ]
    assert chosen_items([]) == list(ITEMS.values())


def test_items_that_share_runs_make_them_once():
    jobs = running.jobs_of(chosen_items(["table-b", "table-1a", "figure-3"]), ["csi", "unicon+mask"], "0,ship", [3])
    assert [(job.row.name, job.normal_class, job.seed) for job in jobs] == [
        (row, name, 3) for name in ("airplane", "ship") for row in ("csi", "unicon+mask")
    ]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("eurosat table-1d", "Unknown item 'table-1d'. Did you mean"),
        ("eurosat --rows unicon,csi", "Unknown row 'csi'.*unicon\\+mask"),
        ("eurosat --classes Highway,river", "Did you mean 'River'"),
        ("table-b --classes ship", "not about the classes ship"),
        ("eurosat --budget gpu", "Unknown budget"),
        ("eurosat --seeds one", "whole numbers"),
        ("eurosat --set train.step=3", "train.steps"),
        ("eurosat --set train.steps", "KEY=VALUE"),
        ("eurosat --set method.name=csi", "Use --rows"),
        ("eurosat --set data.outliers=svhn", "cannot change data.outliers"),
        ("eurosat table-e", "(?s)table-e needs MVTec AD under .*nothing was trained.*mvtec.com.*--data-dir"),
    ],
)
def test_a_mistake_is_refused_before_any_training(words, message, eurosat, trainings, tmp_path):
    with pytest.raises(UserError, match=message):
        command(*words.split(), "--data-dir", eurosat, "--workdir", tmp_path / "work")
    assert not trainings and not (tmp_path / "work").exists()


def test_a_class_that_the_copy_lacks_is_refused_before_any_training(eurosat, trainings, tmp_path):
    (eurosat / "eurosat/train/SeaLake").rename(eurosat / "eurosat/train/Sea")
    with pytest.raises(UserError, match=r"needs EuroSAT.*SeaLake"):
        command("eurosat", "--data-dir", eurosat, "--workdir", tmp_path / "work")
    assert not trainings


def test_a_run_is_recorded_with_what_sets_it_apart(eurosat, trainings, tmp_path):
    changes = ["--set", "train.steps=7", "--set", "system.devices=1", "--set", "data.max_train=0"]
    command("eurosat", "--rows=unicon", "--classes=River", *changes, "--data-dir", eurosat, "--workdir", tmp_path)
    (run,) = measurements.read_folder(tmp_path / "measured")
    assert [(asked["data.classes"], asked["train.steps"]) for asked in trainings] == [("River", "7")]
    assert (run.changes, run.subset) == ("train.steps=7", "a reduced copy of 100 images")
    assert "train.steps=7; subset" in (tmp_path / "tables/eurosat.md").read_text()


def test_machines_that_share_a_mirror_never_erase_each_other_s_figures(eurosat, trainings, tmp_path):
    kept = tmp_path / "kept"

    def reproduce_on(machine, name):
        places = ["--data-dir", eurosat, "--workdir", tmp_path / machine, "--set", f"system.mirror={kept}"]
        command("eurosat", "--rows=unicon", f"--classes={name}", *places)

    reproduce_on("laptop", "Forest")
    reproduce_on("server", "River")
    whole = {file: file.read_bytes() for file in kept.rglob("eurosat.*")}
    Mirror(tmp_path / "laptop", str(kept)).push()  # As each of its runs does.
    assert {file: file.read_bytes() for file in whole} == whole
    reproduce_on("laptop", "Forest")
    assert {file: file.read_bytes() for file in whole} == whole
    for place in (kept, tmp_path / "laptop"):
        assert [run.normal_class for run in measurements.read_folder(place / "measured")] == ["Forest", "River"]


def test_joining_on_a_bare_machine_adds_to_the_mirror_s_lines(tmp_path):
    for name in ("bird", "cat"):
        measurements.add(tmp_path / name, measured("csi", {name: 0.8}))
        places = ["--workdir", tmp_path / f"work-{name}", "--set", f"system.mirror={tmp_path / 'kept'}"]
        command("table-1a", "--join", tmp_path / name, *places)
    assert [run.normal_class for run in measurements.read_folder(tmp_path / "kept/measured")] == ["bird", "cat"]


def test_runs_of_two_machines_join_into_one_row_in_every_format(tmp_path, capsys):
    first, second = dict.fromkeys(CIFAR10.classes[:4], 0.8), dict.fromkeys(CIFAR10.classes[4:], 0.9)
    measurements.add(tmp_path / "a/measured", measured("csi", first))
    measurements.add(tmp_path / "b", measured("csi", second, processor="<Another>", commit="def5678"))
    command("table-1a", "--join", tmp_path / "a", tmp_path / "b/table-1a.csv", "--workdir", tmp_path / "both")

    with (tmp_path / "both/tables/table-1a.csv").open(encoding="utf-8") as file:
        ours, published = (row for row in csv.DictReader(file) if row["Method"] == "CSI")
    assert (ours["cat"], ours["deer"], ours["Mean"], published["Mean"]) == ("80.0", "90.0", "86.0", "94.3")
    assert float(ours["Untuned mean"]) == pytest.approx((80 + 5 * 90) / 6, abs=1e-3)
    assert float(published["Untuned mean"]) == pytest.approx((99.1 + 93.2 + 95.1 + 98.7 + 97.9 + 95.5) / 6, 1e-4)
    assert capsys.readouterr().out == (tmp_path / "both/tables/table-1a.md").read_text(encoding="utf-8")
    assert "& 86.0 &" in (tmp_path / "both/tables/table-1a.tex").read_text(encoding="utf-8")
    page = (tmp_path / "both/reproduction.html").read_text(encoding="utf-8")
    assert "&lt;Another&gt;; One processor" in page and "abc1234, def5678" in page and "Not drawn: 10 runs" in page


def test_a_source_without_runs_is_refused(tmp_path):
    (tmp_path / "header.csv").write_text(",".join(measurements.COLUMNS))
    for source in (tmp_path, tmp_path / "header.csv"):
        with pytest.raises(UserError, match="holds no measured runs"):
            command("--join", source, "--workdir", tmp_path / "work")


def test_a_mean_over_only_some_classes_says_so():
    runs = measured("csi", {"flowers": 0.8, "fish": 0.7}, item="table-1b", own=0.6)
    table, own = tables_of(ITEMS["table-1b"], runs + measured("rot", {"fish": 0.5}, item="table-1b"))
    ours, published = rows_of(table, "CSI")
    assert (ours["1"], ours["2"], ours["Mean"], rows_of(own, "CSI")[0]["2"]) == ("70.0", "80.0", "75.0", "60.0")
    assert "2 of 20 classes" in ours["Setting"] and rows_of(table, "Rot")[0]["Mean"] == "50.0†"
    assert (published["Mean"], published["Paper's own mean"]) == ("", "89.6") and "Untuned mean" not in ours


def test_correlations_across_classes_are_scipy_s(rng):
    shares, aurocs = rng.uniform(size=(2, 10)).round(1)
    runs = [
        dataclasses.replace(run, metrics=run.metrics | {"rai_fraction_train": share, "rai_fraction_test": share})
        for run, share in zip(
            measured("unicon+mask", dict(zip(CIFAR10.classes, aurocs, strict=True))), shares, strict=True
        )
    ]
    theirs = [figure.value for figure in ITEMS["table-a"].published[0].by_class.values()]
    for item, r in (("figure-3", stats.pearsonr(shares, aurocs)), ("table-a", stats.spearmanr(shares, theirs))):
        assert f" is {r.statistic:.2f}." in "".join(tables_of(ITEMS[item], runs)[0].notes)
        assert "across classes" not in "".join(tables_of(ITEMS[item], runs[1:])[0].notes)


def test_the_mean_s_deviation_is_over_seeds():
    runs = measured("csi", {"cat": 0.8, "dog": 0.9}, item="table-1c")
    runs += measured("csi", {"cat": 0.84, "dog": 0.9}, item="table-1c", seed=1)
    ours, _ = rows_of(*tables_of(ITEMS["table-1c"], runs), "CSI")
    assert (ours["cat"], ours["dog"], ours["Mean"]) == ("82.0 ±2.8", "90.0 ±0.0", "86.0 ±1.4")


@pytest.mark.parametrize(
    "difference",
    [{"recipe": "0ld"}, {"subset": "a part"}, {"changes": "train.steps=7"}, {"precision": "bfloat16"}],
    ids=str,
)
def test_runs_that_were_made_differently_neither_join_nor_pair(difference):
    runs = measured("csi", {"cat": 0.8}) + measured("csi", {"dog": 0.9}, **difference)
    (table,) = tables_of(ITEMS["table-1a"], runs)
    first, second, _ = rows_of(table, "CSI")
    assert (first["cat"], first["dog"], second["cat"], second["dog"]) in [
        ("80.0", "", "", "90.0"),
        ("", "90.0", "80.0", ""),
    ]
    assert ("earlier recipe" in second["Setting"]) == ("recipe" in difference)
    assert tables_of(ITEMS["mask-gain"], runs + measured("csi+mask", {"cat": 0.85}, **difference)) == []


def test_the_mask_s_gain_is_that_of_a_paired_t_test(rng):
    runs, without, masked = [], [], []
    for item, benchmark in (("table-1a", CIFAR10), ("table-1b", CIFAR100)):
        before = rng.uniform(0.6, 0.9, len(benchmark.classes))
        after = before + rng.normal(0.005, 0.01, len(before))
        runs += measured("unicon", dict(zip(benchmark.classes, before, strict=True)), item=item)
        runs += measured("unicon+mask", dict(zip(benchmark.classes, after, strict=True)), item=item)
        without += list(100 * before)
        masked += list(100 * after)
    runs += measured("unicon+mask", {"cat": 0.1}, seed=1)  # It has no partner.
    (gain,) = rows_of(*tables_of(ITEMS["mask-gain"], runs), "UniCon + mask minus UniCon")
    low, high = stats.ttest_rel(masked, without).confidence_interval()
    assert (gain["Setting"], gain["95% interval"]) == ("cpu budget", f"{low:+.2f} to {high:+.2f}")
    assert gain["Mean"].startswith(f"{(low + high) / 2:+.2f} ")
    (partial,) = rows_of(*tables_of(ITEMS["mask-gain"], runs[1:]), "UniCon + mask minus UniCon")
    assert "29 of 30 classes" in partial["Setting"] and "†" in partial["Mean"]


def test_the_mask_s_gain_is_not_given_across_several_earlier_recipes():
    runs = measured("csi", {"cat": 0.8}, recipe="0ld") + measured("csi", {"cat": 0.7}, recipe="0lder")
    assert tables_of(ITEMS["mask-gain"], runs + measured("csi+mask", {"cat": 0.85}, recipe="0ldest")) == []


def test_figures_of_release_0_2_0_keep_their_gain_and_say_which_score_they_are_of(tmp_path):
    (tmp_path / "table-1a.csv").write_text(
        "item,row,normal_class,seed,budget,recipe,changes,subset,train_images,test_images,departures,commit,"
        "processor,precision,folder,auroc_fixed,auroc_own_fixed\n"
        "table-1a,csi,cat,0,cpu,0ld,,,5,9,,abc,One,float32,,0.8,0.7\n"
        "table-1a,csi+mask,cat,0,cpu,0lder,,,5,9,,def,One,float32,,0.85,0.7\n"
    )
    measurements.add(tmp_path, measured("csi", {"cat": 0.9}, own=0.75))
    runs = measurements.read_folder(tmp_path)
    fixed, own, plain, gain, _ = tables_of(ITEMS["table-1a"], runs)
    assert [[row["cat"] for row in rows_of(table, "CSI")[:-1]] for table in (fixed, own, plain)] == [
        *(["90.0", "80.0"], ["75.0"], ["70.0"])
    ]
    assert "earlier recipe of 0.2.0" in rows_of(plain, "CSI")[0]["Setting"] and "without its test views" in plain.title
    assert rows_of(gain, "CSI + mask minus CSI")[0]["Mean"] == "+5.00"


def test_only_a_row_beside_a_published_figure_pays_for_the_paper_s_score(trainings, tmp_path, monkeypatch):
    monkeypatch.setattr(running, "_check_images", lambda *_: "")
    for item, row in [("table-1a", "csi"), ("table-1a", "geom"), ("eurosat", "unicon")]:
        running.measure(running.jobs_of([ITEMS[item]], [row], "0", [0]), "cpu", tmp_path, None, {})
    assert [asked.get("eval.own_score") for asked in trainings] == [True, None, None]


def test_a_cell_stays_until_it_is_measured_again_and_a_line_names_the_commits_of_its_cells(tmp_path):
    measurements.add(tmp_path, measured("csi", {"bird": 0.7, "cat": 0.8, "dog": 0.9}, own=0.6))
    measurements.add(tmp_path, measured("csi", {"cat": 0.8, "dog": 0.91}, commit="later"))
    measurements.add(tmp_path, measured("csi", {"bird": 0.71}, own=0.61, commit="later"))
    assert [(run.commit, *run.metrics.values()) for run in measurements.read_folder(tmp_path)] == [
        ("later", 0.71, 0.61),
        ("abc1234", 0.8, 0.6),
        ("abc1234, later", 0.91, 0.6),
    ]


def test_a_file_that_a_spreadsheet_saved_reads_the_same(tmp_path):
    runs = measured("rot", {"cat": 0.8}, item="figure-1")
    runs = [dataclasses.replace(runs[0], metrics={"trajectory_r": -0.25}, departures="one; another")]
    measurements.add(tmp_path, runs)
    file = tmp_path / "figure-1.csv"
    lines = [[cell.replace(".25", ",25") for cell in line] for line in csv.reader(file.read_text().splitlines())]
    with file.open("w", encoding="utf-8-sig", newline="") as stream:
        csv.writer(stream, delimiter=";").writerows([["Our runs"], *lines, []])
    assert measurements.read_file(file) == runs


@pytest.mark.parametrize(
    ("good", "bad", "message"),
    [
        ("0.8", "80", "fraction such as 0.85, not '80'"),
        (",cat,", ",kat,", "Did you mean 'cat'"),
        (",csi,", ",sci,", "Unknown row"),
        (",5000,", ",5e3,", "train_images must be a whole number"),
    ],
)
def test_a_damaged_line_is_refused_by_its_number(tmp_path, good, bad, message):
    measurements.add(tmp_path, measured("csi", {"cat": 0.8}))
    file = tmp_path / "table-1a.csv"
    file.write_text(file.read_text().replace(good, bad))
    with pytest.raises(UserError, match=f"table-1a.csv, line 2: .*{message}"):
        measurements.read_folder(tmp_path)


def test_the_published_tables_are_those_of_the_measured_runs():
    pages = runpy.run_path(str(ROOT / "measured" / "update.py"))["pages"]
    for name, text in pages(measurements.read_folder(ROOT / "measured")).items():
        assert (ROOT / "measured" / name).read_text(encoding="utf-8") == text, "Run python measured/update.py."


@pytest.mark.slow
def test_a_killed_command_resumes(eurosat, tmp_path):
    workdir = tmp_path / "work"
    words = ["eurosat", "--budget=smoke", "--rows=unicon+mask", "--classes=Forest,River"]
    line = [sys.executable, "-m", "rotax.cli", "reproduce", *words, f"--data-dir={eurosat}", f"--workdir={workdir}"]
    with subprocess.Popen(line, stderr=subprocess.DEVNULL) as process:
        deadline = time.monotonic() + 600
        while not any(workdir.glob("runs/*River*/plan.json")) and time.monotonic() < deadline:
            assert process.poll() is None
            time.sleep(0.002)
        process.kill()
    (before,) = measurements.read_folder(workdir / "measured")

    again = subprocess.run(line, capture_output=True, text=True, timeout=600)
    assert again.returncode == 0 and again.stderr.count("already finished") == 1, again.stderr
    forest, river = measurements.read_folder(workdir / "measured")
    assert forest == before and river.normal_class == "River"
    assert f"{100 * river.metrics['auroc_fixed']:.1f}" in again.stdout and (workdir / "reproduction.html").exists()
