"""`rotax export`, and the files that it writes, as their user runs them."""

import csv
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import jax.export
import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image
from scipy import stats

import rotax
from rotax.cli import main
from rotax.export import onnx_export, onnx_scores
from rotax.export.checks import sample_frames
from rotax.export.jax_export import look_up_p_values
from rotax.export.model_file import load_model, save_model
from rotax.export.onnx_graph import outputs_of
from rotax.images.resizing import resize_all
from rotax.model import Model
from rotax.scoring.training_record import History
from tests.manual import ROOT, examples
from tests.pictures import landscapes, stripes, write_folder

SHAPE = (48, 80)
FROZEN = ROOT / "tests" / "frozen"


def run(*words):
    main([str(word) for word in words])


def frames(count, seed):
    return np.stack([Image.fromarray(image).resize(SHAPE[::-1]) for image in landscapes(count, seed, side=64)])


def flawed(images, top=20, left=30):
    images = images.copy()
    images[:, top : top + 12, left : left + 12] = stripes(len(images), side=12)
    return images


def outputs(file, images):
    if Path(file).suffix == ".onnx":
        return outputs_of(onnxruntime.InferenceSession(file), images)
    return jax.device_get(jax.export.deserialize(bytearray(Path(file).read_bytes())).call(images))


def metadata(file):
    return {entry.key: float(entry.value) for entry in onnx.load(file).metadata_props}


@pytest.fixture(scope="module")
def home(tmp_path_factory, resnet_weights):
    """A patch model of whole frames, one of a region with a hole, and images that neither has seen."""
    home = tmp_path_factory.mktemp("export")
    write_folder(home / "good", frames(24, seed=0))
    write_folder(home / "new", frames(39, seed=1))
    region = np.zeros(SHAPE, bool)
    region[8:44, 10:70] = True
    region[8:20, 10:22] = False
    encoder = {"encoder": "resnet18", "weights": resnet_weights, "image_size": 48}
    for name, given in (("whole", None), ("region", region)):
        detector = rotax.Detector(method="patch", invariance="none", region=given, **encoder)
        detector.fit(home / "good").save(home / f"{name}.rotax")
    return home


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_onnx_agrees_with_the_model_and_runs_as_the_manual_says_without_rotax_or_jax(home):
    run("export", home / "whole.rotax", "--out", "parts.onnx")
    detector = rotax.load(home / "whole.rotax")
    images = np.concatenate([flawed(frames(2, seed=2)), frames(4, seed=3)])
    found = outputs("parts.onnx", images)
    np.testing.assert_allclose(found["normality"], detector.score_samples(images), atol=2e-4)
    np.testing.assert_array_equal([found["anomalous"], found["p_value"] <= 0.05], [detector.predict(images) < 0] * 2)
    np.testing.assert_allclose(found["map"], detector.anomaly_maps(images), atol=2e-4)
    Image.fromarray(images[0]).save("photo.jpg")
    (example,) = (code for code in examples("deployment.md") if "onnxruntime" in code)
    program = example + "import sys\nassert not {'rotax', 'jax', 'onnx'} & set(sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).startswith("anomalous")


def test_the_jax_file_agrees_with_the_model_and_runs_as_the_manual_says(home):
    run("export", home / "whole.rotax", "--out", "parts.jaxexport")
    detector, images = rotax.load(home / "whole.rotax"), np.concatenate([flawed(frames(1, seed=2)), frames(2, seed=3)])
    found = outputs("parts.jaxexport", images)
    np.testing.assert_allclose(found["normality"], detector.score_samples(images), atol=1e-5)
    np.testing.assert_allclose(found["p_value"], detector.p_values(images), atol=1e-6)
    np.testing.assert_array_equal(found["anomalous"], detector.predict(images) < 0)
    Image.fromarray(images[0]).save("photo.jpg")
    (example,) = (code for code in examples("deployment.md") if "deserialize" in code)
    exec(example, namespace := {})
    assert "import rotax" not in example and namespace["found"]["anomalous"][0]


