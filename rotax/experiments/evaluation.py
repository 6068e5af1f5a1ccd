"""Scoring a workdir's runs afresh from their Orbax checkpoints. Nothing is written."""

import dataclasses
import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from rotax.config.keys import checked, parse_viewpoints
from rotax.config.planning import stored_plan, with_published_score
from rotax.config.refusals import check_consistent
from rotax.datasets.benchmarks import FOLDER
from rotax.datasets.splits import Dataset
from rotax.errors import UserError
from rotax.experiments import records
from rotax.experiments.one_class import model_at, own_score_metrics, ranking_metrics, score_viewpoint
from rotax.experiments.problems import Problem, one_class_problem, read_dataset, without_trained_images
from rotax.export.model_file import load_model
from rotax.images.depth import PixelRule
from rotax.methods.registry import build_method, check_plugin_loaded
from rotax.plan import DataSettings, Plan
from rotax.system.files import local_path
from rotax.system.progress import say, warn
from rotax.training import checkpoints
from rotax.upgrade import stored_settings
from rotax.workdir import provenance
from rotax.workdir.mirror import readable_workdir
from rotax.workdir.results import Run, read_started_runs, short_class_name


def _plan(run: Run, score: str | None = None) -> Plan:
    check_plugin_loaded(run["method"], run.get("plugin", ""), run["dir"])
    plan = stored_plan(stored_settings(run) | ({"score.detector": score} if score else {}))
    return with_published_score(plan) if score == "own" else plan


def _scorable(runs: list[Run], score: str) -> list[Run]:
    """Those whose method can take the score. If there is none, the first one's reason is the error."""
    kept, refusals = [], {}
    for run in runs:
        plan = _plan(run, score)
        try:
            check_consistent(dict(plan.settings))
            kept.append(run)
        except UserError as refusal:
            refusals[run["dir"]] = refusal
    if refusals and not kept:
        raise next(iter(refusals.values()))
    for folder, reason in refusals.items():
        say(f"Passing over {folder}: {reason}")
    return kept


def _last_stage(workdir: Path, run: Run) -> Path | None:
    """That of the method's last phase, which follows those of stages I and II and of its other phases."""
    phases = build_method(_plan(run).method).phases
    stages = [workdir / stage["dir"] for stage in run["stages"] if phases and stage["name"] == phases[-1].name]
    if phases and not stages and "metrics" in run:
        raise UserError(f"{run['dir']} has no stage {phases[-1].name}, so its method has changed. Use --redo.")
    return stages[-1] if stages else None


def _steps(workdir: Path, run: Run) -> list[int]:
    """A finished method that trains nothing counts as being at step 0."""
    if stage := _last_stage(workdir, run):
        return checkpoints.saved_steps(stage)
    return [0] if "metrics" in run else []


def _problem(
    workdir: Path, run: Run, data_dir: str, load: Callable[[DataSettings, PixelRule | None], Dataset]
) -> Problem:
    """Refuses if the images are gone, or no longer those that the run used."""
    plan = _plan(run)
    model_file = workdir / run["dir"] / "model.safetensors"
    rule = load_model(model_file).pixel_rule if plan.data.name == FOLDER and model_file.exists() else None
    dataset = load(dataclasses.replace(plan.data, dir=data_dir or plan.data.dir), rule)
    names = run.get("joined_classes", [short_class_name(run)]) if "class_index" in run else []
    if set(names) <= set(dataset.classes):
        drawn = one_class_problem(plan, dataset, tuple(map(dataset.classes.index, names)), run["seed"])
        problem = without_trained_images(drawn)
        if run["data_fingerprint"] in (drawn.fingerprint, problem.fingerprint):
            return problem
    raise UserError("The images are not those that the run used. Point --data-dir at the same files.")


def _evaluate(
    workdir: Path, run: Run, problem: Problem, step: int, viewpoints: Sequence[str], score: str | None
) -> Run:
    plan = _plan(run, score)
    if changes := provenance.changes(workdir / run["dir"], provenance.code_of(plan.method.name)):
        warn(f"The code has changed since {run['dir']} was trained ({changes}). The present code scores it.")
    if stage := _last_stage(workdir, run):
        model = model_at(plan, problem, stage, step)
    else:
        model = load_model(workdir / run["dir"] / "model.safetensors")
        if score:
            model = dataclasses.replace(model, plan=plan, fitted={}).fitted_to(problem.train.images)
    scores = {name: score_viewpoint(model, problem, name) for name in viewpoints or plan.evaluation.viewpoints}
    described = {name: value for name, value in run.items() if name not in ("config", "seconds", "warnings")}
    metrics = ranking_metrics(model, problem, scores) | own_score_metrics(model, problem, scores)
    measured = {"step": step, "score": plan.method.score.detector, "metrics": metrics}
    return described | measured | records.environment()


def evaluate(
    workdir: str | os.PathLike[str],
    step: int | None = None,
    viewpoints: str | Sequence[str] | None = None,
    *,
    data_dir: str | os.PathLike[str] | None = None,
    score: str | None = None,
) -> list[Run]:
    """Scores a workdir's one-class runs afresh from their checkpoints, and returns what `rotax evaluate` prints.

    Args:
        workdir: of an experiment. Nothing in it changes.
        step: of the checkpoint, by default each run's newest.
        viewpoints: such as ["fixed", "random"] or "fixed,random"; by default each run's own.
        data_dir: where the data set lies now, if it has moved.
        score: a value of `score.detector`, which is fitted to the stored networks in place of each run's own.
    """
    asked = [] if viewpoints is None else parse_viewpoints(checked("eval.viewpoints", viewpoints))
    moved_to = str(local_path(data_dir)) if data_dir else ""
    with readable_workdir(workdir, lambda name: not name.startswith("set_aside/")) as folder:
        return _evaluate_all(folder, step, asked, moved_to, score)


def _evaluate_all(workdir: Path, step: int | None, asked: Sequence[str], data_dir: str, score: str | None) -> list[Run]:
    runs = [run for run in read_started_runs(workdir) if run["task"] == "one_class"]
    if score is not None:
        runs = _scorable(runs, checked("score.detector", score))
    found = [(run, _steps(workdir, run)) for run in runs]
    kept = sorted({saved for _, steps in found for saved in steps})
    if not kept:
        raise UserError(f"{workdir} holds no checkpoint of a one-class method. Run an experiment into it first.")
    if step is not None and step not in kept:
        raise UserError(f"No run has a checkpoint at step {step}. Choose from: {', '.join(map(str, kept))}.")
    evaluated, refusals = [], []
    load = functools.lru_cache(maxsize=1)(read_dataset)
    for run, steps in found:
        if not steps or step not in (None, *steps):
            say(f"Passing over {run['dir']}, which has no such checkpoint.")
            continue
        try:
            problem = _problem(workdir, run, data_dir, load)
        except UserError as refusal:
            say(f"Passing over {run['dir']}: {refusal}")
            refusals.append(refusal)
            continue
        evaluated.append(_evaluate(workdir, run, problem, steps[-1] if step is None else step, asked, score))
    if not evaluated:
        raise refusals[0]
    return evaluated
