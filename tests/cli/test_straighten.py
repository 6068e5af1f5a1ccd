import csv
import io
import re
import shutil
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, PngImagePlugin

from rotax.auditing.straightening import write_origin
from rotax.cli import main
from rotax.system.files import write_csv
from tests.pictures import landscapes, write_folder


def run(*words):
    main([str(word) for word in words])


def mark_turned(file, *paths):
    write_origin(file.parent, str(file.parent))
    file.write_text("path,verdict,fix_degrees\n" + "".join(f"{path},turned,90\n" for path in paths))
    return file


@pytest.fixture
def audited(tmp_path, monkeypatch):
    """Sideways pictures of several kinds, and an audit's rows for them."""
    monkeypatch.chdir(tmp_path)
    scene = landscapes(1, side=80)[0, :48]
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
    write_origin(Path(), "photos")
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
        (0, "photos/../audit.csv", "fixed", "line 2: .* is not in the audited folder"),
    ],
)
def test_straighten_names_a_bad_row_before_it_writes_anything(audited, capsys, cell, value, out, message):
    _, table = audited
    table[1][cell] = value
    save_table(table)
    with pytest.raises(SystemExit, match="2"):
        run("straighten", "audit.csv", "--out", out)
    assert re.search(message, capsys.readouterr().err) and not Path("fixed").exists()


def test_another_project_s_picture_of_the_same_name_is_never_taken(tmp_path, save, monkeypatch, capsys):
    save("a/photos/1.png", 10), save("b/photos/1.png", 200)
    table = mark_turned(tmp_path / "a/audit/audit.csv", "photos/1.png")
    (table.parent / "origin.json").unlink()
    monkeypatch.chdir(tmp_path / "b")
    with pytest.raises(SystemExit, match="2"):
        run("straighten", table, "--out", tmp_path / "fixed")
    assert "origin.json" in capsys.readouterr().err
    (table.parent / "origin.json").write_text('{"format": 2}')
    with pytest.raises(SystemExit, match="2"):
        run("straighten", table, "--out", "fixed")
    assert "newer rotax" in capsys.readouterr().err

    shutil.copy(Path(__file__).parents[1] / "frozen/audit1/origin.json", table.parent)
    (tmp_path / "a").rename(tmp_path / "moved")
    run("straighten", tmp_path / "moved/audit/audit.csv", "--out", tmp_path / "fixed")
    assert np.asarray(Image.open(tmp_path / "fixed/1.png")).max() == 10


@pytest.mark.parametrize("audited_folder", ["set", "data/set", "./data/set/", "../work/set", "whole"])
def test_a_copy_keeps_its_subfolder_when_the_other_rows_are_deleted(tmp_path, monkeypatch, audited_folder):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    folder = audited_folder.replace("whole", str(tmp_path / "set"))
    write_folder(Path(folder, "scans"), landscapes(1))
    table = mark_turned(tmp_path / "audits/a/audit.csv", f"{folder}/scans/000.png")
    write_origin(table.parent, folder)
    monkeypatch.chdir(tmp_path)
    run("straighten", table, "--out", "fixed")
    assert list(Path("fixed").rglob("*.png")) == [Path("fixed/scans/000.png")]


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_a_copy_keeps_its_resolution_notes_and_mode_and_no_orientation(tmp_path, save, noise, suffix):
    xmp, exif, notes = b'<x dc:title="Scan" tiff:Orientation="3"/>', Image.Exif(), PngImagePlugin.PngInfo()
    exif[274], exif[272] = 3, "A camera"
    if suffix == "tif":
        exif[700] = xmp
    notes.add_itxt("XML:com.adobe.xmp", xmp)
    notes.add_text("Author", "Zoë")
    original = save(f"a.{suffix}", noise(6, 9, 3), dpi=(600, 300), xmp=xmp, exif=exif, pnginfo=notes)
    original.chmod(0o440)
    run("straighten", mark_turned(tmp_path / "a.csv", original), "--out", tmp_path / "fixed")
    copy = Image.open(file := tmp_path / "fixed" / original.name)
    assert np.round(np.array(copy.info["dpi"], float)).tolist() == [300, 600] and copy.size == (6, 9)
    assert copy.info["xmp"] == xmp.replace(b"3", b"1") and file.stat().st_mode & 0o777 == 0o440
    assert (copy.getexif()[272], copy.getexif().get(274, 1)) == ("A camera", 1)
    assert suffix != "png" or copy.info["Author"] == "Zoë"


def test_sixteen_bit_colour_stays_so(tmp_path, save, noise):
    deep = noise(6, 9, 3).astype(np.uint16) * 201
    original = save("a.png", bytes(imagecodecs.png_encode(deep)))
    run("straighten", mark_turned(tmp_path / "a.csv", original), "--out", tmp_path / "fixed")
    np.testing.assert_array_equal(imagecodecs.png_decode((tmp_path / "fixed/a.png").read_bytes()), np.rot90(deep))


@pytest.mark.parametrize(
    "name", ["=1.png", "a;=1+1.png", "a\t-1.png", 'a;"@b.png', "a;'=1.png", "a\n+1.png", "a,=1.png"]
)
def test_a_name_is_no_formula_under_any_separator_and_is_found_again(tmp_path, save, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    save(name, 10)
    write_origin(Path(), ".")
    write_csv(Path("a.csv"), ["path", "note", "verdict", "fix_degrees"], [[name, name, "turned", 90]])
    for separator in ",;\t":
        rows = csv.reader(io.StringIO(Path("a.csv").read_text()), delimiter=separator)
        assert not [cell for row in rows for cell in row if cell.startswith(("=", "+", "-", "@"))]
    run("straighten", "a.csv", "--out", "fixed")
    assert Path("fixed", name).is_file()
