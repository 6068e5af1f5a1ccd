"""The one-class protocol: train on one class, and rank the test set under each viewpoint."""

import dataclasses
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

from rotax.config.planning import with_published_score
from rotax.datasets.splits import Split
from rotax.errors import RunError
from rotax.experiments.problems import Problem
from rotax.experiments.records import ActiveRun
from rotax.export.model_file import save_model
from rotax.model import Model, Scores
from rotax.networks.layers import Variables
from rotax.plan import Plan
from rotax.report.tables.metrics import AGAINST
from rotax.report.tables.summaries import pearson
from rotax.scoring.extraction import FeatureCache
from rotax.system.arguments import split_list
from rotax.system.files import write_csv
from rotax.training import checkpoints
from rotax.training.loop import snapshot_steps
from rotax.transforms.viewpoints import seen_from
from rotax.two_sides.mask import Estimate

Metrics = dict[str, float]


def auroc(is_normal: np.ndarray, normality: np.ndarray) -> float:
    return float(roc_auc_score(is_normal, normality))


def aupr(is_normal: np.ndarray, normality: np.ndarray) -> float:
    """Average precision, with the anomalies as the positives."""
    return float(average_precision_score(~is_normal, -normality))


def fpr95(is_normal: np.ndarray, normality: np.ndarray) -> float:
    """The share of the normal images that are flagged by the first threshold to flag 95% of the anomalies."""
    false_alarms, detections, _ = roc_curve(~is_normal, -normality, drop_intermediate=False)
    return float(false_alarms[np.argmax(detections >= 0.95)])


def _scores(model: Model, problem: Problem, viewpoint: str, cache: FeatureCache | None = None) -> Scores:
    images = seen_from(viewpoint, problem.test.images, problem.seed, problem.dataset.shifts_preserve_class)
    scores = model.score(images, f"Scoring ({viewpoint})", cache)
    if not np.isfinite(scores.normality).all():
        raise RunError(f"{model.plan.method.name} gave scores that are not finite. Lower train.learning_rate.")
    return scores


def _ranking_metrics(problem: Problem, scores: dict[str, Scores], **measures: Callable[..., float]) -> Metrics:
    """Each measure under each viewpoint: over all the test images, and then against each outlier set alone."""
    test, subsets = problem.test, {"": np.ones(len(problem.test), bool)}
    for outliers in problem.dataset.outliers:
        subsets[AGAINST + outliers.name] = test.is_normal | (test.outlier_sets == outliers.name)
    return {
        f"{name}_{viewpoint}{suffix}": measure(test.is_normal[rows], scores[viewpoint].normality[rows])
        for viewpoint in scores
        for name, measure in measures.items()
        for suffix, rows in subsets.items()
    }


def score_and_measure(
    model: Model, problem: Problem, viewpoints: Iterable[str], cache: FeatureCache | None = None
) -> tuple[dict[str, Scores], Metrics]:
    """The scores by viewpoint, and the metrics. Those include the paper's own score's, if `eval.own_score` asks."""
    plan, masks = model.plan, problem.test.masks
    scores = {name: _scores(model, problem, name, cache) for name in viewpoints}
    metrics = _ranking_metrics(problem, scores, auroc=auroc, aupr=aupr, fpr95=fpr95)
    has_maps = "fixed" in scores and scores["fixed"].maps.ndim == 3
    if has_maps and masks is not None and masks.any():  # Those of a category that came without any are blank.
        anomaly = model.canvas.anomaly_map(scores["fixed"].maps, masks.shape[1:])
        metrics["pixel_auroc"] = auroc(masks.ravel(), anomaly.ravel())
    if plan.method.score.detector != "own" and plan.evaluation.own_score:
        own = model_of(with_published_score(plan), problem, model.variables, cache)
        own_scores = {name: _scores(own, problem, name, cache) for name in scores}
        metrics |= _ranking_metrics(problem, own_scores, auroc_own=auroc)
    return scores, metrics


