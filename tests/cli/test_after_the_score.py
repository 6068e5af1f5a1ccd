"""Maps, labelled tests, ONNX, straightening, and rows that outlive an interruption."""

import csv
import json
import re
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
from rotax.images.defect_masks import read_mask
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
    run("fit", *folders, folders[0], "--out", home / "m.rotax", *encoder, "--method=patch", "--list", home / "list.csv")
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


def test_maps_replace_earlier_maps_and_never_a_drawn_mask(tmp_path, capsys):
    for _ in range(2):
        run("score", "m.rotax", "test/spot/000.png", "--maps", tmp_path)
    assert "Replacing 3 files" in capsys.readouterr().err
    Image.new("L", (4, 4)).save(tmp_path / "000.png.mask.png")
    with pytest.raises(SystemExit, match="2"):
        run("score", "m.rotax", "test/spot/000.png", "--maps", tmp_path)
    assert Image.open(tmp_path / "000.png.mask.png").size == (4, 4)


def test_a_mask_may_be_a_jpeg_or_number_its_defects(tmp_path):
    square, numbered = np.zeros((2, 40, 40), np.uint8)
    square[5:18, 7:27], numbered[3, :20] = 255, np.arange(1, 21)
    for name, mask in {"a.jpg": square, "b.png": numbered}.items():
        Image.fromarray(mask).save(tmp_path / name, quality=95)
        np.testing.assert_array_equal(read_mask(tmp_path / name), mask > 0)


def test_another_rate_needs_no_refit_and_the_report_shows_every_flagged_image(tmp_path, monkeypatch):
    words = ["score", "m.rotax", "test", "test", "--false-alarm-rate=0.9", "--report", tmp_path / "r.html"]
    run(*words, "--out", tmp_path / "s.csv")
    flagged = [row for row in rows(tmp_path / "s.csv") if row["verdict"] == "anomalous"]
    assert len(flagged) > 24 and all(float(row["p_value"]) <= 0.9 for row in flagged)
    assert Page(tmp_path / "r.html").text.count("anomalous · normality") == len(flagged)


def test_the_figures_of_a_labelled_test_are_scikit_learn_s(tmp_path, capsys):
    run(
        "test",
        "m.rotax",
        "--normal",
        "test/good",
        "--anomalous",
        "test",
        "--masks",
        "masks",
        "--report",
        tmp_path / "r.html",
    )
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
        (["score", "m.rotax", "test", "--out=memory://a.csv"], "is a URL"),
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
        yield from (results.Result(row, "a.png", "ok", 0.5, 0.5, "normal") for row in range(2))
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


def test_a_doubtful_image_keeps_its_verdict_and_says_so_in_its_row(tmp_path):
    tifffile.imwrite(tmp_path / "dark.tif", landscapes(1)[0].astype(np.uint16) * 16)
    run("score", "m.rotax", tmp_path, "--out", tmp_path / "s.csv")
    (row,) = rows(tmp_path / "s.csv")
    assert row["status"].startswith("read, but its values fill") and row["verdict"] == "anomalous"


def test_any_file_name_is_one_cell_of_one_row(tmp_path):
    names = ["a\rb", "a\nb", "a\r\nb", 'a,"b', "a;b\t", "a\u2028b"]
    write_csv(tmp_path / "a.csv", ["path", "n"], [[name, 1] for name in names])
    assert [row["path"] for row in rows(tmp_path / "a.csv")] == names


@pytest.fixture
def audited(tmp_path, monkeypatch):
    """Sideways pictures of several kinds, and an audit's rows for them."""
    monkeypatch.chdir(tmp_path)
    (scene,) = oblong(landscapes(1))
    write_folder(Path("photos/sub"), [np.rot90(scene, -1), scene, np.rot90(scene, 2)])
    tifffile.imwrite("photos/=deep.tif", np.rot90(scene, 1).astype(np.uint16) * 200)
    exif = Image.Exif()
    exif[274], exif[272] = 3, "A camera"
    Image.fromarray(np.rot90(scene)).save("photos/café; 1.jpg", exif=exif, quality=95)
    table = [
        ["path", "status", "verdict", "fix_degrees", "likeliest_degrees"],
        ["photos/sub/000.png", "ok", "turned", "90", "90"],
        ["photos/sub/001.png", "ok", "upright", "0", "0"],
        ["photos/sub/002.png", "ok", "turned", "0", "180"],
        ["photos/=deep.tif", "ok", "turned", "-90", "0"],
        ["photos/café; 1.jpg", "ok", "turned", "90.0", "90"],
        ["photos/broken.png", "empty file", "", "", ""],
    ]
    return scene, table


def save_table(table, encoding="utf-8", **dialect):
    with Path("audit.csv").open("w", encoding=encoding, newline="") as file:
        csv.writer(file, **dialect).writerows(table)


@pytest.mark.parametrize("dialect", [{}, {"delimiter": ";", "lineterminator": "\r"}, {"delimiter": "\t", "quoting": 1}])
def test_straighten_turns_the_marked_rows_of_a_file_as_a_spreadsheet_saves_it(audited, dialect):
    scene, (header, *table) = audited
    if dialect:
        table = [[path, status, verdict.title(), *rest] for path, status, verdict, *rest in table]
        header, table = ["My audit", ""], [[], [name.upper() for name in header], ["", "", ""], *table]
    save_table([header, *table], "utf-8-sig", **dialect)
    before = {path: path.read_bytes() for path in Path("photos").rglob("*.*")}
    for _ in range(2):
        run("straighten", "audit.csv", "--out", "fixed")
    assert len(list(Path("fixed").rglob("*.*"))) == 4 and before == {path: path.read_bytes() for path in before}
    for name in ("sub/000.png", "sub/002.png"):
        np.testing.assert_array_equal(Image.open(f"fixed/{name}"), scene)
    np.testing.assert_array_equal(tifffile.imread("fixed/=deep.tif"), scene.astype(np.uint16) * 200)
    assert np.abs(np.asarray(Image.open("fixed/café; 1.jpg"), int) - scene).mean() < 3
    assert dict(Image.open("fixed/café; 1.jpg").getexif()) == {272: "A camera"}


@pytest.mark.parametrize(
    ("cell", "value", "out", "message"),
    [
        (3, "90", "photos", "is an original"),
        (3, "45", "fixed", "line 2: cannot turn by '45'"),
        (2, "turnd", "fixed", "line 2: Unknown verdict 'turnd'. Did you mean 'turned'"),
        (0, "photos/gone.png", "fixed", "line 2: there is no file"),
    ],
)
def test_straighten_names_a_bad_row_before_it_writes_anything(audited, capsys, cell, value, out, message):
    _, table = audited
    table[1][cell] = value
    save_table(table)
    with pytest.raises(SystemExit, match="2"):
        run("straighten", "audit.csv", "--out", out)
    assert re.search(message, capsys.readouterr().err) and not Path("fixed").exists()