@pytest.mark.parametrize("count", [19, 59, 119, 1019])
def test_exported_p_values_give_the_model_s_verdicts_at_the_threshold(count):
    calibration = np.arange(count, dtype=np.float32)
    p_values = np.asarray(look_up_p_values(calibration, calibration - 0.5), float)
    assert (p_values <= 0.05).sum() == (count + 1) // 20


@pytest.mark.parametrize("kind", ["float", "fixed", "int8", pytest.param("jax", marks=pytest.mark.slow)])
def test_nothing_outside_the_region_reaches_an_exported_score_or_map(kind, home, noise):
    flags = {"fixed": ["--fixed-size"], "int8": ["--int8", "--calibrate-on", home / "new"]}.get(kind, [])
    file = Path("m.jaxexport" if kind == "jax" else "m.onnx")
    run("export", home / "region.rotax", "--out", file, *flags)
    detector, image = rotax.load(home / "region.rotax"), flawed(frames(1, seed=2))
    inside, found = detector.model_.canvas.region_mask(SHAPE), outputs(file, image)
    np.testing.assert_equal(outputs(file, np.where(inside[..., None], image, noise(*image.shape))), found)
    tolerance = 0.01 if kind == "int8" else 2e-4
    np.testing.assert_allclose(found["normality"], detector.score_samples(image), atol=tolerance)
    assert found["anomalous"][0]
    if kind != "jax":
        np.testing.assert_allclose(found["map"], detector.anomaly_maps(image), atol=tolerance)
        assert not found["map"][0, ~inside].any()


def test_a_file_of_fixed_size_has_no_loop_no_float64_and_no_unknown_shape(home):
    run("export", home / "whole.rotax", "--out", "m.onnx", "--fixed-size")
    onnx.checker.check_model("m.onnx", full_check=True)
    graph = onnx.shape_inference.infer_shapes(onnx.load("m.onnx"), strict_mode=True).graph
    assert not {"Scan", "Loop", "If", "Shape", "Range"} & {node.op_type for node in graph.node}
    tensors = [value.type.tensor_type for value in (*graph.input, *graph.value_info, *graph.output)]
    assert len(tensors) >= len(graph.node)
    assert all(it.HasField("shape") and all(size.dim_value for size in it.shape.dim) for it in tensors)
    types = {it.elem_type for it in tensors} | {constant.data_type for constant in graph.initializer}
    assert onnx.TensorProto.DOUBLE not in types
    assert [size.dim_value for size in tensors[0].shape.dim] == [1, *SHAPE, 3]


def test_an_int8_file_is_calibrated_on_the_given_images_and_on_the_model_s_own(home, capsys):
    model = load_model(home / "whole.rotax")
    save_model(model.replace(calibration=model.calibration._replace(own_threshold=0.1)), Path("own.rotax"))
    shutil.copytree(home / "new", "new")
    Path("new/broken.png").touch()
    shutil.copy("new/000.png", "new/copy.png")
    # The model's own 24 images are too few for this rate.
    run("export", "own.rotax", "--out", "m.onnx", "--int8", "--calibrate-on", "new", "--false-alarm-rate", 0.025)
    messages = capsys.readouterr().err
    assert "broken.png" in messages and "63 distinct" in messages and "threshold that you set" in messages
    found, stated = outputs("m.onnx", frames(39, seed=1)), metadata("m.onnx")
    by_model, by_file = rotax.load("own.rotax").score_samples(frames(39, seed=1)), found["normality"]
    carried_over = by_file.mean() + by_file.std() * stats.zmap(model.calibration.scores, by_model)
    every_score = np.append(by_file, carried_over)
    assert stated["threshold"] == pytest.approx(every_score.min(), abs=1e-6)
    assert stated["pixel_threshold"] >= found["map"].max() - 1e-6 and stated["false_alarm_rate"] == 0.025
    np.testing.assert_allclose(found["p_value"], (1 + stats.rankdata(every_score)[:39]) / 64, atol=1e-6)


