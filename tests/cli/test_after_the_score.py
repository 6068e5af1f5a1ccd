"""Maps, reports, drift, labelled tests, and rows that outlive an interruption."""

import csv
import dataclasses
import json
import resource
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage
from sklearn.metrics import average_precision_score, roc_auc_score

import rotax
from rotax.cli import main
from rotax.detector import metrics, results
from rotax.detector.results import Box, Result, boxes_round, predicted_mask
from rotax.export.model_file import load_model, save_model
from rotax.images.framing import Region
from rotax.scoring.conformal import Calibration
from rotax.system.files import write_csv
from tests.pictures import landscapes, stripes, write_folder
from tests.report.pages import Page

SHAPE = (48, 80)


def run(*words):
    main([str(word) for word in words])


def oblong(images):
    return np.stack([np.asarray(Image.fromarray(image).resize(SHAPE[::-1])) for image in images])


def rows(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def home(tmp_path_factory, resnet_weights):
    """A patch model of two folders, and labelled images whose defect is at the top right."""
    home, good = tmp_path_factory.mktemp("parts"), oblong(landscapes(40, side=64))
    folders = write_folder(home / "monday", good[:20]), write_folder(home / "tuesday", good[20:])
    encoder = ["--encoder", "resnet18", "--weights", resnet_weights, "--image-size", 64]
    outputs = ["--out", home / "m.rotax", "--list", home / "list.csv"]
    run("fit", *folders, folders[0], *outputs, *encoder, "--method=patch", "--invariance=none")
    bad, masks = oblong(landscapes(4, seed=2, side=64)), np.zeros((4, *SHAPE), np.uint8)
    bad[:3, 6:18, 56:68], masks[:, 6:18, 56:68] = stripes(3, side=12), 255
    write_folder(home / "test" / "good", oblong(landscapes(12, seed=1, side=64)))
    write_folder(home / "test" / "spot", bad)
    write_folder(home / "masks" / "spot", masks, "_mask.png")
    return home


@pytest.fixture(autouse=True)
def at_home(home, monkeypatch):
    monkeypatch.chdir(home)


def test_fit_takes_several_folders_and_lists_each_image_once():
    listed = rows("list.csv")
    assert len({row["path"] for row in listed}) == len({row["group"] for row in listed}) == len(listed) == 40
    assert [row["normality"] for row in listed] == sorted((row["normality"] for row in listed), key=float)


def test_maps_overlays_and_masks_have_their_image_s_size_and_mark_the_defect(tmp_path):
    run("score", "m.rotax", "test", "--maps", tmp_path, "--out", tmp_path / "s.csv")
    detector = rotax.load("m.rotax")
    (anomaly,) = detector.anomaly_maps("test/spot/000.png")
    np.testing.assert_allclose(tifffile.imread(tmp_path / "spot" / "000.png.map.tif"), anomaly, atol=1e-5)
    mask = np.asarray(Image.open(tmp_path / "spot" / "000.png.mask.png")) > 0
    assert mask.shape == SHAPE and mask[12, 62] and not mask[40, 10]
    np.testing.assert_array_equal(mask, anomaly > detector.pixel_threshold_)
    assert Image.open(tmp_path / "spot" / "000.png.overlay.png").size == SHAPE[::-1]
    assert sum(np.asarray(Image.open(it)).any() for it in tmp_path.glob("good/*.mask.png")) <= 2


def test_maps_replace_earlier_maps_and_never_a_drawn_mask(tmp_path):
    for _ in range(2):
        run("score", "m.rotax", "test/spot/000.png", "--maps", tmp_path)
    Image.new("L", (4, 4)).save(tmp_path / "000.png.mask.png")
    with pytest.raises(SystemExit, match="2"):
        run("score", "m.rotax", "test/spot/000.png", "--maps", tmp_path)
    assert Image.open(tmp_path / "000.png.mask.png").size == (4, 4)


@pytest.mark.slow
def test_another_rate_needs_no_refit_and_the_report_shows_every_flagged_image(tmp_path, monkeypatch):
    words = ["score", "m.rotax", *["test"] * 3, "--false-alarm-rate=0.9", "--report", tmp_path / "r.html"]
    run(*words, "--out", tmp_path / "s.csv")
    flagged = [row for row in rows(tmp_path / "s.csv") if row["verdict"] == "anomalous"]
    assert len(flagged) > 24 and all(float(row["p_value"]) <= 0.9 for row in flagged)
    assert Page(tmp_path / "r.html").text.count("anomalous · normality") == len(flagged)


def test_the_figures_of_a_labelled_test_are_scikit_learn_s(tmp_path, capsys):
    outputs = ["--report", tmp_path / "r.html", "--out", tmp_path / "s.csv"]
    run("test", "m.rotax", "--normal=test/good", "--anomalous=test", "--masks=masks", *outputs)
    figures, detector = json.loads(capsys.readouterr().out), rotax.load("m.rotax")
    is_bad, anomaly = np.arange(16) >= 12, -detector.score_samples("test")
    assert figures["auroc"] == roc_auc_score(is_bad, anomaly) and figures["recall"] == 0.75
    assert figures["average_precision"] == average_precision_score(is_bad, anomaly)
    assert figures["false_alarm_rate"] == (detector.predict("test/good") < 0).mean()
    truth = np.zeros((16, *SHAPE), bool)
    truth[12:, 6:18, 56:68] = True
    exact = roc_auc_score(truth.ravel(), np.ravel(detector.anomaly_maps("test")))
    assert figures["pixel_auroc"] == pytest.approx(exact, abs=1e-4) and 0.5 < figures["aupro"] < 1
    page = Page(tmp_path / "r.html")
    assert "Misses" in page.sections and "test/spot/003.png" in page.texts and "test/spot/000.png" not in page.texts
    assert "recall" in page.charts("ROC")[0]
    (marked,) = page.pictures("003.png anomaly map")
    assert marked.shape[:2] == SHAPE and marked[6, 56:68, 2].mean() > marked[3, 56:68, 2].mean()
    listed = rows(tmp_path / "s.csv")
    assert [row["label"] == "anomalous" for row in listed] == is_bad.tolist()
    np.testing.assert_allclose([-float(row["normality"]) for row in listed], anomaly, atol=1e-6)


def test_pixels_outside_the_region_count_for_nothing(rng):
    maps, masks = rng.random((2, 8, 12)), rng.random((2, 8, 12)) > 0.8
    expected = metrics.pixel_figures(zip(maps[..., :7], masks[..., :7], strict=True), 0, 1)
    maps[..., 7:] = np.nan
    assert metrics.pixel_figures(zip(maps, masks, strict=True), 0, 1) == expected


def test_aupro_equals_its_definition(rng):
    masks = ndimage.uniform_filter(rng.random((3, 20, 20)), (1, 4, 4)) > 0.58
    maps = rng.random(masks.shape) + 0.4 * masks
    labelled = [ndimage.label(mask, np.ones((3, 3))) for mask in masks]
    regions = [its[labels == k] for its, (labels, n) in zip(maps, labelled, strict=True) for k in range(1, n + 1)]
    thresholds = np.quantile(maps[~masks], 1 - np.linspace(0, 0.3, 600))
    naive = np.mean([np.mean([(region > threshold).mean() for region in regions]) for threshold in thresholds])
    assert metrics.pixel_figures(zip(maps, masks, strict=True), 0, 1.4)["aupro"] == pytest.approx(naive, abs=2e-3)


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        (np.ones((3, *SHAPE), np.uint8), "003.png has no mask"),
        (np.ones((4, 24, 40), np.uint8), "is 40 x 24 pixels, and test/spot/000.png is 80 x 48"),
        (np.zeros((4, *SHAPE), np.uint8), "mark no pixel"),
    ],
)
def test_a_missing_or_wrong_mask_is_named(tmp_path, capsys, masks, message):
    with pytest.raises(SystemExit, match="2"):
        run("test", "m.rotax", "--normal=test/good", "--anomalous=test/spot", "--masks", write_folder(tmp_path, masks))
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["score", "m.rotax", "test", "--maps", "test/maps"], "would be scored next time"),
        (["score", "m.rotax", "test", "--false-alarm-rate=0.001"], "lowest rate is"),
        (["score", "m.rotax", "test", "--threshold=nan"], "finite number"),
        (["score", "m.rotax", "test", "--threshold=0.5", "--false-alarm-rate=0.1"], "Give one of them"),
        (["score", "m.rotax", "test", "--summary=a", "--out=a"], "already an input or an output"),
        (["score", "m.rotax", "test", "--out=memory://a.csv"], "is a URL"),
        (["test", "m.rotax", "--normal=monday", "--anomalous=test/spot"], "has learnt every image"),
        (["test", "m.rotax", "--normal=test", "--anomalous=test/spot"], "two different folders"),
        (["score", Path(__file__).parents[1] / "frozen/format1/detector.rotax", "test", "--out=m.rotax"], "is a model"),
    ],
)
def test_mistakes_are_explained(capsys, words, message):
    with pytest.raises(SystemExit, match="2"):
        run(*words)
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError("No space left on device")])
def test_an_interruption_keeps_the_rows_so_far_and_the_earlier_file(tmp_path, monkeypatch, capsys, failure):
    def two_and_no_more(model, source):
        yield from (results.Result(name, "ok", 0.5, 0.5, "normal", picture=b"") for name in "ab")
        assert len(rows(tmp_path / "s.partial.csv")) == 2, "Each row is on disk before the next is scored."
        raise failure

    (out := tmp_path / "s.csv").write_text("earlier")
    out.chmod(0o600)
    with monkeypatch.context() as patched, pytest.raises(SystemExit):
        patched.setattr(results, "score_each", two_and_no_more)
        run("score", "m.rotax", "test", "--out", out)
    assert out.read_text() == "earlier" and "s.partial.csv" in capsys.readouterr().err
    run("score", "m.rotax", "test/spot", "--out", out)
    assert (len(rows(out)), len(rows(tmp_path / "s.partial.csv")), out.stat().st_mode & 0o777) == (4, 2, 0o600)


