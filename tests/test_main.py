"""The command as a user runs it, in processes of its own."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
import venv
import zipfile

import numpy as np
import pytest

from rotax.export.model_file import load_model

COMMAND = [sys.executable, "-m", "rotax.main"]
LONG_RUN = [
    "--config=digits_rai:smoke",
    "--config.data.classes=4",
    "--config.method.name=rot",
    "--config.train.steps=60",
    "--config.train.optimizer=sgd",
    "--config.train.snapshots=1",
]
SAVING_OFTEN = "--config.system.checkpoint_seconds=0"


def start(workdir, *flags, devices=1):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "no_proxy": "127.0.0.1"}
    command = [*COMMAND, *LONG_RUN, f"--workdir={workdir}", *flags]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=environment)


def finish(process):
    output, log = process.communicate(timeout=240)
    assert process.returncode == 0, log
    return output, log


def wait_for(process, workdir, pattern):
    deadline = time.monotonic() + 240
    while not any(workdir.glob(f"stages/*/checkpoints/{pattern}")):
        if time.monotonic() > deadline:
            process.kill()
        assert process.poll() is None, process.communicate()[1]
        time.sleep(0.002)


def weights(workdir):
    (run,) = json.loads((workdir / "results.json").read_text())["runs"]
    return load_model(workdir / run["dir"] / "model.safetensors").variables["params"]["encoder"]["stem"]["kernel"]


def two_hosts(workdir, *flags):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        cluster = ["--config.system.hosts=2", f"--config.system.coordinator=127.0.0.1:{probe.getsockname()[1]}"]
    folders = (workdir, workdir.with_name("second"))
    return [start(folders[index], *cluster, f"--config.system.host_index={index}", *flags) for index in range(2)]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("unbroken")
    output, _ = finish(start(workdir))
    assert "AUROC, fixed viewpoint" in output and "| rot " in output
    return weights(workdir)


def test_a_killed_run_ends_as_an_unbroken_one(tmp_path, unbroken):
    process = start(tmp_path, SAVING_OFTEN)
    wait_for(process, tmp_path, "[0-9]*[0-9]")
    process.send_signal(signal.SIGTERM)
    assert "same command" in process.communicate()[1] and process.returncode == 128 + signal.SIGTERM

    process = start(tmp_path, SAVING_OFTEN)
    wait_for(process, tmp_path, "*tmp*")
    process.kill()
    process.communicate()

    assert "Resuming" in finish(start(tmp_path))[1]
    np.testing.assert_array_equal(weights(tmp_path), unbroken)


@pytest.mark.slow
def test_two_hosts_give_one_host_s_result_and_the_first_writes_it(tmp_path, unbroken):
    first, second = map(finish, two_hosts(tmp_path / "first"))
    assert "on 2 device(s)" in first[1] and "AUROC" in first[0] and "AUROC" not in second[0]
    assert not (tmp_path / "second").exists()
    np.testing.assert_allclose(weights(tmp_path / "first"), unbroken, atol=1e-4)


@pytest.mark.slow
def test_one_host_resumes_after_the_other_is_killed(tmp_path, unbroken):
    first, second = two_hosts(workdir := tmp_path / "first", SAVING_OFTEN)
    wait_for(first, workdir, "[0-9]*[0-9]")
    for process in (second, first):
        process.kill()
        process.communicate()
    assert "Resuming" in finish(start(workdir))[1]
    np.testing.assert_allclose(weights(workdir), unbroken, atol=1e-4)


@pytest.mark.slow
def test_two_hosts_finish_a_run_under_the_recipe_that_it_began_with(tmp_path):
    process = start(workdir := tmp_path / "first", SAVING_OFTEN, "--config.train.momentum=0.5")
    wait_for(process, workdir, "[0-9]*[0-9]")
    process.kill()
    process.communicate()
    (plan_file,) = workdir.glob("runs/*/plan.json")
    begun = json.loads(plan_file.read_text())
    del begun["overrides"]["train.momentum"]  # As if that had been the recipe's.
    plan_file.write_text(json.dumps(begun))
    assert all("train.momentum=0.5" in finish(host)[1] for host in two_hosts(workdir))
    assert [run["dir"] for run in json.loads((workdir / "results.json").read_text())["runs"]] == [begun["dir"]]


@pytest.mark.slow
def test_a_signal_to_the_second_host_stops_both(tmp_path):
    hosts = two_hosts(workdir := tmp_path / "first", SAVING_OFTEN, "--config.train.steps=100000")
    try:
        wait_for(hosts[0], workdir, "[0-9]*[0-9]")
        hosts[1].send_signal(signal.SIGTERM)
        for process in hosts:
            assert "same command" in process.communicate(timeout=120)[1] and process.returncode == 128 + signal.SIGTERM
    finally:
        for process in hosts:
            process.kill()


def test_the_wheel_ships_its_configs_and_mistakes_end_with_status_two(tmp_path, request):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", str(tmp_path)]
    subprocess.run(build, cwd=request.config.rootpath, check=True, capture_output=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path)
    assert {"page.html", "page.css", "published.csv", "digits_rai.py"} <= {path.name for path in tmp_path.rglob("*")}
    command = [*COMMAND, "--config=digits_rai", "--config.train.epoch=1"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 2 and "train.epochs" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.slow
def test_the_first_run_shows_the_idea_in_40_lines_with_its_libraries_on_a_pth_path(tmp_path, request):
    venv.create(tmp_path / "env")
    (site_packages,) = tmp_path.glob("env/lib/*/site-packages")
    places = [str(request.config.rootpath), *filter(None, sys.path)]
    (site_packages / "elsewhere.pth").write_text("\n".join(places))
    # The suite's switches for quick compiling change the rounding, and this is to be the run that a user gets.
    left_out = ("PYTHONPATH", "JAX_DISABLE_MOST_OPTIMIZATIONS", "XLA_FLAGS")
    environment = {name: value for name, value in os.environ.items() if name not in left_out}
    result = subprocess.run(
        [tmp_path / "env" / "bin" / "python", "-m", "rotax.main", "--config=digits_rai"],
        cwd=tmp_path,
        env=environment | {"JAX_NUM_CPU_DEVICES": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    lines = result.stdout.splitlines()
    assert result.returncode == 0, result.stdout
    # A slow machine adds a line of progress every ten seconds.
    assert len([line for line in lines if not re.search(r": \d+/\d+ \w+, .* left", line)]) <= 40, result.stdout
    titles = [line for line in lines if line.startswith("###")]
    assert titles == ["### digits: which turns each class tolerates", "### digits: AUROC, fixed viewpoint"]
    assert lines[-1].startswith("Report: ") and lines[-1].endswith("runs/digits_rai-cpu/report.html")
    runs = json.loads((tmp_path / "runs" / "digits_rai-cpu" / "results.json").read_text())["runs"]
    upside_down = {run["normal_class"]: run["preserved"]["180"] for run in runs}
    assert upside_down["4"] + 0.05 < min(upside_down["0"], upside_down["8"])
    assert all(run["metrics"]["auroc_fixed"] > 0.9 for run in runs)
