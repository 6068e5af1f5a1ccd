import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from rotax.report.charts import roc
from rotax.report.experiment.files import RunFiles
from rotax.report.experiment.page import write_report
from rotax.system.files import write_csv, write_json
from tests.experiments.made_up_runs import made_up_run, store
from tests.report.pages import Page

IMAGES = np.full((2, 8, 8, 3), 9, np.uint8)


def report(workdir):
    write_report(workdir)
    return Page(workdir / "report.html")


def store_estimates(folder):
    rows = [(0, "train", 0, 0.9, 0.1), (1, "train", 0, 0.6, 0.4), (2, "train", 1, 0.2, 0.8), (0, "test", 1, 0.1, 0.9)]
    write_csv(folder / "transformations.csv", ["id", "split", "rai", "p_0", "p_180"], rows)


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("work dir")
    for index, auroc in enumerate([0.6, 0.9, 0.8]):
        metrics = {"auroc_fixed": auroc, "auroc_anchor": 0.5, "auroc_rai": 0.5, "auroc_non_rai": 0.9}
        metrics |= {"rotation_accuracy": 0.5 + index / 5, "rai_fraction_test": 1 - auroc}
        stages = [{"name": "stage I", "dir": f"stages/{index}"}]
        run = made_up_run(index=index, mask=True, metrics=metrics, subset=True, stages=stages)
        folder = store(workdir, run | ({"normal_class": "$x^$ <b>", "warnings": ["Flat."]} if index == 2 else {}))
        write_json(workdir / f"stages/{index}/history.json", [{"step": step, "loss": 1 / step} for step in (1, 2, 3)])
        store_estimates(folder)
    scores = [(place, name, place % 2, place / 7) for name in ("fixed", "anchor") for place in range(6)]
    write_csv(folder / "test_scores.csv", ["id", "viewpoint", "is_normal", "normality"], scores)
    checkpoints = [(1, 0.3, 0.5), (2, 0.5, 0.7), (3, 0.7, 0.6)]
    write_csv(folder / "trajectory.csv", ["step", "rotation_accuracy", "auroc"], checkpoints)
    np.savez(folder / "examples.npz", agnostic_train=IMAGES, oriented_test=IMAGES[:0])
    return report(workdir)


def test_every_kind_of_chart_and_picture_is_there(page):
    topics = ("test condition", "ROC curves", "Score dist", "Estimated", "against AUROC", "apart", "Loss curves")
    assert all(page.charts(topic) for topic in topics)
    assert [image.max() for image in page.pictures("Most agnostic")] == [9, 9]
    assert {"2 x cpu", "0.10.2", "method.rotation_aware"} <= set(page.texts)


def test_charts_give_their_figures_with_method_and_viewpoint(page):
    assert all(words in page.text for words in ("r = 0.50", "anchor viewpoint, AUROC\N{NO-BREAK SPACE}50.0", "Flat."))
    assert "$x^$ <b>" in page.charts("Estimated")[0]


def test_a_chart_gives_a_correlation_from_five_classes_on(tmp_path):
    for index in range(5):
        store(
            tmp_path, made_up_run(index=index, metrics={"auroc_fixed": index / 5, "rai_fraction_test": 1 - index / 5})
        )
    assert "r = -1.00" in report(tmp_path).text


def test_every_chart_and_gallery_of_a_subset_says_so(page):
    titles = [place for place, text in enumerate(page.texts) if text.startswith("csi + mask · ")]
    assert len(titles) == 9 and "csi + mask (subset of the data)" in page.texts
    assert all("subset of the data" in page.texts[place] + page.texts[place + 1] for place in titles)
    assert "csi + mask (subset of the data; 3 of 10 classes)" in page.texts


def test_runs_without_files_give_tables_and_settings_only(tmp_path):
    store(tmp_path, made_up_run())
    store(tmp_path, made_up_run("simclr", None, task="multi_class", dataset="svhn", metrics={"probe_accuracy": 0.3}))
    page = report(tmp_path)
    assert page.sections == ["Results", "Settings"]
    assert {"Results on cifar10, svhn", "80.0", "30.0"} <= set(page.texts)


def test_the_report_names_a_short_recipe_s_departures(tmp_path):
    store(tmp_path, made_up_run(budget="cpu", config={"train.optimizer": "muon"}))
    assert "train.optimizer=muon" in report(tmp_path).text


def test_a_shared_stage_is_drawn_once(tmp_path):
    for method in ("csi", "unicon"):
        store_estimates(store(tmp_path, made_up_run(method, mask=True, stages=[{"name": "stage I", "dir": "one"}])))
    write_json(tmp_path / "one/history.json", [{"step": 1, "loss": 2.0}])
    page = report(tmp_path)
    assert (len(page.charts("Estimated")), len(page.charts("Loss"))) == (2, 1)


@pytest.mark.parametrize("content", ["", "id,other\n1,2\n3"])
def test_a_damaged_file_is_named_and_does_not_stop_the_page(tmp_path, content):
    folder = store(tmp_path, made_up_run())
    for name in ("test_scores.csv", "transformations.csv", "trajectory.csv", "examples.npz"):
        (folder / name).write_text(content)
    assert report(tmp_path).text.count("is damaged and was left out") == 4


def test_shares_count_the_likeliest_transformation(tmp_path):
    run = made_up_run()
    store_estimates(store(tmp_path, run))
    assert RunFiles(tmp_path).likeliest(run) == {"train": {"0": 2 / 3, "180": 1 / 3}, "test": {"0": 0, "180": 1}}


def test_the_area_under_the_drawn_curve_is_the_auroc():
    generator = np.random.default_rng(0)
    normal, anomalous = generator.integers(2, 9, 30), generator.integers(0, 6, 50)
    false_alarms, hits = roc(normal, anomalous)
    assert np.trapezoid(hits, false_alarms) == pytest.approx(roc_auc_score([1] * 30 + [0] * 50, [*normal, *anomalous]))
