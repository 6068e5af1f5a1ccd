"""The one-class protocol: train on one class, and rank the test set under each viewpoint."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from rotax.config import Config, parse_viewpoints
from rotax.data.resizing import resize_all
from rotax.errors import RunError
from rotax.experiments.orientation import estimate_orientation
from rotax.experiments.problems import Problem
from rotax.experiments.records import Work
from rotax.experiments.tables import pearson
from rotax.methods.registry import with_own_score
from rotax.pipeline import fitting
from rotax.pipeline.consistency import estimates
from rotax.pipeline.model import Model, Scores
from rotax.pipeline.model_file import save_model
from rotax.scoring.extraction import FeatureCache
from rotax.storage import write_csv
from rotax.training import checkpoints
from rotax.training.loop import snapshot_steps
from rotax.transforms.viewpoints import seen_from

HEAT_EXAMPLES, HEAT_SIDE = 6, 128


def score_viewpoint(model: Model, problem: Problem, viewpoint: str, cache: FeatureCache | None = None) -> Scores:
    images = seen_from(viewpoint, problem.test.images, problem.seed, problem.dataset.shifts_preserve_class)
    scores = model.score(images, f"Scoring ({viewpoint})", cache)
    if not np.isfinite(scores.normality).all():
        raise RunError(f"{model.config.method.name} gave scores that are not finite. Lower train.learning_rate.")
    return scores


def auroc(is_normal: np.ndarray, normality: np.ndarray) -> float:
    return float(roc_auc_score(is_normal, normality))


def ranking_metrics(model: Model, problem: Problem, scores: dict[str, Scores]) -> dict[str, float]:
    metrics = {f"auroc_{viewpoint}": auroc(problem.is_normal, it.normality) for viewpoint, it in scores.items()}
    masks = problem.test.masks
    if (
        masks is not None
        and "fixed" in scores
        and (heat := model.heat_maps(scores["fixed"], masks.shape[1])) is not None
    ):
        metrics["pixel_auroc"] = auroc(masks.ravel(), heat.ravel())
    return metrics


def under_own_score(model: Model, images: np.ndarray, cache: FeatureCache | None = None) -> Model:
    """The same network under the score of the method's paper, fitted to the normal `images`."""
    if model.config.score.detector == "own":
        return model
    unfitted = dataclasses.replace(model, config=with_own_score(model.config), fitted={})
    return fitting.with_scorer(unfitted, images, cache)


def own_score_metrics(
    model: Model, problem: Problem, viewpoints: Iterable[str], cache: FeatureCache | None = None
) -> dict[str, float]:
    """The AUROC under the paper's own score, where another is configured."""
    own = under_own_score(model, problem.train.images, cache)
    if own is model:
        return {}
    scores = {viewpoint: score_viewpoint(own, problem, viewpoint, cache) for viewpoint in viewpoints}
    return {f"auroc_own_{viewpoint}": auroc(problem.is_normal, it.normality) for viewpoint, it in scores.items()}


def model_at(config: Config, problem: Problem, stage: Path, step: int) -> Model:
    """The model that a checkpoint of the last phase gives, with its scorer fitted afresh."""
    images, variables = problem.train.images, checkpoints.read(stage, step)[0]
    return fitting.with_scorer(fitting.bare_model(config, variables, problem.seed, images.shape[1]), images)


def _rotation_accuracy(model: Model, problem: Problem) -> np.ndarray | None:
    """For each normal test image, the share of its four rotations that the network names."""
    model = dataclasses.replace(model, config=with_own_score(model.config))  # Other scores discard the heads.
    if model.method.rotation_logits is None:
        return None
    logits = model.method.rotation_logits(model.features(problem.test.images[problem.is_normal]))
    return (np.asarray(logits).argmax(axis=2) == np.arange(4)).mean(axis=1)


def metrics_apart(
    normality: np.ndarray, accuracy: np.ndarray | None, is_normal: np.ndarray, rai: np.ndarray
) -> dict[str, float]:
    """Figure 5 and Table B: the agnostic normal images, and then the others, each against all the anomalies."""
    metrics = {}
    for name, members in (("rai", rai), ("non_rai", ~rai)):
        if members.any():
            kept = ~is_normal
            kept[np.flatnonzero(is_normal)[members]] = True
            metrics[f"auroc_{name}"] = auroc(is_normal[kept], normality[kept])
            if accuracy is not None:
                metrics[f"rotation_accuracy_{name}"] = float(accuracy[members].mean())
    return metrics


