import dataclasses
import errno
import json
import logging
import resource
import signal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest

from rotax.config.planning import stored_plan
from rotax.errors import RunError, UserError
from rotax.system import machine, progress
from rotax.training import checkpoints, devices, loop
from rotax.training.journal import Journal
from rotax.training.phase import Examples, Phase
from rotax.training.step import State


class Line(nn.Module):
    @nn.compact
    def __call__(self, inputs, training):
        return {"y": nn.Dense(1)(inputs)}


EXAMPLES = Examples.of(np.random.default_rng(0).standard_normal((16, 1, 3), np.float32))
TRAIN = stored_plan({"train.steps": 12, "train.batch_size": 4, "train.snapshots": 3}).method.train
PHASE = Phase(
    "line", Line(), lambda row: (row.input, {}), lambda out, *_: {"loss": ((out["y"] - 1) ** 2).mean()}, TRAIN
)


def train(folder, phase=PHASE, count=1):
    return loop.train(
        phase, EXAMPLES, 0, stored_plan({"system.devices": count}).system, Journal(folder, {"phase": "line"})
    )


def test_a_stage_holds_checkpoints_events_and_a_falling_loss(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    monkeypatch.setattr(loop, "LONG_SECONDS", 0)
    train(tmp_path)
    history = json.loads((tmp_path / "history.json").read_text())
    assert history[-1]["step"] == 12 and history[-1]["loss"] < history[0]["loss"] / 2
    assert checkpoints.saved_steps(tmp_path) == [4, 8, 12]
    assert any(b"loss" in path.read_bytes() for path in (tmp_path / "events").iterdir())
    log = capsys.readouterr().err
    assert "12 steps of 4 source images" in log and "8/12 steps" in log and "\r" not in log
    assert "add :cpu" in log


def test_training_leaves_the_arrays_that_a_phase_starts_from():
    kept = {"params": {"Dense_0": {"kernel": jnp.zeros((3, 1)), "bias": jnp.zeros(1)}}}
    trained = train(None, dataclasses.replace(PHASE, start=lambda *_: kept))
    assert trained["params"]["Dense_0"]["bias"] > 0.1 and not any(leaf.any() for leaf in jax.tree.leaves(kept))


def test_a_short_phase_prints_one_line_and_logs_its_parameters_in_its_folder(tmp_path, capsys):
    train(tmp_path)
    assert len(capsys.readouterr().err.splitlines()) == 1
    assert "Dense_0/kernel" in (tmp_path / "parameters.log").read_text()


def test_a_profile_is_written_on_request(tmp_path):
    loop.train(PHASE, EXAMPLES, 0, stored_plan({"system.profile": True}).system, Journal(tmp_path, {}))
    assert any(path.stat().st_size for path in tmp_path.glob("profile/**/*.xplane.pb"))


def test_weights_and_history_do_not_depend_on_the_steps_in_a_call(tmp_path, monkeypatch):
    def with_step(outputs, labels, moment):
        return PHASE.loss(outputs) | {"step_before": 611 * moment.progress}

    phase = dataclasses.replace(PHASE, loss=with_step, train=dataclasses.replace(TRAIN, steps=611, snapshots=1))
    results = []
    for seconds in (0, 1e9):
        monkeypatch.setattr(loop, "SECONDS_PER_CALL", seconds)
        folder = tmp_path / str(seconds)
        results.append((train(folder, phase), json.loads((folder / "history.json").read_text())))
    jax.tree.map(np.testing.assert_array_equal, *results)
    history = results[1][1]
    assert [row["step"] for row in history] == [*range(10, 611, 10), 611]
    np.testing.assert_allclose([row["step_before"] for row in history], [*np.arange(4.5, 610, 10), 610], rtol=1e-5)


def test_a_phase_is_traced_once_and_compiled_once_for_all_its_runs(caplog):
    traces = []
    phase = dataclasses.replace(PHASE, loss=lambda outputs, *_: traces.append(1) or PHASE.loss(outputs))
    with jax.log_compiles():
        train(None, phase)
        train(None, phase)
    assert len(traces) == 1 and caplog.text.count("Finished XLA compilation of jit(train_steps)") == 1


@pytest.fixture
def signalled_in_first_call(monkeypatch):
    """Raises SIGTERM as the first call's metrics are recorded, under a handler that the test chooses."""
    record, before = Journal.record, signal.getsignal(signal.SIGTERM)

    def signalling(journal, metrics, after_step, total):
        if after_step == 0:
            signal.raise_signal(signal.SIGTERM)
        record(journal, metrics, after_step, total)

    monkeypatch.setattr(Journal, "record", signalling)
    yield lambda handler: signal.signal(signal.SIGTERM, handler)
    signal.signal(signal.SIGTERM, before)


def test_a_signal_waits_for_a_checkpoint_and_the_run_resumes_to_the_same_end(tmp_path, signalled_in_first_call):
    signalled_in_first_call(signal.SIG_DFL)
    with pytest.raises(SystemExit, match="143"):
        train(tmp_path)
    assert checkpoints.saved_steps(tmp_path) == [1]
    resumed = train(tmp_path)
    signalled_in_first_call(signal.SIG_IGN)
    jax.tree.map(np.testing.assert_array_equal, resumed, train(tmp_path / "unbroken"))


def test_a_host_program_s_handler_gets_its_signal_and_may_let_training_go_on(tmp_path, signalled_in_first_call):
    seen = []
    signalled_in_first_call(lambda *_: seen.append(checkpoints.saved_steps(tmp_path)))
    train(None)
    train(tmp_path)
    assert seen == [[], [1]] and checkpoints.saved_steps(tmp_path)[-1] == 12


def test_a_step_that_would_hardly_fit_is_rematerialised(monkeypatch, capsys):
    monkeypatch.setattr(machine, "device_bytes", lambda: 100)
    train(None)
    assert "rematerialised" in capsys.readouterr().err


def test_a_disk_that_takes_no_more_gives_one_message_and_no_traceback_from_a_thread(tmp_path, rng, caplog):
    state = State(np.int32(1), {"params": rng.random(10**6)}, ())
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, limits[1]))
    try:
        with pytest.raises(RunError, match=f"in {tmp_path}.*File too large.*Free some space"):
            checkpoints.save(tmp_path, state, {}, set())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not [record for record in caplog.records if record.exc_info]