def test_a_lucky_draw_of_calibration_images_does_not_make_an_int8_file_strict(home):
    images = frames(60, seed=7)
    by_score = images[rotax.load(home / "whole.rotax").score_samples(images).argsort()]
    best_third = write_folder(Path("lucky"), by_score[40:])
    run("export", home / "whole.rotax", "--out", "m.onnx", "--int8", "--calibrate-on", best_third)
    assert outputs("m.onnx", images)["anomalous"].mean() < 0.25


def test_a_few_defects_among_the_calibration_images_do_not_set_the_threshold(home, capsys):
    write_folder(Path("flawed"), flawed(frames(3, seed=5)))
    run("export", home / "whole.rotax", "--out", "m.onnx", "--int8", "--calibrate-on", home / "new", "flawed")
    assert "flawed/002.png" in capsys.readouterr().err
    assert outputs("m.onnx", flawed(frames(10, seed=6)))["anomalous"].all()


def test_a_threshold_set_by_hand_is_in_the_file_and_without_any_there_is_no_verdict(home):
    model, images = load_model(home / "whole.rotax"), frames(4, seed=3)
    normality = rotax.load(home / "whole.rotax").score_samples(images)

    def exported(**changes):
        changed = model.replace(calibration=model.calibration._replace(**changes))
        return outputs_of(onnxruntime.InferenceSession(onnx_export.serialise(changed)), images)

    median = float(np.median(normality))
    np.testing.assert_array_equal(exported(own_threshold=median)["anomalous"], normality < median)
    assert list(exported(scores=model.calibration.scores[:3])) == ["normality", "p_value", "map"]


def test_the_frames_that_check_a_file_take_memory_by_their_pixels(home):
    model = load_model(home / "whole.rotax")
    tracemalloc.start()
    assert [frame.shape for frame in sample_frames(model, (32, 8192))] == [(32, 8192, 3)] * 2
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 200 * 32 * 8192


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--int8", "Add --calibrate-on"),
        ("--calibrate-on new", "is for --int8"),
        ("--int8 --calibrate-on new --out m.jaxexport", "are for ONNX"),
        ("--int8 --calibrate-on missing", "no file or folder"),
        ("--int8 --calibrate-on few", "at least 19 calibration images, and --calibrate-on has 10"),
        ("--int8 --calibrate-on few --calibrate-on twins", "has 10 once duplicates"),
        ("--int8 --calibrate-on new --false-alarm-rate 0.01", "at least 99"),
        ("--int8 --calibrate-on new --false-alarm-rate 0", "rate"),
        ("--int8 --calibrate-on new seen", "trained on 2 of the calibration images"),
        ("--int8 --calibrate-on new --fixed-size 64x64", "for frames of 80 x 48"),
        ("--int8 --calibrate-on new small", "1 image(s) are from another camera"),
        ("--int8 --calibrate-on new flawed", "of the 54 calibration images, so the file would pass defects"),
        ("--fixed-size 64", "WIDTHxHEIGHT"),
        ("--fixed-size 0x64", "WIDTHxHEIGHT"),
    ],
)
def test_a_refusal_names_its_cause_and_keeps_the_earlier_file(flags, message, home, capsys):
    Path("new").symlink_to(home / "new")
    for name in ("few", "twins"):
        write_folder(Path(name), frames(10, seed=1))
    write_folder(Path("seen"), frames(24, seed=0)[:1])
    write_folder(Path("seen"), frames(24, seed=0)[1:2], ".jpg", quality=100, subsampling=0)
    write_folder(Path("small"), landscapes(1, seed=4))
    write_folder(Path("flawed"), flawed(frames(15, seed=5)))
    Path("m.onnx").write_text("earlier")
    with pytest.raises(SystemExit, match="2"):
        run("export", home / "whole.rotax", "--out", "m.onnx", *flags.split())
    assert message in capsys.readouterr().err and Path("m.onnx").read_text() == "earlier"


