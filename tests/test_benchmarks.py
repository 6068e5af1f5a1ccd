import contextlib
import importlib
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from rotax.config.planning import make_plan
from rotax.errors import RunError, UserError
from rotax.transforms import colour, geometry


@pytest.fixture
def benchmark_module(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    return importlib.import_module


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def tiny_csi(benchmark_module):
    """Two stages bring in a strided block, a shortcut, and enough channels for Winograd's method."""
    network = {"network.stages": 2, "network.grid": 16, "network.stem": "twice_strided"}
    return lambda changes: benchmark_module("rotax_step").plan_for("tiny", 2, "cpu", network | changes).method


@pytest.mark.slow
def test_rotax_and_pytorch_agree_on_loss_gradients_and_update(torch, benchmark_module, tiny_csi):
    errors = benchmark_module("agreement").errors(tiny_csi({"train.weight_decay": 0.1}))
    assert errors["loss_error"] < 1e-5
    assert errors["gradient_error"] < 2e-3
    assert errors["update_error"] < 2e-3


@pytest.mark.slow
def test_the_short_recipe_agrees_with_its_pytorch_twin(torch, benchmark_module):
    plan = benchmark_module("rotax_step").plan_for("equivariant", 2, "cpu", {"network.width": 8, "network.stages": 2})
    errors = benchmark_module("agreement").errors(plan.method)
    assert errors["loss_error"] < 1e-5 and errors["gradient_error"] < 2e-3 and errors["update_error"] < 2e-3


@pytest.mark.slow
def test_rotax_and_pytorch_agree_on_augmentation(torch, benchmark_module, rng):
    theirs, image = benchmark_module("pytorch_csi"), rng.random((8, 8, 3), np.float32)
    size, offset = np.float32([5, 6]), np.float32([1.5, -1])
    expected = geometry.resample(
        colour.shift_hsv(colour.scale_contrast(image, 1.3).clip(0, 1), -0.05, 1.2, 0.8), size, offset
    )
    batch = theirs.change_contrast(torch.tensor(image).permute(2, 0, 1)[None], torch.tensor(1.3))
    batch = theirs.change_hsv(batch, *torch.tensor([-0.05, 1.2, 0.8]))
    batch = theirs.crop(batch, *(torch.tensor(pair).flip(0)[None] for pair in (size, offset)))
    np.testing.assert_allclose(batch[0].permute(1, 2, 0), expected, atol=1e-5)


@pytest.mark.slow
def test_both_sides_of_the_encoding_benchmark_give_the_same_features(torch, benchmark_module, resnet_weights, rng):
    pytest.importorskip("transformers")
    ours, theirs = benchmark_module("encoding"), benchmark_module("pytorch_encoders")
    chosen = {"network.name": "resnet18", "network.image_size": 32, "network.weights": resnet_weights}
    network = make_plan({"method.name": "knn"}, chosen).method.network
    images = rng.integers(0, 256, (3, 32, 32, 3), np.uint8)
    features = ours.workload(network, images).repeat(1), theirs.workload(network, images, "cpu").repeat(1)
    assert benchmark_module("timing").relative_error(*features) < 1e-3


@pytest.mark.slow
def test_the_pytorch_step_learns(torch, benchmark_module, tiny_csi):
    settings = tiny_csi({"train.learning_rate": 20})
    examples = benchmark_module("rotax_step").examples_for(settings, 2)
    workload = benchmark_module("pytorch_step").workload(settings, examples, "cpu")
    assert workload.repeat(1) > workload.repeat(40) + 0.5


def test_operations_are_counted_as_for_the_published_resnet(benchmark_module):
    csi = benchmark_module("rotax_step")
    assert csi.operations_per_image(csi.plan_for("resnet18", None, "cpu").method) == pytest.approx(
        8 * 6 * 0.555e9, rel=0.005
    )


def test_the_equivariant_network_s_operations_count_one_pass_for_four_rotations(benchmark_module):
    plan = make_plan({"method.name": "upright", "budget": "cpu"})
    stem, head = 16 * 16 * 48 * 32, 4 * 128 * 4
    layers = [(16, 32, 32), (16, 32, 64), (8, 64, 64), (8, 64, 128), (4, 128, 128)]
    products = stem + sum(side * side * 9 * inputs * outputs for side, inputs, outputs in layers) + head
    assert benchmark_module("operations").of_training(plan, 5000) == 6 * products * 32 * plan.method.train.steps


@pytest.mark.slow
@pytest.mark.parametrize(("item", "reference"), [("table-1c", "csi"), ("table-e", "unicon_ha")])
def test_the_rows_of_a_table_have_about_the_same_operations(item, reference, benchmark_module, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["operations.py", item])
    benchmark_module("operations").main()
    teraflop = {row: float(count) for _, row, count in map(str.split, capsys.readouterr().out.splitlines())}
    without_stage_one = [count for row, count in teraflop.items() if not row.endswith("+mask")]
    assert len(without_stage_one) > 3
    assert without_stage_one == pytest.approx([teraflop[reference]] * len(without_stage_one), rel=0.1)


@pytest.mark.slow
def test_the_chart_shows_the_published_methods_at_their_recipes_operations(benchmark_module, tmp_path):
    chart = benchmark_module("accuracy_by_operations")
    theirs = chart.from_the_paper(class_index=0)
    (csi,) = (point for point in theirs if point.label == "CSI")
    assert csi.auroc == 89.9 and csi.operations == pytest.approx(1000 * 5000 * 8 * 3.33e9, rel=0.01)
    chart.draw(tmp_path / "chart.svg", "airplane", [chart.Point("A run", 1e13, 80.0, "cpu")], theirs)
    assert all(f">{name}<" in (tmp_path / "chart.svg").read_text() for name in ("cpu", "CSI", "10 TFLOP"))


def test_each_library_s_fastest_setting_is_compared_round_by_round(benchmark_module):
    timing = benchmark_module("timing")
    names = timing.settings_to_try(print, print, True, {"has_bfloat16": True})
    seconds = [[5, 5, 5], [1, 2, 9], [9, 9, 9], [8, 8, 8], [3, 6, 4]]
    timings = {name: timing.Timing(it, 0, 0, None) for name, it in zip(names, seconds, strict=True)}
    figures = timing.compared(timings, "views", 8)
    assert (figures["rotax_views_per_second"], figures["pytorch_views_per_second"]) == (4, 2)
    assert (figures["rotax_over_pytorch"], figures["rotax_over_pytorch_eager"]) == (3, 4)
    assert figures["pytorch_fastest_setting"] == "bfloat16 compiled"
    assert figures["rotax_precisions"] == figures["pytorch_precisions"] == ["float32", "bfloat16"]


def test_bfloat16_is_not_timed_where_it_would_be_emulated(benchmark_module):
    names = benchmark_module("timing").settings_to_try(print, print, True, {"has_bfloat16": False})
    assert list(names) == ["rotax float32", "pytorch float32", "pytorch float32 compiled"]


def test_on_a_tpu_one_side_s_process_ends_before_the_next_starts(benchmark_module, monkeypatch):
    timing, events = benchmark_module("timing"), []

    @contextlib.contextmanager
    def worker(training):
        events.append("start")
        with ThreadPoolExecutor(1) as pool:
            yield pool
        events.append("end")

    monkeypatch.setattr(timing, "_worker", worker)
    monkeypatch.setattr(timing, "SECONDS_PER_TURN", 0)
    sides = dict.fromkeys("ab", lambda: timing.Workload(abs))
    assert list(timing.alternate(sides, 1, "tpu")) == ["a", "b"] and events == ["start", "end"] * 2


@pytest.mark.parametrize("name", ["train_step", "encoding"])
def test_missing_pytorch_is_explained(benchmark_module, monkeypatch, name):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setattr(sys, "argv", [name])
    with pytest.raises(UserError, match=r"needs torch.*--no-pytorch"):
        benchmark_module(name).main()


def test_a_wait_is_timed_after_the_job_that_it_needs_and_a_failure_is_shown(benchmark_module, monkeypatch, capsys):
    waits = benchmark_module("waits")
    jobs = {
        "write": waits.Job("""-c 'open("out", "x").write("0.25")'""", output="out"),
        "read": waits.Job("""-c 'print(open("out").read())'""", "write", times_itself=True),
        "fail": waits.Job("""-c 'exit("broken")'"""),
    }
    monkeypatch.setattr(waits, "JOBS", jobs)
    monkeypatch.setattr(waits.compileall, "compile_dir", lambda *_, **__: None)
    monkeypatch.setattr(sys, "argv", ["waits", "read", "write", "fail", "--sizes=1"])
    with pytest.raises(SystemExit, match="\nbroken"):
        waits.main()
    assert "| read | 1 | warm | 0.25 |" in capsys.readouterr().out
    assert waits.cell([2.0, 3.0]) == "2 (3: 1.50 x)"


@pytest.mark.parametrize(("later_loss", "agrees"), [(2.02, True), (2.5, False)])
def test_the_precision_check_fails_when_bfloat16_departs(benchmark_module, monkeypatch, capsys, later_loss, agrees):
    precision = benchmark_module("precision")
    runs = {"float32": (3.0, np.ones(1), 2.0), "bfloat16": (3.01, np.ones(1), later_loss)}
    monkeypatch.setattr(precision, "train", lambda plan, name, steps: runs[name])
    monkeypatch.setattr(sys, "argv", ["precision", "--json"])
    with contextlib.nullcontext() if agrees else pytest.raises(RunError, match="departs"):
        precision.main()
    assert json.loads(capsys.readouterr().out)["agree"] == agrees


def test_pytorch_never_runs_on_other_hardware_than_jax(torch, benchmark_module):
    with pytest.raises(UserError, match="JAX is on a tpu"):
        benchmark_module("pytorch_networks").describe("tpu")
