"""Scoring stored runs afresh from their Orbax checkpoints. Nothing is written."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rotax.config.keys import checked, parse_viewpoints
from rotax.config.planning import stored_plan, with_published_score
from rotax.config.refusals import check_consistent
from rotax.datasets.benchmarks import FOLDER
from rotax.datasets.splits import Dataset
from rotax.errors import UserError
from rotax.experiments.one_class import model_of, score_and_measure
from rotax.experiments.problems import Problem, one_class_problem, read_dataset, without_trained_images
from rotax.experiments.records import environment
from rotax.export.model_file import load_model
from rotax.methods.registry import METHODS, build_method, check_plugin_loaded
from rotax.plan import Plan
from rotax.report.tables.series import class_of
from rotax.system.arguments import split_list
from rotax.system.files import local_path
from rotax.system.progress import say, warn
from rotax.training import checkpoints
from rotax.upgrade.runs import upgrade_run
from rotax.workdir import provenance
from rotax.workdir.mirror import readable_workdir
from rotax.workdir.results import Run, read_started_runs


class Stored(NamedTuple):
    run: Run
    folder: Path  # Of the run's own files.
    checkpoints: dict[int, Path]  # By step. A finished method that trains nothing has its model file at step 0.


def evaluate(
    workdir: str | os.PathLike[str],
    step: int | None = None,
    viewpoints: str | Sequence[str] | None = None,
    *,
    data_dir: str | os.PathLike[str] | None = None,
    score: str | None = None,
) -> list[Run]:
    """Scores one-class runs afresh from their checkpoints, and returns what `rotax evaluate` prints.

    A run that cannot be evaluated is passed over. If none can, the first one's reason is the error.

    Args:
        workdir: of an experiment, or the folder of one run or one Orbax checkpoint. Nothing in it changes.
        step: of the checkpoint, by default each run's newest.
        viewpoints: such as ["fixed", "random"] or "fixed,random"; by default each run's own.
        data_dir: where the data set lies now, if it has moved.
        score: a value of `score.detector`, which is fitted to the stored networks in place of each run's own.
    """
    asked = [] if viewpoints is None else parse_viewpoints(checked("eval.viewpoints", viewpoints))
    moved_to = str(local_path(data_dir)) if data_dir else ""
    read = functools.lru_cache(maxsize=1)(read_dataset)
    evaluated, refusals = [], []
    with readable_workdir(workdir, lambda name: not name.startswith("set_aside/")) as folder:
        for stored in _stored_at(folder.resolve()):
            try:
                its_step, plan = _step(stored, step), _plan(stored.run, score)
                problem = _problem(stored, moved_to, read)
            except UserError as refusal:
                say(f"Passing over {stored.run['dir']}: {refusal}")
                refusals.append(refusal)
            else:
                evaluated.append(_evaluate(stored, plan, problem, its_step, asked))
    if refusals and not evaluated:
        raise refusals[0]
    if not evaluated:
        raise UserError(
            f"{workdir} holds no checkpoint of a one-class method. Give an experiment's workdir, a run's folder in it, "
            "or a folder such as stages/unicon-*/checkpoints/1800."
        )
    return evaluated


def _plan(run: Run, score: str | None = None) -> Plan:
    check_plugin_loaded(run["method"], run.get("plugin", ""), run["dir"])
    if score is None:
        return stored_plan(run["config"])
    plan = stored_plan(run["config"] | {"score.detector": score})
    check_consistent(dict(plan.settings))
    return with_published_score(plan) if score == "own" else plan


def _scoring_stage(run: Run) -> str:
    """The name of the stage whose network scores. Empty for a method that trains nothing."""
    phases = build_method(_plan(run).method).phases
    return phases[-1].name if phases else ""


def _checkpoints(run: Run, workdir: Path) -> dict[int, Path]:
    if not (name := _scoring_stage(run)):
        return {0: workdir / run["dir"] / "model.safetensors"} if "metrics" in run else {}
    stages = [workdir / stage["dir"] for stage in run["stages"] if stage["name"] == name]
    return {step: stage / "checkpoints" / str(step) for stage in stages[-1:] for step in checkpoints.saved_steps(stage)}


def _stored_at(place: Path) -> list[Stored]:
    """The one-class runs of a workdir, or of a run's, a stage's or a checkpoint's folder."""
    workdir = next((it for it in (place, *place.parents[:4]) if read_started_runs(it)), place)
    runs, found = [run for run in read_started_runs(workdir) if run["task"] == "one_class"], []
    for run in _without_earlier_edits(runs) if place == workdir else runs:
        folder = workdir / run["dir"]
        if folder.is_relative_to(place):
            found.append(Stored(run, folder, _checkpoints(run, workdir)))
        elif any(place.is_relative_to(workdir / stage["dir"]) for stage in run["stages"]):
            within = {step: it for step, it in _checkpoints(run, workdir).items() if it.is_relative_to(place)}
            found += [Stored(run, folder, within)] if within else []
    return found or ([_alone(place)] if (place / "notes").is_dir() else [])


