import csv
import json
import os
import shlex
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import rotax
from rotax.config.catalogue import METHODS
from rotax.config.planning import make_plan
from rotax.errors import UserError
from rotax.plugin.registration import load_file
from rotax.plugin.trial import try_plugin
from rotax.report.tables.render import render
from rotax.training.journal import Journal
from rotax.workdir.results import read_runs
from tests.manual import ROOT, examples
from tests.pictures import landscapes, textures, write_folder

ONE = {"data.classes": "4", "system.devices": 1, "method.name": "upside_down"}


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    monkeypatch.setattr("rotax.experiments.runner.write_report", lambda _: None)


def run(workdir, settings=None, **options):
    (record,) = rotax.run_experiment("digits_rai:smoke", workdir, ONE | (settings or {}), **options)
    return record


def normality(workdir, record):
    with (workdir / record["dir"] / "test_scores.csv").open() as file:
        return [float(row["normality"]) for row in csv.DictReader(file)]


@pytest.mark.slow
def test_the_manual_s_commands_run_from_a_wheel_outside_the_checkout(tmp_path, write_plugin):
    """Only the budget is lowered. The wheel is unpacked ahead of whatever is installed."""
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", str(tmp_path)]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    write_plugin()
    write_folder(tmp_path / "good", landscapes(40))
    write_folder(tmp_path / "new", np.concatenate([landscapes(6, seed=1), textures(3)]))

    def shell(line):
        line = line.replace("--config=digits_rai", "--config=digits_rai:smoke --config.data.classes=4")
        line = line.replace("rotax fit", "rotax fit --budget smoke --image-size 16")
        program, *words = shlex.split(line)
        command = [sys.executable, *(["-m", "rotax.cli"] if program == "rotax" else []), *words]
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "JAX_NUM_CPU_DEVICES": "1"}
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    assert shell("python -c 'import rotax; print(rotax.__file__)'").stdout.startswith(str(tmp_path / "site"))
    results = [shell(line) for line in examples("adding-a-method.md", "sh")[0].splitlines()]
    assert [result.returncode for result in results] == [0] * 5, [result.stderr for result in results]
    table, evaluated, _, scored, _ = (result.stdout for result in results)
    (finished,) = json.loads((tmp_path / "runs" / "mine" / "results.json").read_text())["runs"]
    assert "method.smoothing=0.2" in table and finished["plugin"] == "upside_down.py"
    assert json.loads(evaluated)["runs"][0]["metrics"]["auroc_fixed"] == finished["metrics"]["auroc_fixed"]
    assert scored.count(",ok,") == 9 and (tmp_path / "mine.jaxexport").stat().st_size

    for refusal in (lambda: rotax.load(tmp_path / "mine.rotax"), lambda: rotax.evaluate(tmp_path / "runs" / "mine")):
        with pytest.raises(UserError, match=r"needs the plug-in upside_down\.py"):
            refusal()
    load_file(tmp_path / "upside_down.py")
    assert rotax.load(tmp_path / "mine.rotax").options == {"smoothing": 0.2}


def test_a_plug_in_learns_and_resumes_and_its_options_name_its_training(tmp_path, write_plugin, monkeypatch, capsys):
    load_file(write_plugin())
    longer = {"train.steps": 200, "data.max_train": 0, "data.max_test": 200}
    unbroken = run(tmp_path / "a", longer)
    assert unbroken["metrics"]["auroc_fixed"] > 0.75

    def save_and_stop(*arguments, save=Journal.save):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(Journal, "save", save_and_stop)
        run(tmp_path / "b", longer)
    resumed = run(tmp_path / "b", longer)
    assert "Resuming" in capsys.readouterr().err and resumed["warnings"] == []
    assert normality(tmp_path / "b", resumed) == normality(tmp_path / "a", unbroken)

    load_file(write_plugin(("float = 0.1", "float = 0.0")))
    other_default = run(tmp_path / "a", longer)
    assert other_default["stages"] != unbroken["stages"] and other_default["dir"] != unbroken["dir"]


@pytest.mark.slow
def test_an_edited_method_never_serves_its_old_figure_in_silence(tmp_path, write_plugin, capsys):
    workdir = tmp_path / "work"
    load_file(write_plugin())
    first = run(workdir)
    old_scores = normality(workdir, first)

    load_file(
        write_plugin(("The probability of the right answer", "Reworded"), ("def views", "# A remark.\ndef views"))
    )
    assert run(workdir) == first and "Warning" not in capsys.readouterr().err

    load_file(write_plugin(("trace(axis1=1, axis2=2)", "trace(axis1=1, axis2=2) ** 2")))
    assert run(workdir)["changed_code"] == "upside_down.py" and "upside_down.py" in capsys.readouterr().err
    assert "made by earlier code" in render(read_runs(workdir))

    load_file(write_plugin())
    assert run(workdir) == first

    load_file(write_plugin(("targets).mean()", "targets).max()")))
    assert run(workdir)["changed_code"] == "upside_down.py"
    reusing = run(workdir, {"score.search": "quarter-turns"})
    assert reusing["earlier_code"] and "--redo" in reusing["warnings"][0]

    redone = run(workdir, redo=True)
    assert redone["dir"] == first["dir"] and "changed_code" not in redone
    assert normality(workdir, redone) != old_scores and run(workdir) == redone
    (aside,) = (workdir / "set_aside").iterdir()
    assert normality(aside, first) == old_scores and (aside / first["stages"][0]["dir"] / "checkpoints").is_dir()