def test_any_file_name_is_one_cell_of_one_row(tmp_path):
    names = ["a\rb", "a\nb", "a\r\nb", 'a,"b', "a;b\t", "a\u2028b"]
    write_csv(tmp_path / "a.csv", ["path", "n"], [[name, 1] for name in names])
    assert [row["path"] for row in rows(tmp_path / "a.csv")] == names


def predicted_masks(folder):
    return [np.asarray(Image.open(file)) > 0 for file in sorted(folder.rglob("*.mask.png"))]


@pytest.mark.parametrize("threshold", [[], ["--threshold=-1"], ["--threshold=2"]], ids=str)
def test_a_mask_marks_something_exactly_when_its_image_is_flagged(tmp_path, threshold):
    run("score", "m.rotax", "test", *threshold, "--maps", tmp_path, "--out", tmp_path / "s.csv")
    flagged = [row["verdict"] == "anomalous" for row in rows(tmp_path / "s.csv")]
    assert [mask.any() for mask in predicted_masks(tmp_path)] == flagged
    assert not threshold or flagged == [threshold == ["--threshold=2"]] * 16


def test_a_faint_defect_is_marked_at_its_worst_pixels_and_an_odd_image_all_over_the_region():
    anomaly, region = np.linspace(0, 1, 400).reshape(20, 20), np.arange(400).reshape(20, 20) < 200

    def marked(verdict, term, threshold):
        found = Result("", "ok", verdict=verdict, term=term)
        return np.flatnonzero(predicted_mask(anomaly, found, threshold, region)).tolist()

    assert marked("anomalous", "patches", 0.9) == marked("anomalous", "texture", 0.495) == [198, 199]
    assert marked("anomalous", "whole image", 0.495) == marked("anomalous", "texture", 0.9) == list(range(200))
    assert not marked("normal", "", 0.1)


