"""One class and seed of an experiment: carried out, resumed, or found finished."""

import json
import time
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from rotax.experiments.multi_class import probe_accuracy
from rotax.experiments.one_class import measure_one_class
from rotax.experiments.orientation import report_estimate
from rotax.experiments.records import ActiveRun, environment
from rotax.report.tables.metrics import metric_named
from rotax.system.digests import digest
from rotax.system.files import replacing, write_json
from rotax.system.progress import say, warn
from rotax.training import devices
from rotax.two_sides import stages
from rotax.two_sides.sources import estimate_transformations
from rotax.workdir import provenance
from rotax.workdir.results import Run, read_record
from rotax.workdir.stage_store import exclusive

_REMEDY = "Its figures are not those of the present code. Run again with --redo (redo=True in Python)."


def run_once(run: ActiveRun, swept: str) -> Run | None:
    """Its record, or None on a host other than the first. Messages name it with its `swept` values."""
    problem, folder, record = run.problem, run.folder, run.store.run
    words = [record["dataset"], problem.name, record["method"], record["variant"], f"seed {problem.seed}"]
    title = " ".join(filter(None, words)) + (f" ({swept})" if swept else "")
    with exclusive(folder):
        is_finished = folder is not None and (folder / "run.json").exists()
        if devices.as_on_first_host(np.array(is_finished)):
            say(f"{title}: already finished.")
            if folder:
                _mark_changed_code(folder)
        else:
            counts = f"{len(problem.train)} training and {len(problem.test)} test images"
            say(f"{title}: {counts}, {run.plan.budget} budget.")
            started = time.monotonic()
            _carry_out(run)
            if folder:
                _write(run, folder, seconds=round(time.monotonic() - started, 1))
            shown = {name: value for name, value in run.metrics.items() if not metric_named(name).on_request}
            say(f"{title}: {', '.join(f'{name} {value:.4f}' for name, value in shown.items())}")
        finished = read_record(folder) if folder else None
    for warning in finished["warnings"] if finished else ():
        warn(warning)
    return finished


def _carry_out(run: ActiveRun) -> None:
    plan, images, given = run.plan, run.problem.train.images, run.problem.given(run.plan)
    if plan.task == "transformations":
        assert plan.estimation
        report_estimate(run, estimate_transformations(plan.estimation, images, run.store, given))
        return
    model, estimate = stages.train(plan, images, run.store, given)
    of_test_images = report_estimate(run, estimate) if estimate else None
    if plan.task == "one_class":
        measure_one_class(run, model.fitted_to(images, run.cache), of_test_images)
    else:
        run.metrics["probe_accuracy"] = probe_accuracy(run, model)


def _write(run: ActiveRun, folder: Path, seconds: float) -> None:
    """The record goes last, since it makes the run a finished one."""
    store, left_out = run.store, run.problem.left_out
    record: Run = store.run | {"stages": store.used, "metrics": run.metrics, "warnings": run.warnings} | environment()
    record["finished"] = datetime.now(UTC).isoformat(timespec="seconds")
    record["seconds"] = seconds
    record["rotax_code"] = digest(provenance.own_code())
    if run.preserved:
        record["preserved"] = run.preserved
    if left_out:
        run.warnings.append(f"{left_out} test images are training images too, and are left out of the test.")
    if store.stale:
        record["earlier_code"] = True
        run.warnings.append(f"This run rests on a stage that other code trained. {_REMEDY}")
    if store.lowered:
        record["asked"] = {key: record["config"][key] for key in store.lowered}
        record |= {name: record[name] | store.lowered for name in ("config", "overrides")}
    if run.examples:
        with replacing(folder / "examples.npz") as scratch, scratch.open("wb") as file:
            np.savez_compressed(file, **run.examples)
    provenance.record(folder, provenance.code_of(run.plan.method.name))
    write_json(folder / "run.json", record)
    (folder / "plan.json").unlink(missing_ok=True)


def _mark_changed_code(folder: Path) -> None:
    """For as long as the code differs, so that tables and the report show it."""
    stored = json.loads((folder / "run.json").read_bytes())
    record = {name: value for name, value in stored.items() if name != "changed_code"}
    if changes := provenance.changes(folder, provenance.own_code()):
        record["changed_code"] = changes
        warn(f"The code has changed since this run finished ({changes}). {_REMEDY}")
    if record != stored:
        write_json(folder / "run.json", record)
