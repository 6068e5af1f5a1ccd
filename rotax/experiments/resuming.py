"""Finding the name under which a run was begun, so that it resumes on any machine and in any later release."""

from pathlib import Path

import numpy as np

from rotax.config.planning import with_precision
from rotax.experiments import records
from rotax.experiments.problems import Problem
from rotax.experiments.results import read_record, read_started_runs
from rotax.plan import Plan
from rotax.progress import say
from rotax.training.devices import as_on_first_host
from rotax.two_sides.hardware import on_this_hardware


def was_begun_by_first_release(as_chosen: Plan, problem: Problem, workdir: Path | None) -> bool:
    """Under a name that holds "auto" or a setting without effect. Such an "auto" goes on as float32."""
    record = read_record(workdir / records.run_dir(as_chosen, problem)) if workdir else None
    started = record is not None and record["config"]["system.precision"] == as_chosen.system.precision
    return bool(as_on_first_host(np.array(started)))


def _keeps_to(other: Plan, fastest: Plan, problem: Problem, workdir: Path) -> bool:
    """Whether this run, or else the workdir's runs of its budget, were begun in the `other` precision alone."""
    if read_record(workdir / records.run_dir(fastest, problem)):
        return False
    if read_record(workdir / records.run_dir(other, problem)):
        return True
    trained = [run for run in read_started_runs(workdir) if run["budget"] == other.budget and run.get("stages")]
    precisions = {run["config"]["system.precision"].replace("auto", "float32") for run in trained}
    return precisions == {other.system.precision}


def with_recorded_precision(plan: Plan, problem: Problem, workdir: Path | None) -> Plan:
    """Under auto, work goes on as it began, so that it finds its stages and its classes share a row."""
    fastest = on_this_hardware(plan)
    other = with_precision(plan, "float32" if fastest.system.precision == "bfloat16" else "bfloat16")
    if plan.system.precision != "auto" or other.system == fastest.system:
        return fastest
    keeps = workdir is not None and workdir.is_dir() and _keeps_to(other, fastest, problem, workdir)
    if not as_on_first_host(np.array(keeps)):
        return fastest
    say(
        f"Keeping to this workdir's {other.system.precision}. "
        f"For this machine's faster one, set system.precision={fastest.system.precision}."
    )
    return other