def test_boxes_are_tight_and_the_worst_comes_first():
    anomaly = np.zeros((10, 20))
    anomaly[1:3, 2:7], anomaly[6:10, 15:20] = 1, 2
    assert boxes_round(anomaly > 0, anomaly) == [Box(15, 6, 20, 10), Box(2, 1, 7, 3)]


def test_one_image_s_maps_never_replace_another_s(tmp_path, capsys):
    run("score", "m.rotax", "test/spot", "--maps", tmp_path)
    with pytest.raises(SystemExit, match="2"):
        run("score", "m.rotax", "test/good", "--maps", tmp_path)
    assert "another folder" in capsys.readouterr().err and predicted_masks(tmp_path)[0].any()


def test_long_names_get_their_maps_and_an_unreadable_file_loses_them(tmp_path):
    (new := tmp_path / "new").mkdir()
    for name in ("é" * 124 + "1.png", "é" * 124 + "2.png", "z.png"):
        shutil.copy("test/spot/000.png", new / name)
    for count in (9, 6):
        run("score", "m.rotax", new, "--maps", tmp_path / "maps")
        assert len(list((tmp_path / "maps").iterdir())) == count
        (new / "z.png").write_bytes(b"")


def test_a_short_write_names_the_map_and_keeps_the_earlier_one(tmp_path, capsys):
    run(*(words := ["score", "m.rotax", "test/spot/000.png", "--maps", tmp_path]))
    whole, limits = (file := tmp_path / "000.png.map.tif").read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(whole) - 100, limits[1]))
    try:
        with pytest.raises(SystemExit, match="1"):
            run(*words)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert f"error: {file}: File too large." in capsys.readouterr().err and file.read_bytes() == whole


