import csv
import importlib
import json
import linecache
import os
import shlex
import subprocess
import sys
import zipfile
from unittest.mock import Mock

import jax
import numpy as np
import pytest

import rotax
from rotax.config.planning import make_plan
from rotax.errors import UserError
from rotax.methods.registry import METHODS, build_method
from rotax.plugin.registration import load_file
from rotax.plugin.trial import try_plugin
from rotax.report.tables.series import into_series
from rotax.training.journal import Journal
from rotax.training.phase import Examples
from rotax.training.step import batch_metrics, initial_state
from rotax.two_sides import Estimate
from rotax.two_sides.examples import training_examples
from rotax.workdir.identity import of_training
from rotax.workdir.programs import program_digest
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


def test_a_threshold_never_meets_the_scores_of_an_edited_plug_in(tmp_path, write_plugin):
    load_file(write_plugin())
    detector = rotax.Detector(method="upside_down", budget="smoke", image_size=16).fit(landscapes(40))
    detector.save(tmp_path / "mine.rotax")
    images = landscapes(3, seed=1)
    scores = detector.score_samples(images)
    load_file(write_plugin(('"train.steps": 200', '"train.steps": 300')))
    np.testing.assert_array_equal(rotax.load(tmp_path / "mine.rotax").score_samples(images), scores)
    load_file(write_plugin(("return jax.nn.softmax(", "return jax.nn.log_softmax(")))
    for refused in (lambda: rotax.load(tmp_path / "mine.rotax"), lambda: detector.predict(images)):
        with pytest.raises(UserError, match="was edited after"):
            refused()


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


def trained_at(workdir):
    return {path: path.stat().st_mtime_ns for path in workdir.glob("stages/*/checkpoints/*/_CHECKPOINT_METADATA")}


@pytest.mark.slow
def test_an_edit_trains_what_it_changes_and_keeps_the_earlier_run(tmp_path, write_plugin, capsys):
    def edited(*edits, **options):
        load_file(write_plugin(*edits, example=1))
        return run(workdir, {"method.name": "soft_unicon"}, **options)

    workdir = tmp_path / "work"
    first = edited()
    old_scores, stored = normality(workdir, first), trained_at(workdir)
    assert edited(("def build", "# A remark.\ndef build")) == first

    rescored = edited(
        ("method._replace(", "method._replace(scorer=Scorer(lambda _, x: x['features'].sum((1, 2))), "),
        ("import built_in", "import Scorer, built_in"),
    )
    assert rescored["stages"] == first["stages"] and trained_at(workdir) == stored
    assert normality(workdir, rescored) != old_scores

    new_loss = ("chance.clip(max=1)", "chance.clip(max=1) ** 0")
    retrained = edited(new_loss)
    assert retrained["stages"][:2] == first["stages"][:2] and retrained["stages"][2] != first["stages"][2]
    assert stored.items() <= trained_at(workdir).items() and normality(workdir, retrained) != old_scores
    assert edited() == first and "Warning" not in capsys.readouterr().err
    assert len(into_series(read_runs(workdir))) == 3

    with pytest.MonkeyPatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr("rotax.experiments.runner.run_once", Mock(side_effect=KeyboardInterrupt))
        edited(new_loss, redo=True)
    carried_on = edited(new_loss)
    assert read_runs(workdir) == [carried_on] and carried_on["metrics"] == retrained["metrics"]
    (aside,) = (workdir / "set_aside").iterdir()
    assert normality(aside, first) == old_scores
    assert [stage.name.partition("-")[0] for stage in (aside / "stages").iterdir()] == ["unicon"] * 2


@pytest.mark.parametrize("budget", ["paper", "cpu"])
def test_a_soft_mask_of_zeros_and_ones_gives_the_loss_of_the_method_that_it_is_like(write_plugin, budget):
    load_file(write_plugin(example=1))
    small = {"budget": budget, "network.width": 4, "network.stages": 1, "network.depth": 1}
    soft, hard = (make_plan(small, {"method.name": name}) for name in ("soft_unicon", "unicon"))
    assert soft.settings == hard.settings | {"method.name": "soft_unicon"}
    assert len(examples("adding-a-method.md")[1].splitlines()) <= 40

    mask = np.array([[1, 0, 1, 0], [1, 1, 0, 0], [1, 0, 0, 0], [1, 1, 1, 1]], bool)
    batch = training_examples(hard, landscapes(4, side=8), Estimate.of_mask(mask))

    def loss(plan):
        (phase,) = build_method(plan.method).phases
        variables, keys = initial_state(phase, batch, 0).variables, jax.random.split(jax.random.key(0), 4)
        return batch_metrics(phase, variables, batch, keys, 0.0)[0]["loss"]

    assert jax.jit(lambda: loss(soft) - loss(hard))() == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    ("edit", "trains_alike"),
    [
        (("axis2=2)", "axis2=2) ** 2"), True),
        (('outputs["logits"], targets', 'jax.lax.stop_gradient(outputs["logits"]), targets'), False),
        (("apply(example.input)", "apply(example.input * (np.arange(192) != 99).reshape(8, 8, 3))"), False),
    ],
)
def test_a_program_is_known_by_what_it_trains(write_plugin, edit, trains_alike):
    def program(*edits):
        load_file(write_plugin(("import optax", "import numpy as np\nimport optax"), *edits))
        plan = make_plan({"method.name": "upside_down", "budget": "smoke"})
        return program_digest(build_method(plan.method).phases, Examples.of(landscapes(8, side=8)))

    before = [(edit[0], edit[1].replace("99", "98"))] if "99" in edit[1] else []
    assert (program(*before) == program(edit)) == trains_alike


