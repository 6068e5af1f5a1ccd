"""Workdirs at URLs, on fsspec's in-memory and local stores."""

import shutil
import uuid
from pathlib import Path

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import rotax
from rotax.cli import main
from rotax.errors import UserError
from rotax.system.files import as_url, is_url
from rotax.training.journal import Journal
from rotax.workdir import mirror, precision
from tests.pictures import landscapes

RUN = {"data.classes": "4", "method.name": "rot", "system.devices": 1}
STEP = "stages/a/checkpoints/2"


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    """Calling it replaces the machine by a bare one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(mirror.platformdirs, "user_cache_path", lambda _: tmp_path / "cache")
    monkeypatch.setattr("rotax.experiments.runner.write_report", lambda _: None)
    return lambda: shutil.rmtree(tmp_path / "cache")


@pytest.fixture(params=["memory", "file"])
def url(request, tmp_path):
    return f"memory://{uuid.uuid4().hex}/work" if request.param == "memory" else (tmp_path / "store").as_uri()


def stored(url):
    store, root = fsspec.url_to_fs(url)
    return {name.removeprefix(f"{root}/"): store.cat_file(name) for name in store.find(root)}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def test_a_pre_empted_run_resumes_on_a_bare_machine_in_its_own_precision(machine, tmp_path, monkeypatch, capsys):
    url, real_save = f"memory://{uuid.uuid4().hex}/work", Journal.save
    (unbroken,) = rotax.run_experiment("digits_rai:smoke", "local", RUN | {"system.mirror": tmp_path / "drive"})
    assert (tmp_path / "drive" / unbroken["dir"] / "run.json").exists()

    def save_and_die(*arguments):
        real_save(*arguments)
        raise SystemExit

    with monkeypatch.context() as patched, pytest.raises(SystemExit):
        patched.setattr(Journal, "save", save_and_die)
        rotax.run_experiment("digits_rai:smoke", url, RUN)
    machine()
    monkeypatch.setattr(precision, "trains_faster_in_bfloat16", lambda device: True)
    (resumed,) = rotax.run_experiment("digits_rai:smoke", Path(url), RUN)
    log = capsys.readouterr().err
    assert "from step 2" in log and "begun in float32" in log
    assert (resumed["dir"], resumed["metrics"]) == (unbroken["dir"], unbroken["metrics"])

    machine()
    main(["table", url])
    assert f"{100 * resumed['metrics']['auroc_fixed']:.1f}" in capsys.readouterr().out
    assert rotax.evaluate(url)[0]["metrics"]["auroc_fixed"] == resumed["metrics"]["auroc_fixed"]
    assert {path.name for path in tmp_path.iterdir()} == {"cache", "drive", "local"}


def test_changes_and_removals_reach_the_store_and_another_machine(url, tmp_path):
    first, second = (mirror.Mirror(tmp_path / name, url, is_home=True) for name in ("first", "second"))
    kept = {"runs/r/run.json": b"1", "runs/r/é [1].csv": b"x"}
    write(first.folder, kept | {f"{STEP}/state/d": b"2", f"{STEP}/_CHECKPOINT_METADATA": b"", "runs/r/.lock": b""})
    first.push()
    second.pull()
    assert (second.folder / STEP / "state" / "d").read_bytes() == b"2"
    shutil.rmtree(first.folder / STEP)
    write(first.folder, {"runs/r/run.json": b"3"})
    first.push()
    write(second.folder, {"runs/other/run.json": b"4"})
    second.push()
    second.pull()
    assert stored(url) == kept | {"runs/r/run.json": b"3", "runs/other/run.json": b"4"}
    assert (second.folder / "runs/r/run.json").read_bytes() == b"3" and not (second.folder / STEP).exists()


def test_a_checkpoint_that_was_half_copied_does_not_count(tmp_path, monkeypatch, capsys):
    url, real_put = f"memory://{uuid.uuid4().hex}", MemoryFileSystem.put_file
    first, second = (mirror.Mirror(tmp_path / name, url, is_home=True) for name in ("first", "second"))
    write(first.folder, {f"{STEP}/_CHECKPOINT_METADATA": b"", f"{STEP}/state/a": b"1", f"{STEP}/state/b": b"2"})
    failures = iter([None, ConnectionError("reset")])

    def put_file(*arguments):
        if failure := next(failures, None):
            raise failure
        real_put(*arguments)

    monkeypatch.setattr(MemoryFileSystem, "put_file", put_file)
    first.push_or_warn()
    second.pull()
    assert "Warning: Could not reach" in capsys.readouterr().err and not (second.folder / STEP).exists()
    first.push()
    second.pull()
    assert len(list((second.folder / STEP / "state").iterdir())) == 2


def test_an_emptied_mirror_takes_nothing_from_the_user_s_folder(url, tmp_path):
    folder, copy = mirror.open_workdir(tmp_path / "mine", url)
    write(folder, files := {"runs/r/run.json": b"1"})
    copy.push()
    store, root = fsspec.url_to_fs(url)
    store.rm(root, recursive=True)
    copy.pull()
    copy.push()
    assert stored(url) == files


@pytest.mark.parametrize("place", ["gs://bucket/a", Path("gs://bucket/a"), "file:///tmp/a", Path("file:///tmp/a")])
def test_a_url_survives_pathlib(place):
    assert is_url(place) and as_url(place) in ("gs://bucket/a", "file:///tmp/a")
    assert not any(map(is_url, ["C:/runs", "runs/gs://a", "12:30", "./gs:/a", "cifar10_rai:cpu"]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rotax.run_experiment("digits_rai", "nosuch://a"), "Cannot use nosuch://a"),
        (lambda: rotax.run_experiment("digits_rai", "a", {"system.mirror": "a/b"}), "one within the other"),
        (lambda: rotax.run_experiment("digits_rai", "a", {"data.dir": "memory://a"}), "is a URL"),
        (lambda: rotax.run_experiment("memory://a/config.py"), "is a URL"),
        (lambda: rotax.evaluate("memory://nothing-here"), "no workdir at"),
        (lambda: rotax.load("memory://a"), "is a URL"),
        (lambda: rotax.Detector().fit("memory://a"), "is a URL"),
        (lambda: rotax.Detector(weights="memory://a").fit(landscapes(20)), "is a URL"),
    ],
)
def test_no_url_is_taken_for_a_path(call, message, tmp_path):
    with pytest.raises(UserError, match=message):
        call()
    assert not list(tmp_path.glob("*:"))