def _trajectory(work: Work, folder: Path, workdir: Path) -> None:
    """Figure 1(a). It only watches: the run's result is the last checkpoint's, whatever the others score."""
    stage, problem, rows = workdir / work.stages.used[-1]["dir"], work.problem, []
    for step in sorted(snapshot_steps(work.config.train, checkpoints.saved_steps(stage)[-1])):
        model = model_at(work.config, problem, stage, step)
        accuracy = float(np.asarray(_rotation_accuracy(model, problem)).mean())
        rows.append((step, accuracy, auroc(problem.is_normal, score_viewpoint(model, problem, "fixed").normality)))
    write_csv(folder / "trajectory.csv", ["step", "rotation_accuracy", "auroc"], rows)
    _, accuracies, aurocs = zip(*rows, strict=True)
    if (correlation := pearson(accuracies, aurocs)) is not None:
        work.metrics["trajectory_r"] = correlation


def _heat_examples(model: Model, problem: Problem, scores: Scores) -> dict[str, np.ndarray]:
    """Anomalies from across the range of scores, so that the misses show too."""
    anomalies = np.flatnonzero(~problem.is_normal)
    ranked = anomalies[np.argsort(scores.normality[anomalies])]
    rows = ranked[np.unique(np.linspace(0, len(ranked) - 1, HEAT_EXAMPLES).astype(int))]
    heat = model.heat_maps(Scores(*(column[rows] for column in scores)), HEAT_SIDE)
    if heat is None:
        return {}
    truth = {} if problem.test.masks is None else {"truth": problem.test.masks[rows]}
    images = problem.test.images[rows]
    return {"anomalous": resize_all(images, min(images.shape[1], 256)), "heat": heat} | truth


def run_one_class(work: Work, cache: FeatureCache | None) -> None:
    config, problem = work.config, work.problem
    images = problem.train.images
    found = (
        estimate_orientation(work, fitting.training_inputs(config, images, problem.seed)) if estimates(config) else {}
    )
    model = fitting.fit(config, images, work.stages, found["train"].preserving if found else None, cache)
    model = dataclasses.replace(model, value_range=problem.dataset.value_range)
    if config.score.detector == "margin" and not config.patches.size:
        cache = {}  # The paper's own score reads the same features, which take longer than the training.
    scores = {name: score_viewpoint(model, problem, name, cache) for name in parse_viewpoints(config.eval.viewpoints)}
    work.metrics |= ranking_metrics(model, problem, scores) | own_score_metrics(model, problem, scores, cache)
    for viewpoint, (normality, *_) in scores.items():
        if np.ptp(normality) <= 1e-6 * np.abs(normality).max():
            work.warnings.append(f"The scores under the {viewpoint} viewpoint are constant: the model has collapsed.")

    studied = config.eval.by_rai or config.eval.trajectory
    accuracy = _rotation_accuracy(model, problem) if studied else None
    if accuracy is not None:
        work.metrics["rotation_accuracy"] = float(accuracy.mean())
    if "fixed" in scores:
        work.examples |= _heat_examples(model, problem, scores["fixed"])
        if config.eval.by_rai and "test" in found:
            work.metrics |= metrics_apart(
                scores["fixed"].normality, accuracy, problem.is_normal, found["test"].agnostic
            )
    elif config.eval.by_rai:
        work.warnings.append("eval.by_rai divides the AUROC of the fixed viewpoint, which eval.viewpoints leaves out.")
    if not (work.folder and work.stages.workdir):
        return
    if config.eval.trajectory:
        _trajectory(work, work.folder, work.stages.workdir)
    save_model(model, work.folder / "model.safetensors")
    rows = (
        (image_id, viewpoint, int(is_normal), float(normality))
        for viewpoint, it in scores.items()
        for image_id, is_normal, normality in zip(problem.test.ids, problem.is_normal, it.normality, strict=True)
    )
    write_csv(work.folder / "test_scores.csv", ["id", "viewpoint", "is_normal", "normality"], rows)