def test_a_loss_may_need_its_whole_batch_and_the_registering_file_is_the_plug_in(write_plugin):
    hardest = ("targets).mean()", "targets).ravel().sort()[-24:].reshape(24).mean()")
    wrapped = ('"upside_down", build, recipes=recipes', '"upside_down", functools.partial(build)')
    load_file(write_plugin(hardest, wrapped, ("import dataclasses", "import dataclasses\nimport functools")))
    plan = make_plan({"method.name": "upside_down", "budget": "cpu", "network.width": 4, "train.batch_size": 12})
    try_plugin(plan, landscapes(12, side=8))
    assert METHODS["upside_down"].plugin == "upside_down.py" and plan.method.train.steps == 500


def test_a_plug_in_never_gets_the_network_of_a_built_in_phase_of_the_same_name(write_plugin):
    load_file(write_plugin())
    shared = {"budget": "smoke", "train.epochs": 1}
    mine, built_in = (make_plan(shared, {"method.name": name}) for name in ("upside_down", "simclr"))
    assert mine.training_identity["method.name"] == "upside_down" and "method.name" not in built_in.training_identity


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rotax.register_method", "(lambda *_, **__: 0)", "registers no method"),
        ('method("upside_down"', 'method("csi"', "built-in method"),
        ('method("upside_down"', 'method("upside down"', "letters, digits"),
        ("(frozen=True)", "", r"frozen=True"),
        ("smoothing: float = 0.1", "smoothing: float", "needs a default"),
        ("smoothing: float = 0.1", "smoothing: float = 1", r"as 1\.0"),
        ("smoothing: float = 0.1", "name: str = 'a'", "key of rotax's own"),
        ('"cpu": {', '"gpu": {', "Unknown budget 'gpu'"),
        ('"train.epochs"', '"train.epoch"', "Did you mean 'train.epochs'"),
        ("Method((phase,),", "Method(phase,", r"must build a Method"),
        ("Method((phase,),", "Method((),", "trains=False"),
        ('{"loss": optax', '{"error": optax', 'key "loss"'),
        ("targets).mean()", "targets)", r"shape \(8, 2\)"),
        ("axis2=2)", "axis2=2).sum()", r"score of upside_down\.py has shape \(\)"),
    ],
)
def test_a_bad_plug_in_is_refused_with_the_cause_before_any_training(tmp_path, write_plugin, old, new, message):
    with pytest.raises(UserError, match=message):
        load_file(write_plugin((old, new)))
        run(tmp_path / "work")
    assert not (tmp_path / "work").exists()


def test_options_are_typed_and_belong_to_their_method(write_plugin):
    load_file(write_plugin())
    plan = make_plan({"method.name": "upside_down", "method.smoothing": "-0.5"})
    assert plan.method.options == METHODS["upside_down"].options(-0.5)
    with pytest.raises(UserError, match=r"method\.smoothing must be a number, not 'much'"):
        make_plan({"method.name": "upside_down", "method.smoothing": "much"})
    with pytest.raises(UserError, match="Unknown config key"):
        make_plan({"method.name": "csi", "method.smoothing": 0.2})
    with pytest.raises(UserError, match="has no option 'smooth'"):
        rotax.Detector(method="upside_down", options={"smooth": 0.2}).fit(landscapes(30))


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        ("import optax", "import optox", ModuleNotFoundError),
        ("settings.network)", "settings.net)", AttributeError),
        ('labels["flipped"], 2', 'labels["flip"], 2', KeyError),
        ('features["logits"]', 'features["logit"]', KeyError),
    ],
)
def test_a_plug_in_s_own_error_keeps_its_traceback_and_comes_before_any_training(
    tmp_path, write_plugin, old, new, error
):
    with pytest.raises(error) as raised:
        load_file(write_plugin((old, new)))
        run(tmp_path / "work")
    assert any(entry.path.name == "upside_down.py" for entry in raised.traceback)
    assert not (tmp_path / "work" / "stages").exists()


def test_an_edit_to_a_module_beside_the_plug_in_is_noticed(write_plugin, monkeypatch):
    plugin = write_plugin(("import optax", "import optax\nimport my_helper"))
    digests = []
    for power in (1, 22):
        plugin.with_name("my_helper.py").write_text(f"POWER = {power}")
        monkeypatch.syspath_prepend(plugin.parent)
        load_file(plugin)
        del sys.modules["my_helper"]
        digests.append(METHODS["upside_down"].plugin_code)
    assert [name for name in digests[0] if digests[0][name] != digests[1][name]] == ["my_helper.py"]
