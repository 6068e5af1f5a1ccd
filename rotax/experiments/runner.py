"""Running an experiment: every setting, class and seed of a config, into one workdir."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from rotax.config.catalogue import METHODS
from rotax.config.planning import plan_of
from rotax.config.refusals import check_consistent
from rotax.config.sweeps import GridPoint, configure_grid
from rotax.datasets.selection import Classes
from rotax.datasets.splits import Dataset
from rotax.experiments import records
from rotax.experiments.one_run import run_once
from rotax.experiments.problems import Problem, named_classes, problem_of, read_dataset
from rotax.experiments.time_left import TimeLeft
from rotax.networks.encoders import ENCODERS
from rotax.plan import DataSettings, Plan
from rotax.plugin.trial import try_plugin
from rotax.report.experiment import write_report
from rotax.scoring.extraction import FeatureCache
from rotax.system.files import check_writable
from rotax.system.progress import say
from rotax.training import devices
from rotax.two_sides.stages import check_trainable
from rotax.workdir.mirror import Mirror, open_workdir
from rotax.workdir.precision import as_begun
from rotax.workdir.redo import SetAside
from rotax.workdir.results import Run, read_record, write_results
from rotax.workdir.stage_store import exclusive

Reader = Callable[[DataSettings], Dataset]


class Job(NamedTuple):
    """One setting, class and seed. It holds no images, since those of a large grid would fill the memory."""

    plan: Plan
    swept: str  # Its swept values, in words.
    named: Classes
    seed: int
    dir: str
    earlier_dir: str  # Where the first release kept this run under another name, if it is to be set aside.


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
        redo: do the runs and their stages again. What was stored of them moves to `set_aside/` in the workdir.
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
    # Two swept values give one run if the key has no effect on it.
    jobs = {job.dir: job for point in grid for job in _jobs(point, read, place.folder, redo)}
    finished = {name for name in jobs if place.folder and (place.folder / name / "run.json").exists()}
    to_do = set(jobs) if redo else set(jobs) - finished
    time_left = TimeLeft(len(jobs), len(to_do))
    says_progress = says_progress and place.folder is not None
    if says_progress:
        time_left.say_size(len(grid))

    runs, cache_of = [], functools.lru_cache(maxsize=1)(_feature_cache)
    for job in jobs.values():
        cache = cache_of(job.swept) if _shares_features(job.plan) else None
        with time_left.timing() if says_progress and job.dir in to_do else contextlib.nullcontext():
            problem = problem_of(job.plan, read(job.plan.data), job.named, job.seed)
            run = _run_job(job, problem, place, cache)
            if run and place.folder:  # Only the first host reports.
                runs.append(run)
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
    if mirror:
        mirror.check_writable()
        mirror.pull_records()
    now = datetime.now(UTC).strftime("%Y%m%dT%H%M%S.%fZ")
    return Workdir(folder, mirror, SetAside(folder / "set_aside" / now) if redo else None)


def _jobs(point: GridPoint, read: Reader, workdir: Path | None, redo: bool) -> Iterator[Job]:
    """Each class and seed of one setting, under the name that it was begun with. Refuses a bad one."""
    plan = plan_of(point.resolution.settings)
    as_chosen = plan_of(point.resolution.as_chosen, naming=point.resolution.as_chosen)
    dataset = read(plan.data)
    selected = [(named, seed) for seed in plan.seeds for named in named_classes(plan, dataset)]
    for named, seed in selected:
        problem = problem_of(plan, dataset, named, seed)
        check_trainable(plan, problem.train.images)
        if (named, seed) == selected[0]:
            try_plugin(plan, problem.train.images)
        was_begun = _was_begun_by_first_release(as_chosen, problem, workdir)
        its_plan = as_chosen if was_begun and not redo else _with_recorded_precision(plan, problem, workdir)
        earlier_dir = records.run_dir(as_chosen, problem) if was_begun and redo else ""
        yield Job(its_plan, point.label, named, seed, records.run_dir(its_plan, problem), earlier_dir)


def _was_begun_by_first_release(as_chosen: Plan, problem: Problem, workdir: Path | None) -> bool:
    """Under a name that holds "auto" or a setting without effect. Such an "auto" goes on as float32."""
    record = read_record(workdir / records.run_dir(as_chosen, problem)) if workdir else None
    started = record is not None and record["config"]["system.precision"] == as_chosen.system.precision
    return bool(devices.as_on_first_host(np.array(started)))


def _with_recorded_precision(plan: Plan, problem: Problem, workdir: Path | None) -> Plan:
    def has_begun(candidate: Plan) -> bool:
        return workdir is not None and read_record(workdir / records.run_dir(candidate, problem)) is not None

    return as_begun(plan, has_begun)


def _shares_features(plan: Plan) -> bool:
    """A pretrained encoder's features are the same in every run. Those of patches are too large to keep."""
    entry = METHODS[plan.method.name]
    return bool(ENCODERS[plan.method.network.name].pretrained) and entry.takes_detector and not entry.plugin


def _feature_cache(swept: str) -> FeatureCache:
    """Each setting has its own, since a sweep may change the encoder."""
    return {}


def _run_job(job: Job, problem: Problem, place: Workdir, cache: FeatureCache | None) -> Run | None:
    folder, mirror, set_aside = place
    if folder and set_aside and job.earlier_dir:
        with exclusive(folder / job.earlier_dir):
            set_aside.clear(folder / job.earlier_dir)
    run = run_once(job.plan, problem, folder, set_aside, mirror, cache, job.swept)
    if folder:
        write_results(folder)
    if mirror:
        mirror.push_or_warn()
    return run