@pytest.mark.parametrize("light", [1, 0.6])
def test_drift_is_told_on_stderr_in_the_summary_and_in_the_report(tmp_path, capsys, light):
    new = write_folder(tmp_path / "new", (light * oblong(landscapes(12, seed=1, side=64))).astype(np.uint8))
    (new / "empty.png").touch()
    run("score", "m.rotax", new, "--summary", tmp_path / "s.json", "--report", tmp_path / "r.html")
    summary, (table, said) = json.loads((tmp_path / "s.json").read_text()), capsys.readouterr()
    assert summary["drift"] is ("Warning: Drift" in said) is (light < 1)
    assert summary["drift_message"] in Page(tmp_path / "r.html").texts
    flagged = table.count(",anomalous")
    counts = {"images": 13, "scored": 12, "normal": 12 - flagged, "anomalous": flagged, "unreadable": 1}
    assert summary["counts"] == counts | {"with_caveats": 0, "no_verdict": 0}


def test_the_report_shows_true_proportions_and_one_colour_scale_on_every_page(tmp_path):
    run("score", "m.rotax", "test", "--report", tmp_path / "all.html")
    run("score", "m.rotax", "test/spot/003.png", "--report", tmp_path / "one.html")
    among_all, alone = Page(tmp_path / "all.html"), Page(tmp_path / "one.html")
    np.testing.assert_array_equal(*(page.pictures("spot/003.png anomaly map") for page in (among_all, alone)))
    image, marked, close_up = among_all.pictures("spot/000.png")[:3]
    assert image.shape[:2] == marked.shape[:2] == SHAPE and close_up.shape[0] == close_up.shape[1]
    assert np.abs(marked[35:, :30].astype(int) - image[35:, :30]).mean() < 3, "What is sound keeps its colour."


def test_an_inspection_is_what_the_separate_calls_give(tmp_path):
    (tmp_path / "empty.png").touch()
    detector, files = rotax.load("m.rotax"), ["test/spot/000.png", "test/spot/003.png", tmp_path / "empty.png"]
    spotted, sound, broken = found = detector.inspect(files)
    np.testing.assert_allclose([it.normality for it in found], detector.score_samples(files), atol=1e-6)
    np.testing.assert_array_equal([it.p_value for it in found], detector.p_values(files))
    np.testing.assert_array_equal(spotted.map, detector.anomaly_maps(files)[0])
    assert [it.verdict for it in found] == ["anomalous", "normal", ""] and broken.map is None and not sound.boxes
    left, top, right, bottom = spotted.boxes[0]
    assert left < 62 < right and top < 12 < bottom and right - left < 50


