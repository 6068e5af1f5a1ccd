import json
import shutil
import threading

import pytest

from rotax.errors import UserError
from rotax.report.tables.series import into_series
from rotax.workdir import results
from rotax.workdir.results import read_runs, write_results
from tests.experiments.made_up_runs import made_up_run, store


def test_results_json_is_derived_in_a_stable_order_and_is_enough_alone(tmp_path):
    runs = [made_up_run(index=index) for index in range(3)]
    for run in reversed(runs):
        store(tmp_path, run)
    (tmp_path / "runs/unfinished").mkdir()
    write_results(tmp_path)
    assert json.loads((tmp_path / "results.json").read_text()) == {"format": 2, "runs": runs}
    shutil.rmtree(tmp_path / "runs")
    assert read_runs(tmp_path) == runs


def test_a_run_that_finishes_during_a_write_is_not_lost(tmp_path, monkeypatch):
    store(tmp_path, made_up_run())
    other, is_waiting = threading.Thread(target=write_results, args=[tmp_path]), threading.Event()

    def read_while_another_finishes(workdir):
        runs = read_runs(workdir)
        if len(runs) == 1:
            store(tmp_path, made_up_run(seed=1))
            other.start()
            assert is_waiting.wait(60)
        return runs

    monkeypatch.setattr("rotax.system.files.say", lambda _: is_waiting.set())
    monkeypatch.setattr(results, "read_runs", read_while_another_finishes)
    write_results(tmp_path)
    other.join()
    assert len(json.loads((tmp_path / "results.json").read_text())["runs"]) == 2


def test_a_missing_or_empty_workdir_is_refused(tmp_path):
    with pytest.raises(UserError, match="is not a folder"):
        read_runs(tmp_path / "missing")
    with pytest.raises(UserError, match="no finished run"):
        read_runs(tmp_path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"format": 1, "ta', "is damaged"),
        (b"\xff\x00\xfe", "is damaged"),
        (b"[]", "is damaged: it states no format"),
        (b'{"format": 1}', "is damaged: a run has no valid 'task'"),
        (b'{"format": 1, "seconds": NaN}', "is damaged: it holds NaN"),
        (b'{"format": 3}', "has format 3.*Upgrade rotax"),
    ],
)
def test_a_bad_record_is_named(tmp_path, content, message):
    (store(tmp_path, made_up_run()) / "run.json").write_bytes(content)
    with pytest.raises(UserError, match=f"run.json {message}"):
        read_runs(tmp_path)


@pytest.mark.parametrize(
    ("difference", "caveat"),
    [
        ({"budget": "cpu"}, "cpu budget"),
        ({"subset": True}, "subset of the data"),
        ({"outside_data": True}, "outside data"),
        ({"overrides": {"train.epochs": 3}}, "train.epochs=3"),
        ({"config": {"train.momentum": 0.1}}, "train.momentum=0.1"),
        ({"rotax_code": "older", "versions": {"rotax": "0.1.0"}}, "rotax 0.1.0"),
        ({"rotax_code": "edited"}, "rotax_code=edited"),
        ({"counts": {"train": 5000, "test": 99}}, "counts=5000+99"),
    ],
)
def test_different_settings_are_never_seeds_of_each_other(difference, caveat):
    series = into_series([made_up_run(), made_up_run(seed=1, **difference)])
    assert sorted(caveat in one.caveats() for one in series) == [False, True]


def test_a_benchmark_is_the_same_wherever_it_lies_but_a_folder_is_not():
    def datasets(name):
        runs = [made_up_run(dataset=name, seed=seed, config={"data.dir": f"/{seed}"}) for seed in (0, 1)]
        return [one.benchmark for one in into_series(runs)]

    assert datasets("cifar10") == ["cifar10"]
    assert datasets("folder") == ["folder /0", "folder /1"]
