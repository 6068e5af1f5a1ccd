"""Running an experiment: every class and seed of a config, into one workdir."""

import os
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import jax
import numpy as np

from rotax.config.catalogue import METHODS
from rotax.config.files import configure
from rotax.config.planning import plan_of, warn_of_ignored
from rotax.config.refusals import check_consistent
from rotax.datasets import selection
from rotax.datasets.splits import Dataset
from rotax.experiments import records
from rotax.experiments.one_run import run_once
from rotax.experiments.problems import Problem, load_dataset, multi_class_problem, one_class_problem
from rotax.networks.encoders import PRETRAINED
from rotax.plan import Plan
from rotax.plugin.trial import try_plugin
from rotax.report.experiment import write_report
from rotax.scoring.extraction import FeatureCache
from rotax.system.files import check_writable
from rotax.system.progress import say
from rotax.training import devices
from rotax.two_sides.stages import check_trainable
from rotax.workdir.mirror import Mirror, open_workdir
from rotax.workdir.precision import as_begun
from rotax.workdir.results import Run, read_record, write_results
from rotax.workdir.stage_store import SetAside, exclusive


def _problems(plan: Plan, dataset: Dataset) -> Iterator[Problem]:
    for seed in plan.seeds:
        if plan.task == "multi_class":
            yield multi_class_problem(plan, dataset, seed)
        else:
            for normal in selection.select_classes(dataset, plan.data.classes):
                yield one_class_problem(plan, dataset, normal, seed)


def _was_begun_by_first_release(as_chosen: Plan, problem: Problem, workdir: Path | None) -> bool:
    """Under a name that holds "auto" or a setting without effect. Such an "auto" goes on as float32."""
    record = read_record(workdir / records.run_dir(as_chosen, problem)) if workdir else None
    started = record is not None and record["config"]["system.precision"] == as_chosen.system.precision
    return bool(devices.as_on_first_host(np.array(started)))


def _with_recorded_precision(plan: Plan, problem: Problem, workdir: Path | None) -> Plan:
    def has_begun(candidate: Plan) -> bool:
        return workdir is not None and read_record(workdir / records.run_dir(candidate, problem)) is not None

    return as_begun(plan, has_begun)


def _set_aside(workdir: Path) -> SetAside:
    return SetAside(workdir / "set_aside" / datetime.now(UTC).strftime("%Y%m%dT%H%M%S.%fZ"))


def run_experiment(
    config: str | os.PathLike[str],
    workdir: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    redo: bool = False,
    report: bool = True,
) -> list[Run]:
    """Runs, resumes or skips each class and seed, and writes `results.json` and `report.html` in the workdir.

    Args:
        config: a config file or a shipped config's name, with an optional budget: "cifar10_rai:cpu".
        workdir: a folder, or a URL such as `gs://bucket/runs`; by default `runs/<config>-<budget>`.
        overrides: settings by dotted key, which win over the file's: {"data.classes": "airplane"}.
        redo: do the runs and their stages again. What was stored of them moves to `set_aside/` in the workdir.
        report: whether to write `report.html`.

    Returns:
        The record of each run, as in `results.json`; nothing on a host other than the first.
    """
    name, resolution = configure(os.fspath(config), overrides or {})
    warn_of_ignored(resolution)
    plan, as_chosen = plan_of(resolution.settings), plan_of(resolution.as_chosen, naming=resolution.as_chosen)
    folder, mirror = open_workdir(workdir or f"runs/{name}-{plan.budget}", plan.system.mirror)
    check_writable(folder, folder=True)
    devices.prepare(plan.system)
    if plan.system.detect_cluster:
        check_consistent(resolution.settings | {"system.hosts": jax.process_count()})
    own_folder, mirror = (folder, mirror) if devices.is_first_host() else (None, None)
    if mirror:
        mirror.check_writable()
        mirror.pull_records()
    dataset = load_dataset(plan.data)
    for problem in _problems(plan, dataset):
        check_trainable(plan, problem.train.images)
    try_plugin(plan, next(_problems(plan, dataset)).train.images)

    # A pretrained encoder gives an image the same features in every run. Those of patches are too large to keep.
    entry = METHODS[plan.method.name]
    shares_features = plan.method.network.name in PRETRAINED and entry.takes_detector and not entry.plugin
    cache: FeatureCache | None = {} if shares_features else None
    set_aside = _set_aside(folder) if redo else None
    runs = []
    for problem in _problems(plan, dataset):
        was_begun = _was_begun_by_first_release(as_chosen, problem, own_folder)
        if was_begun and set_aside and own_folder:
            with exclusive(earlier := own_folder / records.run_dir(as_chosen, problem)):
                set_aside.clear(earlier)
        its_plan = as_chosen if was_begun and not redo else _with_recorded_precision(plan, problem, own_folder)
        run = run_once(its_plan, problem, own_folder, set_aside, mirror, cache)
        if run and own_folder:
            runs.append(run)
            write_results(own_folder)
        if mirror:
            mirror.push_or_warn()
    if own_folder:
        _write_summaries(own_folder, mirror, report)
        if set_aside and set_aside.destination.exists():
            say(f"The earlier work is in {set_aside.destination}")
    return runs


def _write_summaries(folder: Path, mirror: Mirror | None, report: bool) -> None:
    if mirror:
        mirror.push()
        mirror.pull_records()  # Other machines may have finished runs meanwhile.
        write_results(folder)
    if report:
        write_report(folder)
        say(f"Report: {folder / 'report.html'}")
    if mirror:
        mirror.push()
        say(f"The workdir is kept at {mirror.url}")
