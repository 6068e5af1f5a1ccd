"""Running an experiment: every setting, class and seed of a config, into one workdir."""

import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import jax

from rotax.config.files import GridPoint, configure_grid
from rotax.config.planning import plan_of
from rotax.config.refusals import check_consistent
from rotax.datasets.splits import Dataset
from rotax.experiments.cost import warn_if_too_long_for_a_cpu
from rotax.experiments.one_run import run_once
from rotax.experiments.problems import Problem, named_classes, problem_of, read_dataset
from rotax.experiments.records import ActiveRun, describe
from rotax.methods.registry import METHODS
from rotax.networks.encoders import PRETRAINED
from rotax.plan import DataSettings, Plan
from rotax.plugin.trial import try_plugin
from rotax.report.blocks import counted
from rotax.report.experiment.page import write_report
from rotax.report.tables.render import summary
from rotax.scoring.extraction import FeatureCache
from rotax.system.files import check_writable
from rotax.system.progress import Progress, say
from rotax.training import devices
from rotax.two_sides.sources import ESTIMATE_ROLES
from rotax.two_sides.stages import check_trainable
from rotax.workdir import provenance
from rotax.workdir.identity import left_unfinished, same_code, same_inputs, twins
from rotax.workdir.mirror import Mirror, open_workdir
from rotax.workdir.redo import set_aside
from rotax.workdir.results import Run, read_started_runs, write_results
from rotax.workdir.resuming import as_begun
from rotax.workdir.stage_store import StageStore, exclusive


class Job(NamedTuple):
    """One setting, class and seed. It holds no images, since those of a large grid would fill the memory."""

    plan: Plan
    swept: str  # Its swept values, in words.
    named: tuple[int, ...]
    record: Run  # Its `dir` is that of the stored run, if it has begun.
    kin: list[Run]  # The stored runs with the same images and seed. Its own comes first.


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
    return run_grid(name, grid, workdir, redo, report)


def run_grid(
    name: str, grid: Sequence[GridPoint], workdir: Any, redo: bool, report: bool = True, prints_tables: bool = False
) -> list[Run]:
    """Checks every job before it trains any."""
    folder, mirror = _prepare(name, grid, workdir)
    read = functools.lru_cache(maxsize=1)(read_dataset)
    stored = read_started_runs(folder) if folder else []
    # Two swept values give one run if the key has no effect on it.
    jobs = {job.record["dir"]: job for point in grid for job in _jobs(point, read, stored, redo)}
    aside = _set_all_aside(list(jobs.values()), folder, mirror) if folder and redo else None
    to_do = [place for place in jobs if folder and not (folder / place / "run.json").exists()]
    if report and folder:
        say(f"This experiment holds {counted(len(jobs), 'run')}, with {len(to_do)} still to do.")

    runs, caches = [], dict[str, FeatureCache]()
    with Progress("Experiment" if report and to_do[1:] else "", len(to_do), "runs") as progress:
        for place, (plan, swept, named, record, kin) in jobs.items():
            caches = {swept: caches.get(swept, {})}  # A sweep may change the encoder.
            problem = problem_of(plan, read(plan.data), named, record["seed"])
            store = StageStore(plan.system, problem.seed, folder, mirror, record, kin, aside)
            run = run_once(ActiveRun(plan, problem, store, caches[swept] if _shares_features(plan) else None), swept)
            if run and folder:
                runs.append(run)
                write_results(folder)
            if mirror:
                mirror.push_or_warn()
            progress.advance(place in to_do)
    try:
        if runs and prints_tables:
            # A sweep compares its rows with each other, and published ones would bury them.
            print(summary(runs, ours=len(grid) > 1), flush=True)
    finally:  # The report does not depend on anyone's reading the tables.
        if folder:
            _close(folder, mirror, report)
    return runs


