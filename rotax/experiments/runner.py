"""Running an experiment: every setting, class and seed of a config, into one workdir."""

import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import jax

from rotax.config.planning import plan_of, stored_plan
from rotax.config.refusals import check_consistent
from rotax.config.sweeps import GridPoint, configure_grid
from rotax.datasets.selection import Classes
from rotax.datasets.splits import Dataset
from rotax.experiments import records
from rotax.experiments.cost import warn_if_too_long_for_a_cpu
from rotax.experiments.one_run import run_once
from rotax.experiments.problems import Problem, named_classes, problem_of, read_dataset
from rotax.methods.registry import METHODS
from rotax.networks.encoders import ENCODERS
from rotax.plan import DataSettings, Plan
from rotax.plugin.trial import try_plugin
from rotax.report.blocks import counted
from rotax.report.experiment import write_report
from rotax.scoring.extraction import FeatureCache
from rotax.system.files import check_writable
from rotax.system.progress import Progress, say
from rotax.training import devices
from rotax.two_sides.sources import ESTIMATE_ROLES
from rotax.two_sides.stages import check_trainable
from rotax.upgrade import upgrade_run
from rotax.workdir import provenance
from rotax.workdir.identity import of_run, same_code, same_inputs
from rotax.workdir.mirror import Mirror, open_workdir
from rotax.workdir.precision import as_begun
from rotax.workdir.redo import SetAside
from rotax.workdir.results import Run, read_started_runs, write_results
from rotax.workdir.resuming import left_unfinished, settings_to_finish
from rotax.workdir.stage_store import StageStore, exclusive

Reader = Callable[[DataSettings], Dataset]


class Job(NamedTuple):
    """One setting, class and seed. It holds no images, since those of a large grid would fill the memory."""

    plan: Plan
    swept: str  # Its swept values, in words.
    named: Classes
    record: Run  # Its `dir` is that of the stored run, if it has begun.
    kin: list[Run]  # The stored runs with the same images and seed. Its own comes first.


class Workdir(NamedTuple):
    """All None on a host other than the first."""

    folder: Path | None = None
    mirror: Mirror | None = None
    set_aside: SetAside | None = None


def run_experiment(
    config: str | os.PathLike[str],
    workdir: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    scale: float = 1.0,
    redo: bool = False,
    report: bool = True,
) -> list[Run]:
    """Runs, resumes or skips each class and seed, and writes `results.json` and `report.html` in the workdir.

    Args:
        config: a config file or a shipped config's name, with an optional budget: "cifar10_rai:cpu".
        workdir: a folder, or a URL such as `gs://bucket/runs`; by default `runs/<config>-<budget>`.
        overrides: settings by dotted key, which win over the file's: {"data.classes": "airplane"}.
        sweep: the values of some keys, of which every combination is run: {"data.contamination": [0, 0.05]}.
        scale: multiplies the length of every stage.
        redo: train the runs again. What was stored of them moves to `set_aside/` in the workdir.
        report: whether to write `report.html`, and to say how much work is left.

    Returns:
        The record of each run, as in `results.json`; nothing on a host other than the first.
    """
    name, grid = configure_grid(os.fspath(config), overrides or {}, sweep or {}, scale)
    runs, place = run_grid(name, grid, workdir, redo=redo, says_progress=report)
    close_workdir(place, report=report)
    return runs


def run_grid(
    name: str,
    grid: Sequence[GridPoint],
    workdir: str | os.PathLike[str] | None,
    *,
    redo: bool,
    says_progress: bool = True,
) -> tuple[list[Run], Workdir]:
    """Checks every job before it trains any. The caller must then `close_workdir`."""
    place = _prepare(name, grid, workdir, redo)
    read = functools.lru_cache(maxsize=1)(read_dataset)
    stored = read_started_runs(place.folder) if place.folder and place.folder.exists() else []
    stored = [upgrade_run(run, place.folder) for run in stored]
    # Two swept values give one run if the key has no effect on it.
    jobs = list({job.record["dir"]: job for point in grid for job in _jobs(point, read, stored, redo)}.values())
    if place.folder and place.set_aside:
        _set_aside(jobs, place.folder, place.mirror, place.set_aside)
    to_do = [job for job in jobs if not (place.folder and (place.folder / job.record["dir"] / "run.json").exists())]
    says_progress = says_progress and place.folder is not None
    if says_progress:
        say(f"This experiment holds {counted(len(jobs), 'training')}, with {len(to_do)} still to do.")

    runs, cache_of = [], functools.lru_cache(maxsize=1)(_feature_cache)
    with Progress("Experiment" if says_progress and to_do[1:] else "", len(to_do), "trainings") as progress:
        for job in jobs:
            cache = cache_of(job.swept) if _shares_features(job.plan) else None
            problem = problem_of(job.plan, read(job.plan.data), job.named, job.record["seed"])
            run = _run_job(job, problem, place, cache)
            if run and place.folder:  # Only the first host reports.
                runs.append(run)
            progress.advance(job in to_do)
    return runs, place


