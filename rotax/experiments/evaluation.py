"""Scoring stored runs afresh from their Orbax checkpoints. Nothing is written."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from rotax.config.keys import checked, parse_viewpoints
from rotax.config.planning import stored_plan, with_published_score
from rotax.config.refusals import check_consistent
from rotax.datasets.benchmarks import FOLDER
from rotax.datasets.splits import Dataset
from rotax.errors import UserError
from rotax.experiments import records
from rotax.experiments.one_class import model_of, own_score_metrics, ranking_metrics, score_viewpoint
from rotax.experiments.problems import Problem, one_class_problem, read_dataset, without_trained_images
from rotax.export.model_file import load_model
from rotax.images.depth import PixelRule
from rotax.methods.registry import METHODS, build_method, check_plugin_loaded
from rotax.plan import DataSettings, Plan
from rotax.system.files import local_path
from rotax.system.progress import say, warn
from rotax.training import checkpoints
from rotax.upgrade import stored_settings
from rotax.workdir import provenance
from rotax.workdir.mirror import readable_workdir
from rotax.workdir.results import Run, read_started_runs, short_class_name

Reader = Callable[[DataSettings, PixelRule | None], Dataset]


class Stored(NamedTuple):
    run: Run
    folder: Path  # Of the run's own files.
    checkpoints: Mapping[int, Path | None]  # By step. A finished method that trains nothing has None at step 0.


def _plan(run: Run, score: str | None = None) -> Plan:
    check_plugin_loaded(run["method"], run.get("plugin", ""), run["dir"])
    plan = stored_plan(stored_settings(run) | ({"score.detector": score} if score else {}))
    return with_published_score(plan) if score == "own" else plan


def _last_phase(run: Run) -> str:
    """Its network is the one that scores. Empty for a method that trains nothing."""
    phases = build_method(_plan(run).method).phases
    return phases[-1].name if phases else ""


def _in_workdir(workdir: Path, run: Run) -> Stored:
    phase, folder = _last_phase(run), workdir / run["dir"]
    if not phase:
        return Stored(run, folder, {0: None} if "metrics" in run else {})
    stages = [workdir / stage["dir"] for stage in run["stages"] if stage["name"] == phase]
    if not stages and "metrics" in run:
        raise UserError(f"{run['dir']} has no stage {phase}, so its method has changed. Use --redo.")
    steps = checkpoints.saved_steps(stages[-1]) if stages else []
    return Stored(run, folder, {step: stages[-1] / "checkpoints" / str(step) for step in steps})


def _alone(checkpoint: Path) -> Stored:
    """One that no workdir lists. Its notes hold the record of the run that trained it."""
    _, notes = checkpoints.read(checkpoint)
    if "run" not in notes:
        raise UserError(f"{checkpoint} does not say which run it is of. Give the workdir that it belongs to.")
    run = notes["run"]
    if run["task"] != "one_class" or run["stages"][-1]["name"] != _last_phase(run):
        stage = run["stages"][-1]["name"]
        raise UserError(
            f"{checkpoint} is of {stage}, which scores no image. Give that of a one-class method's last stage."
        )
    return Stored(run, checkpoint, {notes["step"]: checkpoint})


def _without_earlier_edits(runs: Sequence[Run]) -> Iterator[Run]:
    """An edited plug-in may not fit its earlier networks, so it scores those only where it has trained none since."""
    codes = {name: method.code for name, method in METHODS.items() if method.plugin}
    present = {run["method"] for run in runs if (run["method"], run.get("code")) in codes.items()}
    for run in runs:
        if run["method"] in present and run.get("code") != codes[run["method"]]:
            say(f"Passing over {run['dir']}, which is of an earlier edit. Give its folder to score it all the same.")
        else:
            yield run


def _stored_at(place: Path) -> list[Stored]:
    """The one-class runs of a workdir, or of a run's, a stage's or a checkpoint's folder."""
    workdir = next((it for it in (place, *place.parents[:4]) if read_started_runs(it)), place)
    runs, found = read_started_runs(workdir), []
    for run in _without_earlier_edits(runs) if place == workdir else runs:
        is_chosen = (workdir / run["dir"]).is_relative_to(place)
        has_stage_there = any(place.is_relative_to(workdir / stage["dir"]) for stage in run["stages"])
        if run["task"] == "one_class" and (is_chosen or has_stage_there):
            stored = _in_workdir(workdir, run)
            within = {step: it for step, it in stored.checkpoints.items() if it and it.is_relative_to(place)}
            if is_chosen or within:
                found.append(stored if is_chosen else stored._replace(checkpoints=within))
    return found or ([_alone(place)] if (place / "notes").is_dir() else [])


