"""Scoring a workdir's runs afresh from their Orbax checkpoints. A run describes itself, and nothing is written."""

import functools
from pathlib import Path

from rotax.config import Config, freeze, parse_viewpoints
from rotax.data.splits import Dataset
from rotax.errors import UserError
from rotax.experiments import records
from rotax.experiments.one_class import model_at, own_score_metrics, ranking_metrics, score_viewpoint
from rotax.experiments.problems import Problem, load_dataset, one_class_problem
from rotax.experiments.results import Run, read_started_runs
from rotax.methods.registry import build_method
from rotax.pipeline.model_file import load_model
from rotax.progress import say
from rotax.training import checkpoints
from rotax.training.devices import tune_process


def _last_stage(workdir: Path, run: Run) -> Path | None:
    phases = build_method(freeze(run["config"])).phases
    stages = [workdir / stage["dir"] for stage in run["stages"] if phases and stage["name"] == phases[-1].name]
    return stages[-1] if stages else None


def _steps(workdir: Path, run: Run) -> list[int]:
    """A finished method that trains nothing counts as being at step 0."""
    if stage := _last_stage(workdir, run):
        return checkpoints.saved_steps(stage)
    return [0] if "metrics" in run else []


@functools.lru_cache(maxsize=1)
def _dataset(data: Config) -> Dataset:
    return load_dataset(Config({"data": data}))


def _problem(run: Run, data_dir: str | None) -> Problem | None:
    """None if the images are no longer those that the run used."""
    config = freeze(run["config"], {"data.dir": data_dir} if data_dir else {})
    dataset = _dataset(config.data)
    if run["normal_class"] not in dataset.classes:
        return None
    problem = one_class_problem(config, dataset, dataset.classes.index(run["normal_class"]), run["seed"])
    return problem if problem.fingerprint == run["data_fingerprint"] else None


def _evaluate(workdir: Path, run: Run, problem: Problem, step: int, viewpoints: str | None) -> Run:
    config = freeze(run["config"])
    if stage := _last_stage(workdir, run):
        model = model_at(config, problem, stage, step)
    else:
        model = load_model(workdir / run["dir"] / "model.safetensors")
    scores = {
        name: score_viewpoint(model, problem, name) for name in parse_viewpoints(viewpoints or config.eval.viewpoints)
    }
    described = {name: value for name, value in run.items() if name not in ("config", "seconds", "warnings")}
    metrics = ranking_metrics(model, problem, scores) | own_score_metrics(model, problem, scores)
    return described | {"step": step, "metrics": metrics} | records.environment()


def evaluate(
    workdir: Path, step: int | None = None, viewpoints: str | None = None, data_dir: str | None = None
) -> list[Run]:
    """A record for each one-class run that has a checkpoint at `step`, by default its newest."""
    if viewpoints is not None:
        parse_viewpoints(viewpoints)
    found = [(run, _steps(workdir, run)) for run in read_started_runs(workdir) if run["task"] == "one_class"]
    kept = sorted({saved for _, steps in found for saved in steps})
    if not kept:
        raise UserError(f"{workdir} holds no checkpoint of a one-class method. Run an experiment into it first.")
    if step is not None and step not in kept:
        raise UserError(f"No run has a checkpoint at step {step}. Choose from: {', '.join(map(str, kept))}.")
    tune_process()
    evaluated = []
    for run, steps in found:
        if not steps or step not in (None, *steps):
            say(f"Passing over {run['dir']}, which has no such checkpoint.")
        elif problem := _problem(run, data_dir):
            evaluated.append(_evaluate(workdir, run, problem, steps[-1] if step is None else step, viewpoints))
        else:
            say(f"Passing over {run['dir']}, whose images have changed.")
    if not evaluated:
        raise UserError("The images are not those that the runs used. Point --data-dir at the same files.")
    return evaluated
