"""One class and seed of an experiment: carried out, resumed, or found finished."""

import time
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from rotax.experiments import records
from rotax.experiments.multi_class import run_multi_class
from rotax.experiments.one_class import run_one_class
from rotax.experiments.orientation import report_estimate
from rotax.experiments.problems import Problem
from rotax.plan import Plan
from rotax.report.tables.metrics import metric_named
from rotax.scoring.extraction import FeatureCache
from rotax.system.digests import digest
from rotax.system.files import replacing, write_json
from rotax.system.progress import say, warn
from rotax.training import devices
from rotax.two_sides.sources import estimate_transformations
from rotax.workdir import provenance
from rotax.workdir.results import Run, read_record
from rotax.workdir.stage_store import StageStore, exclusive

_REMEDY = "Its figures are not those of the present code. Run again with --redo (redo=True in Python)."


def _carry_out(run: records.ActiveRun, cache: FeatureCache | None) -> None:
    plan, problem = run.plan, run.problem
    if plan.task == "one_class":
        run_one_class(run, cache)
    elif plan.task == "multi_class":
        run_multi_class(run)
    else:
        assert plan.estimation
        estimate = estimate_transformations(plan.estimation, problem.train.images, run.store, problem.given(plan))
        report_estimate(run, estimate)
    if problem.left_out:
        run.warnings.append(f"{problem.left_out} test images are training images too, and are left out of the test.")
    if run.store.stale:
        run.warnings.append(f"This run rests on a stage that other code trained. {_REMEDY}")
    for warning in run.warnings:
        warn(warning)
    if run.folder and run.examples:
        with replacing(run.folder / "examples.npz") as scratch, scratch.open("wb") as file:
            np.savez_compressed(file, **run.examples)


def _finished(title: str, folder: Path, code: provenance.Code) -> Run:
    """The stored record. It is marked for as long as the code differs, so that tables and the report show it."""
    stored = read_record(folder)
    assert stored
    say(f"{title}: already finished.")
    record = {name: value for name, value in stored.items() if name != "changed_code"}
    if changes := provenance.changes(folder, code):
        record["changed_code"] = changes
        warn(f"The code has changed since this run finished ({changes}). {_REMEDY}")
    if record != stored:
        write_json(folder / "run.json", record)
    for warning in record.get("warnings", ()):
        warn(warning)
    return record


def _as_it_ran(run: records.ActiveRun, record: Run) -> Run:
    """The fields that a record gains when its run ends."""
    store = run.store
    ended = {"stages": store.used, "metrics": run.metrics, "warnings": run.warnings} | records.environment()
    ended["finished"] = datetime.now(UTC).isoformat(timespec="seconds")
    ended["rotax_code"] = digest(provenance.own_code())
    if run.preserved:
        ended["preserved"] = run.preserved
    if store.stale:
        ended["earlier_code"] = True
    if store.lowered:
        ended["asked"] = {key: record["config"][key] for key in store.lowered}
        ended |= {name: record[name] | store.lowered for name in ("config", "overrides")}
    return ended


def run_once(
    plan: Plan, problem: Problem, store: StageStore, cache: FeatureCache | None, swept: str = ""
) -> Run | None:
    """The run's record. Messages name it with its `swept` values. Only the first host's store has a workdir."""
    record, code = store.run, provenance.code_of(plan.method.name)
    words = [record["dataset"], problem.name, record["method"], record["variant"], f"seed {problem.seed}"]
    title = " ".join(filter(None, words)) + (f" ({swept})" if swept else "")
    folder = store.workdir and store.workdir / record["dir"]
    with exclusive(folder):
        is_finished = folder is not None and (folder / "run.json").exists()
        if devices.as_on_first_host(np.array(is_finished)):
            return _finished(title, folder, code) if folder else None

        say(f"{title}: {len(problem.train)} training and {len(problem.test)} test images, {plan.budget} budget.")
        started = time.monotonic()
        if folder:
            store.announce = lambda: write_json(folder / "plan.json", record | {"stages": store.used})
        run = records.ActiveRun(record["dir"], plan, problem, store, folder)
        _carry_out(run, cache)
        record = record | _as_it_ran(run, record) | {"seconds": round(time.monotonic() - started, 1)}
        if folder:
            provenance.record(folder, code)
            write_json(folder / "run.json", record)
            (folder / "plan.json").unlink(missing_ok=True)
    figures = [f"{name} {value:.4f}" for name, value in run.metrics.items() if not metric_named(name).on_request]
    say(f"{title}: {', '.join(figures)}")
    return record