def _prepare(name: str, grid: Sequence[GridPoint], workdir: Any) -> tuple[Path | None, Mirror | None]:
    """Starts JAX and opens the workdir, which only the first host has. The hardware is the same for the whole grid."""
    plan = plan_of(grid[0].resolution.settings)
    folder, mirror = open_workdir(workdir or f"runs/{name}-{plan.budget}", plan.system.mirror)
    check_writable(folder, folder=True)
    devices.prepare(plan.system)
    if plan.system.detect_cluster:
        for point in grid:
            check_consistent(point.resolution.settings | {"system.hosts": jax.process_count()})
    if jax.process_index() > 0:
        return None, None
    warn_if_too_long_for_a_cpu(plan)
    if mirror:
        mirror.check_writable()
        mirror.pull_records()
    return folder, mirror


def _close(folder: Path, mirror: Mirror | None, report: bool) -> None:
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


def _jobs(
    point: GridPoint, read: Callable[[DataSettings], Dataset], stored: Sequence[Run], redo: bool
) -> Iterator[Job]:
    """Each class and seed of one setting. Refuses a bad one."""
    plan = plan_of(point.resolution.settings)
    dataset = read(plan.data)
    selected = [(named, seed) for seed in plan.seeds for named in named_classes(plan, dataset)]
    for named, seed in selected:
        problem = problem_of(plan, dataset, named, seed)
        check_trainable(plan, problem.train.images)
        if (named, seed) == selected[0]:
            try_plugin(plan, problem.train.images)
        yield _job(point, plan, problem, stored, redo)


def _job(point: GridPoint, plan: Plan, problem: Problem, stored: Sequence[Run], redo: bool) -> Job:
    def begun(candidate: Plan) -> list[Run]:
        record = describe(candidate, problem)
        return [run for run in twins(record, stored) if same_code(run, record)][:1]

    unfinished = None if redo else left_unfinished(point.resolution, describe(plan, problem), stored)
    plan = as_begun(plan, begun, unfinished and unfinished["config"])
    record, own = describe(plan, problem), begun(plan)
    if own:
        record["dir"] = own[0]["dir"]
    if unfinished and unfinished in own:  # It departs from the recipe that it began with.
        record["overrides"] = unfinished["overrides"]
    return Job(plan, point.label, problem.named, record, own + [run for run in stored if same_inputs(run, record)])


def _set_all_aside(jobs: Sequence[Job], workdir: Path, mirror: Mirror | None) -> Path:
    """All before any training, and stages before runs, so that a redo that is stopped takes up no old work again."""
    aside = workdir / "set_aside" / datetime.now(UTC).strftime("%Y%m%dT%H%M%S.%fZ")
    earlier = [run for job in jobs for run in twins(job.record, job.kin)]
    stages = [(run, stage) for run in earlier for stage in run["stages"]]
    if mirror:
        places = tuple(f"{work['dir']}/" for work in (*earlier, *(stage for _, stage in stages)))
        mirror.pull(lambda name: name.startswith(places))
    to_redo = [stage for run, stage in stages if _is_redone(run, stage, workdir)]
    for work in (*to_redo, *earlier):
        with exclusive(workdir / work["dir"]):
            set_aside(workdir / work["dir"], aside)
    if earlier:
        say(f"The earlier work is in {aside}")
    return aside


def _is_redone(run: Run, stage: dict[str, str], workdir: Path) -> bool:
    """Stages I and II would come out as they did, unless their own code has changed."""
    if run["task"] == "transformations" or stage["name"] not in ESTIMATE_ROLES:
        return True
    folder = workdir / stage["dir"]
    return not provenance.recorded(folder) or bool(provenance.changes(folder, provenance.code_of_stages()))


def _shares_features(plan: Plan) -> bool:
    """A pretrained encoder's features are the same in every run. Those of patches are too large to keep."""
    entry = METHODS[plan.method.name]
    return plan.method.network.name in PRETRAINED and entry.takes_detector and not entry.plugin