def _alone(checkpoint: Path) -> Stored:
    """One that no workdir lists. Its notes hold the record of the run that trained it."""
    _, notes = checkpoints.read(checkpoint)
    if "run" not in notes:
        raise UserError(f"{checkpoint} does not say which run it is of. Give the workdir that it belongs to.")
    run, stage = upgrade_run(notes["run"]), notes["run"]["stages"][-1]["name"]
    if run["task"] != "one_class" or stage != _scoring_stage(run):
        raise UserError(f"{checkpoint} is of {stage}, which scores no image. Give one of a one-class method's own.")
    return Stored(run, checkpoint, {notes["step"]: checkpoint})


def _without_earlier_edits(runs: Sequence[Run]) -> Iterator[Run]:
    """An edited plug-in may not fit its earlier networks, so it scores those only where it has trained none since."""
    codes = {name: method.code for name, method in METHODS.items() if method.plugin}
    present = {run["method"] for run in runs if (run["method"], run["code"]) in codes.items()}
    for run in runs:
        if run["method"] in present and run["code"] != codes[run["method"]]:
            say(f"Passing over {run['dir']}, which is of an earlier edit. Give its folder to score it all the same.")
        else:
            yield run


def _step(stored: Stored, asked: int | None) -> int:
    if not stored.checkpoints:
        raise UserError("The run has no checkpoint of the network that scores. Run its experiment again.")
    if asked is not None and asked not in stored.checkpoints:
        raise UserError(
            f"There is no checkpoint at step {asked}. Choose from: {', '.join(map(str, stored.checkpoints))}."
        )
    return max(stored.checkpoints) if asked is None else asked


def _problem(stored: Stored, data_dir: str, read: Callable[..., Dataset]) -> Problem:
    """Refuses if the images are gone, or no longer those that the run used."""
    run, plan, model_file = stored.run, _plan(stored.run), stored.folder / "model.safetensors"
    rule = load_model(model_file).pixel_rule if plan.data.name == FOLDER and model_file.exists() else None
    dataset = read(dataclasses.replace(plan.data, dir=data_dir or plan.data.dir), rule)
    names = run.get("joined_classes", [class_of(run)]) if "class_index" in run else []
    if set(names) <= set(dataset.classes):
        drawn = one_class_problem(plan, dataset, tuple(map(dataset.classes.index, names)), run["seed"])
        problem = without_trained_images(drawn)
        if run["data_fingerprint"] in (drawn.fingerprint, problem.fingerprint):
            return problem
    raise UserError("The images are not those that the run used. Point --data-dir at the same files.")


def _evaluate(stored: Stored, plan: Plan, problem: Problem, step: int, viewpoints: Sequence[str]) -> Run:
    run, checkpoint = stored.run, stored.checkpoints[step]
    if changes := provenance.changes(stored.folder, provenance.code_of(plan.method.name)):
        warn(f"The code has changed since {run['dir']} was trained ({changes}). The present code scores it.")
    if checkpoint.is_dir():
        model = model_of(plan, problem, checkpoints.read(checkpoint)[0]["variables"])
    elif (model := load_model(checkpoint)).plan.method.score != plan.method.score:
        model = model_of(plan, problem, model.variables)
    _, metrics = score_and_measure(model, problem, viewpoints or split_list(plan.evaluation.viewpoints))
    described = {name: value for name, value in run.items() if name not in ("config", "seconds", "warnings")}
    return described | {"step": step, "score": plan.method.score.detector, "metrics": metrics} | environment()