def test_a_size_other_than_the_region_s_and_a_trained_network_are_refused(home, capsys):
    for model, message in (
        (home / "region.rotax", "for frames of 80 x 48"),
        (FROZEN / "format1" / "detector.rotax", "holds auto, knn and patch"),
    ):
        with pytest.raises(SystemExit, match="2"):
            run("export", model, "--out", "m.onnx", "--fixed-size", "64x64")
        assert message in capsys.readouterr().err


def test_a_bank_without_a_record_or_a_frame_size_as_in_format_1_exports_in_int8_at_a_given_size(home, capsys):
    model = load_model(home / "whole.rotax")
    rule, gallery = model.pixel_rule._replace(shape=None, is_grey=None), model.history.gallery._replace(rows=None)
    save_model(model.replace(pixel_rule=rule, history=History(gallery=gallery)), Path("old.rotax"))
    words = ["export", "old.rotax", "--out", "m.onnx", "--int8", "--calibrate-on"]
    for flags, message in (([home / "new", "--fixed-size"], "size of your frames"), ([home / "good"], "trained on")):
        with pytest.raises(SystemExit, match="2"):
            run(*words, *flags)
        assert message in capsys.readouterr().err
    run(*words, home / "new", "--fixed-size", "80x48")
    assert outputs("m.onnx", flawed(frames(1, seed=2)))["anomalous"].all()


@pytest.mark.parametrize("version", ["format1", pytest.param("format2", marks=pytest.mark.slow)])
def test_a_released_model_exports_to_jax(version):
    run("export", FROZEN / version / "detector.rotax", "--out", "m.jaxexport")
    detector = rotax.load(FROZEN / version / "detector.rotax")
    images = landscapes(3, side=detector.model_.image_size)
    normality = outputs("m.jaxexport", images)["normality"]
    np.testing.assert_allclose(normality, detector.score_samples(images), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("out", ["m.jaxexport", "m.onnx"])
def test_an_export_that_disagrees_is_not_written(out, home, monkeypatch):
    monkeypatch.setattr(Model, "pure_normality", lambda _, images: images[:, 0, 0, 0] * 0.0)
    monkeypatch.setattr(onnx_scores, "worst_count", lambda patches: patches)
    with pytest.raises(SystemExit, match="1"):
        run("export", home / "whole.rotax", "--out", out)
    assert not any(Path().iterdir())


def test_the_default_for_unlike_images_exports_and_names_the_term_that_flags(resnet_weights, monkeypatch, capsys):
    monkeypatch.setattr("rotax.detector.fitting._shows_one_part", lambda *_: False)
    detector = rotax.Detector("resnet18", weights=resnet_weights, image_size=48).fit(frames(24, seed=0))
    detector.save("m.rotax")
    images = np.concatenate([flawed(frames(2, seed=2)), frames(3, seed=3)])
    for file in ("m.onnx", "m.jaxexport"):
        run("export", "m.rotax", "--out", file)
        np.testing.assert_allclose(outputs(file, images)["normality"], detector.score_samples(images), atol=0.02)
    capsys.readouterr()
    run("score", "m.rotax", write_folder(Path("new"), images), "--report", "r.html")
    rows = list(csv.DictReader(capsys.readouterr().out.splitlines()))
    blamed = detector.model_.blamed(detector.model_.score(resize_all(images, 48)))
    flagged = detector.predict(images) < 0
    assert flagged[0] and not flagged.all()
    assert [row["term"] for row in rows] == np.where(flagged, blamed, "").tolist()
    assert detector.inspect(images)[0].term == blamed[0] and f"unusual: {blamed[0]}" in Path("r.html").read_text()
