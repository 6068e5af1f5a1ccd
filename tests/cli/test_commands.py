import csv
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import rotax
from rotax.cli import main
from tests.pictures import landscapes, stripes, textures, write_folder


def run(*words):
    main([str(word) for word in words])


def rows(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def contents(folder):
    return {path: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def encoder(resnet_weights):
    return ["--encoder", "resnet18", "--weights", resnet_weights, "--image-size", 32]


@pytest.fixture(scope="module")
def model(tmp_path_factory, encoder):
    home = tmp_path_factory.mktemp("fit")
    run("fit", write_folder(home / "good", landscapes(40)), "--out", home / "model", *encoder)
    return home / "model"


def test_every_file_gets_a_row_and_names_stay_text(model, tmp_path, monkeypatch):
    monkeypatch.chdir(write_folder(tmp_path / "new", [*landscapes(2, seed=1), *stripes(1)]))
    names = ["=1+1.png", 'a,"b".png', "<script>.png"]
    for index, name in enumerate(names):
        Path(f"{index:03}.png").rename(name)
    Path("empty.jpg").touch()
    before = contents(Path())
    run("score", model, names[0], "empty.jpg", *names[1:], "--out", "../s.csv", "--report", "../r.html")
    scored = rows(tmp_path / "s.csv")
    assert [row["path"] for row in scored] == ["'=1+1.png", "empty.jpg", *names[1:]]
    assert [row["verdict"] for row in scored] == ["normal", "", "normal", "anomalous"] and scored[1]["status"] != "ok"
    np.testing.assert_allclose([float(scored[i]["p_value"]) for i in (0, 2, 3)], rotax.load(model).p_values(names))
    page = (tmp_path / "r.html").read_text()
    assert "&lt;script&gt;.png" in page and "<script>" not in page and contents(Path()) == before


def test_a_folder_of_broken_files_still_gets_its_rows(model, tmp_path, capsys):
    (tmp_path / os.fsdecode(b"caf\xe9.png")).touch()
    (tmp_path / "loop.jpg").symlink_to(tmp_path / "loop.jpg")
    run("score", model, tmp_path, "--report", tmp_path / "r.html")
    assert [row["normality"] for row in csv.DictReader(capsys.readouterr().out.splitlines())] == ["", ""]


@pytest.mark.slow
def test_patch_maps_show_the_defect_wherever_the_image_is_turned(tmp_path, encoder):
    good = write_folder(tmp_path / "good", landscapes(20, side=64))
    method = ["--image-size=64", "--method=patch", "--invariance=quarter-turns"]
    run("fit", good, "--out", tmp_path / "m", *encoder[:4], *method)
    flawed = landscapes(1, seed=1, side=64)
    flawed[:, 8:20, 44:56] = stripes(1, side=12)
    new = write_folder(tmp_path / "new", np.rot90(flawed, 1, (1, 2)))
    run("score", tmp_path / "m", new, "--out", tmp_path / "s.csv", "--report", tmp_path / "r.html")
    assert rows(tmp_path / "s.csv")[0]["verdict"] == "anomalous"
    (found,) = rotax.load(tmp_path / "m").inspect(new)
    row, column = np.unravel_index(found.map.argmax(), (64, 64))
    assert row < 28 and column < 28


@pytest.mark.slow
def test_the_audit_names_the_fixing_turn(tmp_path, encoder, capsys):
    turns = [1, 2, 3, 1, 2, 3] + [0] * 54
    folder = write_folder(tmp_path / "photos", [np.rot90(*pair) for pair in zip(landscapes(60), turns, strict=True)])
    (folder / "zz.png").touch()
    before = contents(folder)
    run("audit", folder, "--out", tmp_path / "out", *encoder)
    *audited, broken = rows(tmp_path / "out" / "audit.csv")
    assert [int(row["fix_degrees"]) for row in audited] == [-90 * turn % 360 for turn in turns]
    assert [row["verdict"] == "turned" for row in audited] == [turn > 0 for turn in turns] and broken["verdict"] == ""
    advice, said = capsys.readouterr()
    assert len(set(said.splitlines())) == len(said.splitlines()), "No message is repeated."
    assert (
        "180 degrees: not safe" in advice and "Horizontal flip: safe" in advice and "Vertical flip: not safe" in advice
    )
    assert "turned by 270" in (tmp_path / "out" / "report.html").read_text() and contents(folder) == before

    assert [row["likeliest_degrees"] for row in audited[:6]] == [row["fix_degrees"] for row in audited[:6]]
    run("straighten", tmp_path / "out" / "audit.csv", "--out", tmp_path / "fixed")
    np.testing.assert_array_equal(Image.open(tmp_path / "fixed" / "000.png"), landscapes(60)[0])

    sideways = write_folder(tmp_path / "sideways", np.rot90(landscapes(3, seed=1), 1, (1, 2)))
    run("audit", sideways, "--out", tmp_path / "out", "--reference", folder, *encoder)
    assert [row["fix_degrees"] for row in rows(tmp_path / "out" / "audit.csv")] == ["270"] * 3


@pytest.mark.slow
def test_the_audit_calls_rotations_safe_where_there_is_no_up(resnet_weights):
    found = rotax.audit(textures(60), encoder="resnet18", weights=resnet_weights, image_size=32)
    assert "turned" not in found.verdicts and not found.fix_degrees.any() and found.advice[0].safe
    np.testing.assert_array_equal(found.likeliest_degrees, 90 * found.probabilities.argmax(axis=1))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["fit", "nowhere", "--out", "m"], "no file or folder"),
        (["fit", "good", "--out", "good"], "is a folder"),
        (["fit", "good", "--out", "good/000.png"], "never writes over"),
        (["fit", "good", "--out", "m", "--method", "csi", "--encoder", "resnet18"], "its own network"),
        (["fit", "good", "--out", "m", "--weights", "nothing"], "no weights file"),
        (["score", "model", "good", "--out", "model"], "is a model"),
        (["score", "good/000.png", "good"], "not a rotax model"),
        (["audit", "good/000.png", "--out", "o"], "at least 20"),
        (["evaluate", "good"], "no checkpoint"),
        (["table", "nowhere"], "not a folder"),
    ],
)
def test_mistakes_end_with_status_two(model, monkeypatch, capsys, words, message):
    monkeypatch.chdir(model.parent)
    with pytest.raises(SystemExit, match="2"):
        run(*words)
    assert message in capsys.readouterr().err


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        run("--version")
    assert rotax.__version__ in capsys.readouterr().out


@pytest.mark.slow
def test_a_reader_that_stops_early_is_no_error():
    reading, writing = os.pipe()
    os.close(reading)
    workdir = Path(__file__).parents[1] / "frozen" / "format1" / "workdir"
    command = [sys.executable, "-m", "rotax.cli", "table", workdir]
    result = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, text=True)
    os.close(writing)
    assert (result.returncode, result.stderr) == (141, "")
