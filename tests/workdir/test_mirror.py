"""Workdirs at URLs, on fsspec's in-memory and local stores."""

import itertools
import json
import os
import re
import shutil
import threading
import uuid
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import rotax
from rotax.cli import main
from rotax.errors import RunError, UserError
from rotax.system.files import as_url, is_url
from rotax.training import devices
from rotax.training.journal import Journal
from rotax.workdir import mirror
from rotax.workdir.identity import Identity
from rotax.workdir.redo import set_aside
from rotax.workdir.stage_store import StageStore
from tests.pictures import landscapes

RUN = {"data.classes": "4", "method.name": "rot", "system.devices": 1}
SEAL, HISTORY = "_CHECKPOINT_METADATA", "stages/a/history.json"


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    """Calling it replaces the machine by a bare one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(mirror.platformdirs, "user_cache_path", lambda _: tmp_path / "cache")
    monkeypatch.setattr("rotax.experiments.runner.write_report", lambda _: None)
    return lambda: shutil.rmtree(tmp_path / "cache")


@pytest.fixture(params=["memory", "file"])
def url(request, tmp_path):
    """With brackets, which fsspec takes for a pattern wherever it can."""
    return f"memory://{uuid.uuid4().hex}/work[1]" if request.param == "memory" else f"file://{tmp_path}/store[1]"


@pytest.fixture
def first(url, tmp_path):
    return mirror.Mirror(tmp_path / "first", url)


@pytest.fixture
def second(url, tmp_path):
    return mirror.Mirror(tmp_path / "second", url)


def stored(place):
    store, root = fsspec.url_to_fs(str(place))
    return {
        name.removeprefix(f"{root}/"): store.cat_file(name)
        for name in store.find(root)
        if "/." not in name[len(root) :]
    }


def checkpoint(step, content=b"new"):
    return {f"stages/a/checkpoints/{step}/{name}": content for name in (SEAL, "state/a", "state/b")}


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
    monkeypatch.setattr(devices, "trains_faster_in_bfloat16", lambda device: True)
    (resumed,) = rotax.run_experiment("digits_rai:smoke", Path(url), RUN)
    log = capsys.readouterr().err
    assert "from step 2" in log and "system.precision=float32" in log
    assert (resumed["dir"], resumed["metrics"]) == (unbroken["dir"], unbroken["metrics"])

    machine()
    main(["table", url])
    assert f"{100 * resumed['metrics']['auroc_fixed']:.1f}" in capsys.readouterr().out
    assert rotax.evaluate(url)[0]["metrics"]["auroc_fixed"] == resumed["metrics"]["auroc_fixed"]
    assert {path.name for path in tmp_path.iterdir()} == {"cache", "drive", "local"}


@pytest.mark.parametrize("url", ["memory"], indirect=True)
def test_a_store_that_fails_later_is_not_reported_as_keeping_the_work(url, monkeypatch, capsys):
    def refuse(*_):
        raise FileNotFoundError("404")

    run = RUN | {"system.mirror": url}
    with monkeypatch.context() as patched, pytest.raises(RunError, match=f"{re.escape(url)}.*404"):
        patched.setattr(MemoryFileSystem, "put_file", refuse)
        rotax.run_experiment("digits_rai:smoke", "local", run)
    assert "is kept at" not in capsys.readouterr().err
    (finished,) = rotax.run_experiment("digits_rai:smoke", "local", run)
    log = capsys.readouterr().err
    assert "already finished" in log and "is kept at" in log
    assert stored(url) == stored("local") and f"{finished['dir']}/run.json" in stored(url)


@pytest.mark.parametrize("url", ["memory"], indirect=True)
def test_redo_reaches_the_store_from_a_bare_machine(url, machine):
    (first,) = rotax.run_experiment("digits_rai:smoke", url, RUN)
    before = {name: content for name, content in stored(url).items() if "/" in name}
    machine()
    (second,) = rotax.run_experiment("digits_rai:smoke", url, RUN, redo=True)
    after = stored(url)
    assert {name.split("/", 2)[2]: after[name] for name in after if name.startswith("set_aside/")} == before
    assert json.loads(after[f"{first['dir']}/run.json"]) == second
    seals = [name for name in before if name.endswith(SEAL)]
    assert seals and all(after[name] != before[name] for name in seals)


def test_progress_and_dropped_checkpoints_reach_another_machine(url, first, second):
    write(first.folder, checkpoint(1) | {"runs/r/plan.json": b"1", "runs/r/.lock": b"", HISTORY: b"1"})
    first.push()
    second.pull()
    assert stored(second.folder) == stored(url) == stored(first.folder) != {}
    shutil.rmtree(first.folder)
    newer = checkpoint(10) | {"runs/r/run.json": b"2", "runs/r/é [1].csv": b"x", HISTORY: b"2"}
    write(first.folder, newer)
    first.push()
    write(second.folder, other := {"runs/other/run.json": b"4"})
    second.push()
    second.pull()
    assert stored(url) == stored(second.folder) == newer | other
    assert [path.name for path in (second.folder / "stages/a/checkpoints").iterdir()] == ["10"]


@pytest.mark.parametrize(
    ("older", "newer"),
    [
        (checkpoint(9) | {HISTORY: b"old"}, checkpoint(10) | {HISTORY: b"new"}),
        ({"runs/r/plan.json": b"1", "runs/r/x": b"old"}, {"runs/r/run.json": b"1", "runs/r/x": b"new"}),
        ({"runs/r/run.json": b"old"}, {"runs/r/run.json": b"marked as edited"}),
        ({"results.json": b"old"}, {"results.json": b"new"}),
        (checkpoint(9), checkpoint(1) | {"stages/a/redone-1": b""}),
    ],
)
def test_a_pull_never_replaces_newer_local_work(url, first, second, older, newer):
    write(first.folder, older)
    first.push()
    write(second.folder, newer)
    second.pull()
    assert stored(second.folder) == newer
    second.push()
    assert stored(url) == newer


def test_work_behind_a_link_is_seen(url, first, tmp_path):
    write(first.folder, files := checkpoint(1))
    (first.folder / "stages").rename(tmp_path / "big_disk")
    (first.folder / "stages").symlink_to(tmp_path / "big_disk")
    first.push()
    assert stored(url) == files


def test_two_machines_checkpoints_of_one_step_are_not_mixed(url, first, second):
    write(first.folder, files := checkpoint(1, b"first") | {"stages/a/checkpoints/1/state/own": b""})
    write(second.folder, checkpoint(1, b"the second"))
    first.push()
    second.push()
    assert stored(url) == files


def test_a_machine_that_missed_a_redo_neither_undoes_it_nor_loses_its_own_work(url, first, second):
    write(first.folder, checkpoint(5))
    first.push()
    second.pull()
    write(second.folder, checkpoint(6))
    set_aside(first.folder / "stages/a", first.folder / "set_aside" / "1")
    write(first.folder, checkpoint(1))
    first.push()
    second.push()
    second.pull_records()
    second.pull(lambda name: name.startswith("stages/"))
    assert stored(url) == stored(first.folder)
    earlier = {f"set_aside/1/{name}": content for name, content in (checkpoint(5) | checkpoint(6)).items()}
    assert stored(second.folder) == checkpoint(1) | {"stages/a/redone-1": b""} | earlier


@pytest.mark.parametrize("redone", [False, True])
def test_a_push_cut_short_anywhere_leaves_only_whole_work_and_is_made_up_for(redone, tmp_path, monkeypatch):
    earlier, later = checkpoint(1, b"old") | checkpoint(2, b"old"), checkpoint(2, b"old") | checkpoint(3)
    if redone:
        later = checkpoint(2) | {"stages/a/redone-1": b""}
    for allowed in itertools.count():
        url, requests = f"memory://{uuid.uuid4().hex}", itertools.count()
        first, second = (mirror.Mirror(tmp_path / f"{name}{allowed}", url) for name in "ab")
        write(first.folder, earlier)
        first.push()
        shutil.rmtree(first.folder)
        write(first.folder, later)

        def failing(real, requests=requests, allowed=allowed):
            return lambda *arguments: real(*arguments) if next(requests) < allowed else 1 / 0

        with monkeypatch.context() as patched:
            for name in ("put_file", "rm_file"):
                patched.setattr(MemoryFileSystem, name, failing(getattr(MemoryFileSystem, name)))
            first.push_or_warn()
        second.pull()
        pulled = stored(second.folder)
        for folder in second.folder.glob("stages/a/checkpoints/*"):
            is_new = folder.name == "3" or "stages/a/redone-1" in pulled
            assert checkpoint(folder.name, b"new" if is_new else b"old").items() <= pulled.items()
        first.push()
        second.pull()
        assert later.items() <= stored(second.folder).items()
        if next(requests) <= allowed:
            break
    assert allowed > 6


def test_a_checkpoint_that_training_drops_during_its_upload_still_arrives(tmp_path, monkeypatch):
    copy, real_put = mirror.Mirror(tmp_path / "mine", f"memory://{uuid.uuid4().hex}"), MemoryFileSystem.put_file
    write(copy.folder, checkpoint(1))

    def put_file(*arguments):
        shutil.rmtree(copy.folder / "stages", ignore_errors=True)
        real_put(*arguments)

    monkeypatch.setattr(MemoryFileSystem, "put_file", put_file)
    copy.push()
    assert stored(copy.url) == checkpoint(1)


def test_training_does_not_wait_for_the_store(tmp_path, monkeypatch):
    pushing, trained, pushers = threading.Event(), threading.Event(), []

    def push(_):
        pushers.append(threading.current_thread())
        pushing.set()
        assert trained.wait(60)

    monkeypatch.setattr(mirror.Mirror, "push", push)
    system = SimpleNamespace(checkpoint_seconds=0)
    with StageStore(system, 0, tmp_path, mirror=mirror.Mirror(tmp_path, "memory://empty")).stage(
        "a", Identity(dict, {}, [])
    ):
        assert pushing.wait(60)
        trained.set()
    assert pushers[0] != pushers[-1] == threading.current_thread()


def test_folder_markers_and_names_outside_the_workdir_are_passed_over(tmp_path, monkeypatch):
    copy = mirror.Mirror(tmp_path / "mine", f"memory://{uuid.uuid4().hex}")
    store, root = fsspec.url_to_fs(copy.url)
    store.pipe_file(f"{root}/runs/r/run.json", b"1")
    names = ["", "runs/", "runs/r/", "runs/r/run.json", "../outside", f"{tmp_path}/outside"]
    with monkeypatch.context() as patched:
        patched.setattr(MemoryFileSystem, "find", lambda *_, **__: {f"{root}/{name}": {"size": 1} for name in names})
        copy.pull()
    assert stored(tmp_path) == {"mine/runs/r/run.json": b"1"}


def test_a_drive_that_is_not_mounted_is_never_made(tmp_path):
    drive = tmp_path / "drive"
    with pytest.raises(UserError, match=f"{drive}/work: FileNotFoundError"):
        rotax.run_experiment("digits_rai:smoke", "local", RUN | {"system.mirror": drive / "work"})
    drive.mkdir()
    folder, copy = mirror.open_workdir("local", str(drive / "work"))
    copy.check_writable()
    shutil.rmtree(drive)
    write(folder, checkpoint(1))
    with pytest.raises(RunError, match="FileNotFoundError"):
        copy.push()
    assert not drive.exists()


def test_a_drive_that_goes_during_a_push_is_not_made_again(tmp_path, monkeypatch):
    copy, real_get = mirror.Mirror(tmp_path / "mine", str(tmp_path / "drive")), mirror._Side.get
    write(copy.folder, checkpoint(1))
    monkeypatch.setattr(mirror._Side, "get", lambda *given: real_get(*given) or shutil.rmtree(copy.url))
    with pytest.raises(RunError, match="FileNotFoundError"):
        copy.push()
    assert not (tmp_path / "drive").exists()


def test_a_drive_that_cannot_be_listed_does_not_pass_for_an_empty_one(tmp_path, monkeypatch):
    copy, real_scandir = mirror.Mirror(tmp_path / "mine", str(tmp_path / "drive")), os.scandir
    write(copy.folder, checkpoint(1))
    copy.push()

    def scandir(folder):
        if str(folder).endswith("drive/stages"):
            raise OSError("Input/output error")
        return real_scandir(folder)

    monkeypatch.setattr(os, "scandir", scandir)
    for copying in (copy.push, copy.pull):
        with pytest.raises(RunError, match="Input/output error"):
            copying()


def test_a_mistyped_bucket_is_never_made():
    store = mock.Mock(**{"exists.return_value": False, "pipe_file.side_effect": FileNotFoundError})
    with pytest.raises(FileNotFoundError):
        mirror._Side(store, "typo").try_writing()
    store.mkdir.assert_not_called()


def test_an_emptied_store_takes_nothing_from_the_local_folder_and_is_read_as_empty(url):
    folder, copy = mirror.open_workdir(url)
    write(folder, files := {"runs/r/run.json": b"1"})
    copy.push()
    store, root = fsspec.url_to_fs(url)
    store.rm_file(f"{root}/runs/r/run.json")
    with pytest.raises(UserError, match="no workdir at"), mirror.readable_workdir(url, lambda name: True):
        pass
    copy.pull()
    copy.push()
    with mirror.readable_workdir(url, lambda name: True) as fetched:
        assert stored(fetched) == files
    assert not fetched.exists()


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
