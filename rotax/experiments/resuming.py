"""Finding the name under which a run was begun, so that it resumes on any machine and in any later release."""

from pathlib import Path

import numpy as np

from rotax.experiments import records
from rotax.experiments.problems import Problem
from rotax.plan import Plan
from rotax.training.devices import as_on_first_host
from rotax.workdir.precision import as_begun
from rotax.workdir.results import read_record


def was_begun_by_first_release(as_chosen: Plan, problem: Problem, workdir: Path | None) -> bool:
    """Under a name that holds "auto" or a setting without effect. Such an "auto" goes on as float32."""
    record = read_record(workdir / records.run_dir(as_chosen, problem)) if workdir else None
    started = record is not None and record["config"]["system.precision"] == as_chosen.system.precision
    return bool(as_on_first_host(np.array(started)))


def with_recorded_precision(plan: Plan, problem: Problem, workdir: Path | None) -> Plan:
    def has_begun(candidate: Plan) -> bool:
        return workdir is not None and read_record(workdir / records.run_dir(candidate, problem)) is not None

    return as_begun(plan, has_begun)