def close_workdir(place: Workdir, *, report: bool = True) -> None:
    """Writes the report, and brings the mirror up to date."""
    folder, mirror, set_aside = place
    if folder is None:
        return
    if set_aside and set_aside.destination.exists():
        say(f"The earlier work is in {set_aside.destination}")
    try:
        if mirror:
            mirror.pull_records()  # Other machines may have finished runs meanwhile.
            write_results(folder)
    finally:  # A store that has failed must not cost the local report.
        if report:
            write_report(folder)
            say(f"Report: {folder / 'report.html'}")
    if mirror:
        mirror.push()
        say(f"The workdir is kept at {mirror.url}")


def _prepare(name: str, grid: Sequence[GridPoint], workdir: str | os.PathLike[str] | None, redo: bool) -> Workdir:
    """Starts JAX and opens the workdir. The hardware is the same for the whole grid."""
    plan = plan_of(grid[0].resolution.settings)
    folder, mirror = open_workdir(workdir or f"runs/{name}-{plan.budget}", plan.system.mirror)
    check_writable(folder, folder=True)
    devices.prepare(plan.system)
    if plan.system.detect_cluster:
        for point in grid:
            check_consistent(point.resolution.settings | {"system.hosts": jax.process_count()})
    if not devices.is_first_host():
        return Workdir()
    warn_if_too_long_for_a_cpu(plan)
    if mirror:
        mirror.check_writable()
        mirror.pull_records()
    now = datetime.now(UTC).strftime("%Y%m%dT%H%M%S.%fZ")
    return Workdir(folder, mirror, SetAside(folder / "set_aside" / now) if redo else None)


def _jobs(point: GridPoint, read: Reader, stored: Sequence[Run], redo: bool) -> Iterator[Job]:
    """Each class and seed of one setting. Refuses a bad one."""
    plan = plan_of(point.resolution.settings)
    dataset = read(plan.data)
    selected = [(named, seed) for seed in plan.seeds for named in named_classes(plan, dataset)]
    for named, seed in selected:
        problem = problem_of(plan, dataset, named, seed)
        check_trainable(plan, problem.train.images)
        if (named, seed) == selected[0]:
            try_plugin(plan, problem.train.images)
        job = _job(plan, problem, point.label, stored)
        is_new = all(run["dir"] != job.record["dir"] for run in stored)
        if is_new and not redo and (earlier := left_unfinished(point.resolution, job.record, stored)):
            say(f"{problem.name} was begun under an earlier recipe, and keeps to it. Run again for today's.")
            job = _job(stored_plan(settings_to_finish(earlier, point.resolution)), problem, point.label, stored)
            job.record["overrides"] = earlier["overrides"]
        yield job


def _job(plan: Plan, problem: Problem, swept: str, stored: Sequence[Run]) -> Job:
    def begun(record: Run) -> list[Run]:
        return [run for run in _twins(record, stored) if same_code(run, record)]

    plan = as_begun(plan, lambda candidate: bool(begun(records.describe(candidate, problem))))
    record = records.describe(plan, problem)
    own = begun(record)[:1]
    if own:
        record["dir"] = own[0]["dir"]
    return Job(plan, swept, problem.named, record, own + [run for run in stored if same_inputs(run, record)])


def _twins(record: Run, stored: Sequence[Run]) -> list[Run]:
    """The stored runs that differ from it in their code at most."""
    return [run for run in stored if same_inputs(run, record) and of_run(run) == of_run(record)]


def _set_aside(jobs: Sequence[Job], workdir: Path, mirror: Mirror | None, set_aside: SetAside) -> None:
    """All before any training, and stages before runs, so that a redo that is stopped takes up no old work again."""
    earlier = [run for job in jobs for run in _twins(job.record, job.kin)]
    stages = [(run, stage) for run in earlier for stage in run["stages"]]
    if mirror:
        places = tuple(f"{work['dir']}/" for work in (*earlier, *(stage for _, stage in stages)))
        mirror.pull(lambda name: name.startswith(places))
    to_redo = [stage for run, stage in stages if _is_redone(run, stage, workdir)]
    for work in (*to_redo, *earlier):
        with exclusive(workdir / work["dir"]):
            set_aside.clear(workdir / work["dir"])


def _is_redone(run: Run, stage: dict[str, str], workdir: Path) -> bool:
    """Stages I and II would come out as they did, unless their own code has changed."""
    if run["task"] == "transformations" or stage["name"] not in ESTIMATE_ROLES:
        return True
    folder = workdir / stage["dir"]
    return not provenance.recorded(folder) or bool(provenance.changes(folder, provenance.code_of_stages()))


def _shares_features(plan: Plan) -> bool:
    """A pretrained encoder's features are the same in every run. Those of patches are too large to keep."""
    entry = METHODS[plan.method.name]
    return bool(ENCODERS[plan.method.network.name].pretrained) and entry.takes_detector and not entry.plugin


def _feature_cache(swept: str) -> FeatureCache:
    """Each setting has its own, since a sweep may change the encoder."""
    return {}


def _run_job(job: Job, problem: Problem, place: Workdir, cache: FeatureCache | None) -> Run | None:
    folder, mirror, set_aside = place
    store = StageStore(job.plan.system, problem.seed, folder, mirror, job.record, job.kin, set_aside)
    run = run_once(job.plan, problem, store, cache, job.swept)
    if folder:
        write_results(folder)
    if mirror:
        mirror.push_or_warn()
    return run