def test_a_program_that_calls_back_into_python_is_not_known(write_plugin):
    views = "apply(jax.pure_callback(abs, example.input, example.input, vmap_method='sequential'))"
    load_file(write_plugin(("apply(example.input)", views)))
    plan = make_plan({"method.name": "upside_down", "budget": "smoke"})
    assert program_digest(build_method(plan.method).phases, Examples.of(landscapes(8, side=8))) == ""


def test_an_edit_is_noticed_in_a_file_that_registers_through_a_helper(write_plugin):
    through_helper = ("rotax.register_method", "import my_lab\nmy_lab.register")
    helper = "import rotax\ndef register(*given, **named):\n    rotax.register_method(*given, **named)"
    write_plugin().with_name("my_lab.py").write_text(helper)
    load_file(write_plugin(through_helper))
    before = METHODS["upside_down"].code
    load_file(write_plugin(through_helper, ("targets).mean()", "targets).sum()")))
    assert METHODS["upside_down"].code != before


def test_a_notebook_s_plug_in_is_also_the_cells_that_it_uses(monkeypatch):
    cells = [
        "import flax.linen as nn\nimport rotax\nWEIGHT = 1\nseed = 0",
        "def loss(x):\n    return WEIGHT * x",
        "class Net(nn.Module):\n    def __call__(self, x):\n        return loss(x) + 1",
        "def plot(seed):\n    return 0",
        "def build(settings, seed=0):\n    return Net\nrotax.register_method('in_cells', build)",
    ]

    def code(old="", new=""):
        namespace = {"__name__": __name__}
        for cell in (cell.replace(old, new) for cell in cells):
            file = f"<cell {hash(cell)}>"
            monkeypatch.setitem(linecache.cache, file, (len(cell), None, cell.splitlines(True), file))
            exec(compile(cell, file, "exec"), namespace)
        return METHODS["in_cells"].code

    assert len({code(), code("WEIGHT = 1", "WEIGHT = 2"), code("* x", "/ x"), code("+ 1", "+ 2")}) == 4
    assert code() == code("return 0", "return 1") == code("seed = 0", "seed = 1")


def test_evaluate_passes_over_a_network_that_the_edited_plug_in_does_not_fit(tmp_path, write_plugin):
    load_file(write_plugin())
    run(tmp_path / "work")
    load_file(write_plugin(("Head(2)", "Head(2, layers=1)")))
    edited = run(tmp_path / "work")
    (evaluated,) = rotax.evaluate(tmp_path / "work")
    assert (evaluated["dir"], evaluated["metrics"]) == (edited["dir"], edited["metrics"])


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
    assert of_training(mine.settings)["method.name"] == "upside_down" and "method.name" not in of_training(
        built_in.settings
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rotax.register_method", "(lambda *_, **__: 0)", "registers no method"),
        ('method("upside_down"', 'method("csi"', "built-in method"),
        ('method("upside_down"', 'method("upside down"', "letters, digits"),
        ("needs_up=", "needs_down=", "Did you mean 'needs_up'"),
        ("needs_up=", "networks=('resnett',), needs_up=", "Did you mean 'resnet'"),
        ("needs_up=", "networks=('resnet18',), needs_up=", "pretrained encoder is frozen"),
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


def test_a_plug_in_s_code_is_its_file_and_all_that_it_imports_from_beside_it(write_plugin, monkeypatch):
    plugin = write_plugin(("import optax", "import optax\nfrom my_helpers import first"))
    (helpers := plugin.with_name("my_helpers")).mkdir()
    (helpers / "first.py").write_text("from . import second")
    plugin.with_name("my_script.py").write_text("")
    monkeypatch.syspath_prepend(plugin.parent)
    importlib.import_module("my_script")
    digests = []
    for power in (1, 22):
        (helpers / "second.py").write_text(f"POWER = {power}")
        load_file(plugin)
        digests.append(METHODS["upside_down"].plugin_code)
    assert sorted(digests[0]) == ["my_helpers/first.py", "my_helpers/second.py", "upside_down.py"]
    assert [name for name in digests[0] if digests[0][name] != digests[1][name]] == ["my_helpers/second.py"]