def _problem(stored: Stored, data_dir: str, load: Reader) -> Problem:
    """Refuses if the images are gone, or no longer those that the run used."""
    run, plan, model_file = stored.run, _plan(stored.run), stored.folder / "model.safetensors"
    rule = load_model(model_file).pixel_rule if plan.data.name == FOLDER and model_file.exists() else None
    dataset = load(dataclasses.replace(plan.data, dir=data_dir or plan.data.dir), rule)
    names = run.get("joined_classes", [short_class_name(run)]) if "class_index" in run else []
    if set(names) <= set(dataset.classes):
        drawn = one_class_problem(plan, dataset, tuple(map(dataset.classes.index, names)), run["seed"])
        problem = without_trained_images(drawn)
        if run["data_fingerprint"] in (drawn.fingerprint, problem.fingerprint):
            return problem
    raise UserError("The images are not those that the run used. Point --data-dir at the same files.")


def _evaluate(stored: Stored, problem: Problem, step: int, viewpoints: Sequence[str], score: str | None) -> Run:
    run, plan = stored.run, _plan(stored.run, score)
    if changes := provenance.changes(stored.folder, provenance.code_of(plan.method.name)):
        warn(f"The code has changed since {run['dir']} was trained ({changes}). The present code scores it.")
    if checkpoint := stored.checkpoints[step]:
        model = model_of(plan, problem, checkpoints.read(checkpoint)[0]["variables"])
    else:
        model = load_model(stored.folder / "model.safetensors")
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
    """Scores one-class runs afresh from their checkpoints, and returns what `rotax evaluate` prints.

    Args:
        workdir: of an experiment, or the folder of one run or one Orbax checkpoint. Nothing in it changes.
        step: of the checkpoint, by default each run's newest.
        viewpoints: such as ["fixed", "random"] or "fixed,random"; by default each run's own.
        data_dir: where the data set lies now, if it has moved.
        score: a value of `score.detector`, which is fitted to the stored networks in place of each run's own.
    """
    asked = [] if viewpoints is None else parse_viewpoints(checked("eval.viewpoints", viewpoints))
    moved_to = str(local_path(data_dir)) if data_dir else ""
    score = None if score is None else checked("score.detector", score)
    with readable_workdir(workdir, lambda name: not name.startswith("set_aside/")) as folder:
        return _evaluate_all(folder.resolve(), step, asked, moved_to, score)


def _evaluate_all(place: Path, step: int | None, asked: Sequence[str], data_dir: str, score: str | None) -> list[Run]:
    """A run that cannot be evaluated is passed over. If none can, the first one's reason is the error."""
    found = _stored_at(place)
    kept = sorted({saved for stored in found for saved in stored.checkpoints})
    if not kept:
        raise UserError(
            f"{place} holds no checkpoint of a one-class method. Give an experiment's workdir, a run's folder in it, "
            "or a folder such as stages/unicon-*/checkpoints/1800."
        )
    if step is not None and step not in kept:
        raise UserError(f"No run has a checkpoint at step {step}. Choose from: {', '.join(map(str, kept))}.")
    evaluated, refusals = [], []
    load = functools.lru_cache(maxsize=1)(read_dataset)
    for stored in found:
        its_step = max(stored.checkpoints, default=0) if step is None else step
        if its_step not in stored.checkpoints:
            say(f"Passing over {stored.run['dir']}, which has no such checkpoint.")
            continue
        try:
            if score:
                check_consistent(dict(_plan(stored.run, score).settings))
            problem = _problem(stored, data_dir, load)
        except UserError as refusal:
            say(f"Passing over {stored.run['dir']}: {refusal}")
            refusals.append(refusal)
            continue
        evaluated.append(_evaluate(stored, problem, its_step, asked, score))
    if not evaluated:
        raise refusals[0]
    return evaluated