def model_of(plan: Plan, problem: Problem, variables: Variables, cache: FeatureCache | None = None) -> Model:
    """With its scorer fitted afresh."""
    images = problem.train.images
    return Model.unfitted(plan, variables, problem.seed, images.shape[1]).fitted_to(images, cache)


def _rotation_accuracy(model: Model, problem: Problem) -> np.ndarray | None:
    """For each normal test image, the share of its four rotations that the network names."""
    model = model.with_own_score()  # Other scores discard the heads.
    if model.method.rotation_logits is None:
        return None
    logits = model.method.rotation_logits(model.features(problem.test.images[problem.test.is_normal]))
    return (np.asarray(logits).argmax(axis=2) == np.arange(logits.shape[1])).mean(axis=1)


def metrics_apart(test: Split, normality: np.ndarray, accuracy: np.ndarray | None, rai: np.ndarray) -> Metrics:
    """Figure 5 and Table B: the agnostic normal images, and then the others, each against all the anomalies."""
    metrics, is_normal = {}, test.is_normal
    for name, members in (("rai", rai), ("non_rai", ~rai)):
        if members.any():
            kept = ~is_normal
            kept[np.flatnonzero(is_normal)[members]] = True
            metrics[f"auroc_{name}"] = auroc(is_normal[kept], normality[kept])
            if accuracy is not None:
                metrics[f"rotation_accuracy_{name}"] = float(accuracy[members].mean())
    return metrics


def _trajectory(run: ActiveRun, folder: Path) -> None:
    """Figure 1(a). It only watches: the run's result is the last checkpoint's, whatever the others score."""
    stage, problem, rows = folder.parents[1] / run.store.used[-1]["dir"], run.problem, []
    for step in sorted(snapshot_steps(run.plan.method.train, checkpoints.saved_steps(stage)[-1])):
        model = model_of(run.plan, problem, checkpoints.read_variables(stage, step))
        accuracy = float(np.asarray(_rotation_accuracy(model, problem)).mean())
        normality = _scores(model, problem, "fixed").normality
        rows.append((step, accuracy, auroc(problem.test.is_normal, normality)))
    write_csv(folder / "trajectory.csv", ["step", "rotation_accuracy", "auroc"], rows)
    _, accuracies, aurocs = zip(*rows, strict=True)
    if (correlation := pearson(accuracies, aurocs)) is not None:
        run.metrics["trajectory_r"] = correlation


def _write_scores(path: Path, problem: Problem, scores: dict[str, Scores]) -> None:
    test = problem.test
    origins = {"class": test.classes, "outlier_set": test.outlier_sets, "path": test.paths}
    known = {name: column for name, column in origins.items() if any(column)}
    rows = (
        (test.ids[row], viewpoint, int(test.is_normal[row]), float(normality), *(it[row] for it in known.values()))
        for viewpoint, scored in scores.items()
        for row, normality in enumerate(scored.normality)
    )
    write_csv(path, ["id", "viewpoint", "is_normal", "normality", *known], rows)


def measure_one_class(run: ActiveRun, model: Model, test_estimate: Estimate | None) -> None:
    evaluation, problem = run.plan.evaluation, run.problem
    scores, metrics = score_and_measure(model, problem, split_list(evaluation.viewpoints), run.cache)
    run.metrics |= metrics
    for viewpoint, (normality, *_) in scores.items():
        if np.ptp(normality) <= 1e-6 * np.abs(normality).max():
            run.warnings.append(f"The {viewpoint} viewpoint's scores are constant: the model has collapsed.")

    accuracy = _rotation_accuracy(model, problem) if evaluation.by_rai or evaluation.trajectory else None
    if accuracy is not None:
        run.metrics["rotation_accuracy"] = float(accuracy.mean())
    if evaluation.by_rai and test_estimate:
        run.metrics |= metrics_apart(problem.test, scores["fixed"].normality, accuracy, test_estimate.agnostic)
    if evaluation.trajectory and run.folder:
        _trajectory(run, run.folder)
    if run.folder:
        save_model(dataclasses.replace(model, pixel_rule=problem.dataset.pixel_rule), run.folder / "model.safetensors")
        _write_scores(run.folder / "test_scores.csv", problem, scores)