def test_a_frame_of_another_size_or_depth_gets_a_score_and_no_verdict_and_is_not_learnt(tmp_path):
    (new := tmp_path / "new").mkdir()
    frame, detector = Image.open("test/good/000.png"), rotax.load("m.rotax")
    frame.resize((50, 126)).save(new / "a.png")
    tifffile.imwrite(new / "b.tif", np.asarray(frame).astype(np.uint16) * 16)
    frame.convert("L").save(new / "grey.png")
    run("score", "m.rotax", new, "--out", tmp_path / "s.csv", "--maps", tmp_path / "maps")
    listed = rows(tmp_path / "s.csv")
    assert all(row["status"].startswith("read, but") and row["normality"] for row in listed)
    assert [bool(row["verdict"] or row["p_value"]) for row in listed] == [False, False, True]
    assert np.isnan([detector.decision_function(new), detector.p_values(new)]).tolist() == [[True, True, False]] * 2
    assert len(predicted_masks(tmp_path)) == 1
    with pytest.raises(ValueError, match="another camera"):
        detector.partial_fit(new)


def test_a_frozen_camera_is_named_in_the_summary(tmp_path):
    good = oblong(landscapes(2, seed=1, side=64))
    run("score", "m.rotax", write_folder(tmp_path / "new", good[[0, 1, 1, 1]]), "--summary", tmp_path / "s.json")
    (stretch,) = json.loads((tmp_path / "s.json").read_text())["stretches"]
    assert (stretch["kind"], Path(stretch["first"]).name, stretch["images"]) == ("frozen", "001.png", 3)


def test_learnt_images_and_their_copies_are_left_out_of_a_test(tmp_path, capsys):
    shutil.copy("monday/000.png", tmp_path)
    Image.open("monday/001.png").save(tmp_path / "saved_again.jpg", quality=98, subsampling=0)
    run("test", "m.rotax", "--normal", tmp_path, "--normal=test/good", "--anomalous=test/spot")
    printed, said = capsys.readouterr()
    assert json.loads(printed)["counts"].items() >= {"normal": 12, "learnt": 2}.items() and "saved_again" in said


def test_maps_masks_and_pages_keep_to_the_region(tmp_path):
    inside = np.zeros(SHAPE, bool)
    inside[:, :70] = True
    model = load_model(Path("m.rotax"))
    rule = model.pixel_rule._replace(region=Region(inside))
    save_model(dataclasses.replace(model, pixel_rule=rule), file := tmp_path / "region.rotax")
    run("score", file, "test/spot/000.png", "--threshold=2", "--maps", tmp_path, "--report", tmp_path / "r.html")
    np.testing.assert_array_equal(predicted_masks(tmp_path), [inside])
    marked = np.asarray(Image.open(tmp_path / "000.png.overlay.png"))
    frame = np.asarray(Image.open("test/spot/000.png"))
    np.testing.assert_array_equal(marked[~inside], frame[~inside] // 3)
    assert "within left 0, top 0, right 70, bottom 48" in Page(tmp_path / "r.html").texts


@pytest.mark.parametrize("calibration", [Calibration(), Calibration(np.float32([0.5, 0.6]), rate=0.05)])
def test_a_model_without_a_threshold_ranks_and_maps_images_and_judges_none(tmp_path, calibration):
    save_model(load_model(Path("m.rotax")).replace(calibration=calibration), file := tmp_path / "few.rotax")
    outputs = ["--report", tmp_path / "r.html", "--summary", tmp_path / "s.json", "--maps", tmp_path]
    run("score", file, "test/spot/000.png", *outputs)
    page, summary = Page(tmp_path / "r.html"), json.loads((tmp_path / "s.json").read_text())
    assert calibration.why_no_threshold in page.text and "anomalous ·" not in page.text and page.pictures("anomaly map")
    assert (summary["threshold"], summary["drift"], summary["counts"]["no_verdict"]) == (None, False, 1)
    assert (tmp_path / "000.png.overlay.png").exists() and not predicted_masks(tmp_path)
