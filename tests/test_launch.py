"""Slurm's and Google Cloud's commands are stand-ins here, which log their arguments."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rotax.config.keys import checked
from rotax.main import parse_overrides
from rotax.report.tables.render import summary
from rotax.workdir.results import read_runs

LAUNCH = Path(__file__).parents[1] / "launch"
JOB = {"SLURM_JOB_ID": "7", "SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "13", "SLURM_JOB_NODELIST": "node[1-2]",
       "SLURM_JOB_NUM_NODES": "2"}  # fmt: skip


class Site:
    def __init__(self, folder):
        self.folder = folder
        (folder / "bin").mkdir()
        self.fake("srun", 'exec "$@"')
        self.fake("scontrol", "printf 'node1\\nnode2\\n'")
        self.fake("python", "")

    def fake(self, name, body):
        path = self.folder / "bin" / name
        path.write_text(f'#!/usr/bin/env bash\necho "$*" >>"{self.folder}/{name}.log"\n{body}\n')
        path.chmod(0o755)

    def calls(self, name, containing=""):
        log = self.folder / f"{name}.log"
        return [line for line in log.read_text().splitlines() if containing in line] if log.exists() else []

    def start(self, script, *arguments, **variables):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("SLURM_")}
        own = {"PATH": f"{self.folder}/bin:{os.environ['PATH']}", "PYTHON": "", "CLASSES": "", "BUDGET": "", "PORT": ""}
        return subprocess.Popen([LAUNCH / script, *arguments], cwd=self.folder, env=inherited | own | variables)

    def run(self, script, *arguments, **variables):
        return self.start(script, *arguments, **variables).wait(60)


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def settings(call):
    """As rotax would read them, so that a wrong key or value fails."""
    flags = parse_overrides([word for word in call.split() if word.startswith("--config.")])
    return {key: checked(key, value) for key, value in flags.items()}


def test_shellcheck():
    shellcheck = shutil.which("shellcheck", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    subprocess.run([shellcheck, *LAUNCH.glob("*.sh")], check=True)


@pytest.mark.parametrize("script", sorted(path.name for path in LAUNCH.glob("*.sh")))
def test_no_arguments_give_the_usage(site, script, capfd):
    assert site.run(script) == 2
    assert "Usage:" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("command", "key"),
    [
        *((["slurm_array.sh", "cifar10_rai"], key) for key in ("seeds", "data.classes")),
        *((["measure_accelerator.sh"], key) for key in ("data.classes", "method.rotation_aware", "system.platform")),
    ],
)
def test_a_flag_that_the_script_would_override_is_refused(site, capfd, command, key):
    assert site.run(*command, "work", "--config.train.steps=1", f"--config.{key}=1", **JOB) == 2
    assert key in capfd.readouterr().err
    assert not site.calls("python")


@pytest.mark.slow
def test_concurrent_tasks_give_one_complete_table(site, tmp_path):
    """With the method that compiles least, since tasks meet only in the files that they derive from all runs."""
    flags = ["--config.system.platform=cpu", "--config.system.devices=1", "--config.method.name=ocsvm"]
    job = JOB | {"PYTHON": sys.executable, "CLASSES": "2 7"}
    tasks = [
        site.start("slurm_array.sh", "digits_rai:smoke", "work", *flags, **job | {"SLURM_ARRAY_TASK_ID": task})
        for task in "01"
    ]
    assert [task.wait(600) for task in tasks] == [0, 0]
    runs = json.loads((tmp_path / "work" / "results.json").read_text())["runs"]
    assert [(run["normal_class"], run["seed"]) for run in runs] == [("2", 0), ("7", 0)]
    assert runs == read_runs(tmp_path / "work")
    (row,) = [line for line in summary(runs).splitlines() if line.startswith("| ocsvm")]
    assert all(f"{100 * run['metrics']['auroc_fixed']:.1f}" in row for run in runs)


def test_a_task_number_gives_the_class_and_seed(site):
    assert site.run("slurm_array.sh", "cifar10_rai", "work", **JOB) == 0
    assert settings(*site.calls("python")) == {"system.platform": "gpu", "data.classes": "3", "seeds": "1"}


@pytest.mark.parametrize(("script", "job"), [("slurm_array.sh", "7_13"), ("slurm_multi_node.sh", "7")])
@pytest.mark.parametrize(
    ("ending", "status", "requeued"),
    [("exit 143", 143, True), ("kill -TERM $PPID; exit 143", 143, False), ("exit 1", 1, False), ("", 0, False)],
    ids=["warned", "cancelled", "failed", "finished"],
)
def test_only_a_warned_job_requeues_itself(site, script, job, ending, status, requeued):
    site.fake("python", ending)
    assert site.run(script, "cifar10_rai", "work", **JOB) == status
    assert site.calls("scontrol", "requeue") == ([f"requeue {job}"] if requeued else [])


def test_each_node_detects_the_cluster_with_all_its_gpus_and_cpus(site):
    site.fake("python", 'echo "$JAX_LOCAL_DEVICE_IDS $SRUN_CPUS_PER_TASK $JAX_COORDINATOR_PORT" >seen')
    node = {"SLURM_GPUS_ON_NODE": "3", "SLURM_CPUS_PER_TASK": "16", "PORT": "9"}
    assert site.run("slurm_multi_node.sh", "cifar10_rai", "work", **JOB | node) == 0
    assert settings(*site.calls("python"))["system.detect_cluster"]
    assert (site.folder / "seen").read_text() == "0,1,2 16 9\n"
    assert not any("--gpus-per-node" in path.read_text() for path in LAUNCH.glob("slurm*"))


@pytest.mark.parametrize(("ending", "status"), [("sleep 1", 0), ("echo No TPU; exit 2", 1)])
def test_a_tpu_experiment_counts_as_started_only_if_it_still_runs(site, capfd, ending, status):
    site.fake("git", "")
    site.fake("python", ending)
    shutil.copytree(site.folder / "bin", site.folder / "rotax" / ".venv" / "bin")
    worker = 'for word; do [[ $word != *rotax.main* ]] || exec bash -c "${word#--command=}"; done'
    site.fake("gcloud", f'[[ $4 != describe ]] || echo "worker0;worker1"\n{worker}')
    assert site.run("tpu_vm.sh", "name", "zone", "cifar10_rai", SECONDS_TO_WATCH="0.5") == status
    printed = capfd.readouterr().out
    assert ("Started" in printed, "No TPU" in printed) == (not status, bool(status))
    assert settings(*site.calls("python")) == {"system.platform": "tpu", "system.detect_cluster": True}


@pytest.mark.slow
def test_measuring_refuses_a_cpu(site, tmp_path, capfd):
    assert site.run("measure_accelerator.sh", "out", PYTHON=sys.executable) == 2
    assert "no accelerator" in capfd.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("platform", "flags", "budget"), [("tpu", [], "fast"), ("cpu", ["--allow-cpu"], "cpu")])
def test_measuring_goes_on_past_a_failure_and_resumes(site, tmp_path, platform, flags, budget):
    site.fake("python", f"[[ $1 != *encoding.py ]] && echo {platform}")
    assert site.run("measure_accelerator.sh", *flags, "out", CLASSES="ship") == 1
    assert [settings(call) for call in site.calls("python", f"cifar10_rai:{budget}")] == [
        {"system.platform": platform, "data.classes": "ship", "method.rotation_aware": mask, "system.profile": True}
        for mask in (True, False)
    ]
    assert site.calls("python", "waits.py") and (tmp_path / "out" / "table.md").is_file()
    site.fake("python", f"echo {platform}")
    assert site.run("measure_accelerator.sh", *flags, "out", CLASSES="ship") == 0
    assert [len(site.calls("python", f"{name}.py")) for name in ("precision", "encoding")] == [1, 2]
    assert all(Path(call.split()[0]).is_file() for call in site.calls("python", "--json"))
    assert bool(site.calls("python", "--no-pytorch")) == (platform == "tpu")


def test_measuring_ends_when_its_minutes_are_over_and_keeps_what_it_has(site, tmp_path, capfd):
    site.fake("python", "[[ $2 != rotax.main ]] || exec sleep 50; echo gpu")
    # bash takes its clock from SECONDS, which leaves three of the nine minutes' seconds.
    assert site.run("measure_accelerator.sh", "out", MINUTES="9", SECONDS="522") == 0
    assert "9 minutes are over" in capfd.readouterr().err and len(site.calls("python", "rotax.main")) == 1
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"precision.json", "train_step.json"}