def test_a_failed_save_keeps_earlier_checkpoints_and_the_run_resumes_on_other_devices(tmp_path, monkeypatch):
    real_save = ocp.CheckpointManager.save

    def fills_up(manager, step, **options):
        if step > 4:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real_save(manager, step, **options)

    with monkeypatch.context() as patched, pytest.raises(RunError, match="No space left"):
        patched.setattr(ocp.CheckpointManager, "save", fills_up)
        train(tmp_path, count=4)
    assert checkpoints.saved_steps(tmp_path) == [4]
    # What a kill in mid-save leaves behind.
    (tmp_path / "checkpoints" / "8.orbax-checkpoint-tmp" / "state").mkdir(parents=True)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), train(tmp_path, count=2), train(None))
    assert [row["step"] for row in json.loads((tmp_path / "history.json").read_text())] == list(range(1, 13))


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path):
    def breaks_halfway(outputs, labels, moment):
        return {"loss": outputs["y"].mean() * jnp.where(moment.progress > 0.5, jnp.nan, 1)}

    with pytest.raises(RunError, match=r"not finite.*train.learning_rate"):
        train(tmp_path, dataclasses.replace(PHASE, loss=breaks_halfway))
    assert checkpoints.saved_steps(tmp_path) == [4]
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(checkpoints.read_variables(tmp_path, 4)))


def test_running_out_of_memory_names_the_setting(monkeypatch):
    def exhausted(*_):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9 bytes.")

    monkeypatch.setattr(loop, "compile_steps", lambda *_: exhausted)
    with pytest.raises(RunError, match=r"lower train.batch_size"):
        train(None)


def test_a_checkpoint_is_never_restored_into_another_optimiser(tmp_path):
    train(tmp_path)
    adam = dataclasses.replace(PHASE, train=dataclasses.replace(TRAIN, optimizer="adam"))
    with pytest.raises(UserError, match=r"does not fit.*--redo"):
        train(tmp_path, adam)


def test_a_host_program_can_silence_the_messages(capsys):
    logger = logging.getLogger("rotax")
    logger.setLevel(logging.WARNING)
    try:
        train(None)
    finally:
        logger.setLevel(logging.INFO)
    assert capsys.readouterr().err == ""


def test_a_damaged_checkpoint_is_named(tmp_path):
    train(tmp_path)
    (tmp_path / "checkpoints" / "12" / "state" / "manifest.ocdbt").write_bytes(b"")
    with pytest.raises(UserError, match="12 is damaged"):
        train(tmp_path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"system.platform": "tpu"}, "running on a cpu"),
        ({"system.platform": "gpu"}, "running on a cpu"),
        ({"system.devices": 5}, "sees 4"),
        ({"system.hosts": 2}, "system.coordinator"),
        ({"system.hosts": 2, "system.coordinator": "127.0.0.1"}, "HOST:PORT"),
    ],
)
def test_missing_hardware_is_an_error(settings, message):
    with pytest.raises(UserError, match=message):
        devices.prepare(stored_plan(settings).system)


def test_a_brief_phase_is_compiled_in_a_hurry_to_the_same_result(monkeypatch):
    expected, real, asked = train(None), loop.mapped_steps, []
    monkeypatch.setattr(type(jax.config), "values", {})  # As if the tests had not turned optimisations off.
    monkeypatch.setattr(loop, "mapped_steps", lambda *given: asked.append(given[-1]) or real(*given))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), train(None), expected)
    monkeypatch.setattr(loop, "BRIEF_VALUES", 1)
    train(None)
    assert asked == [True, False]
