"""The one-class protocol: train on one class, and rank the test set under each viewpoint."""

import dataclasses
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

from rotax.config.planning import with_published_score
from rotax.errors import RunError
from rotax.experiments.orientation import report_estimate
from rotax.experiments.problems import Problem
from rotax.experiments.records import ActiveRun
from rotax.export.model_file import save_model
from rotax.images.resizing import resize_all
from rotax.model import Model, Scores
from rotax.networks.layers import Variables
from rotax.plan import Plan
from rotax.report.tables.summaries import pearson
from rotax.scoring.extraction import FeatureCache
from rotax.system.files import write_csv
from rotax.training import checkpoints
from rotax.training.loop import snapshot_steps
from rotax.transforms.viewpoints import seen_from
from rotax.two_sides import stages
from rotax.two_sides.mask import Estimate
from rotax.workdir.results import against

Measure = Callable[[np.ndarray, np.ndarray], float]  # Of bool is_normal [N] and normality [N].

HEAT_EXAMPLES, HEAT_SIDE = 6, 128


def score_viewpoint(model: Model, problem: Problem, viewpoint: str, cache: FeatureCache | None = None) -> Scores:
    images = seen_from(viewpoint, problem.test.images, problem.seed, problem.dataset.shifts_preserve_class)
    scores = model.score(images, f"Scoring ({viewpoint})", cache)
    if not np.isfinite(scores.normality).all():
        raise RunError(f"{model.plan.method.name} gave scores that are not finite. Lower train.learning_rate.")
    return scores


def auroc(is_normal: np.ndarray, normality: np.ndarray) -> float:
    return float(roc_auc_score(is_normal, normality))


def aupr(is_normal: np.ndarray, normality: np.ndarray) -> float:
    """Average precision, with the anomalies as the positives."""
    return float(average_precision_score(~is_normal, -normality))


def fpr95(is_normal: np.ndarray, normality: np.ndarray) -> float:
    """The share of the normal images that are flagged by the first threshold to flag 95% of the anomalies."""
    false_alarms, detections, _ = roc_curve(~is_normal, -normality, drop_intermediate=False)
    return float(false_alarms[np.argmax(detections >= 0.95)])


def _by_outlier_set(name: str, measure: Measure, problem: Problem, scores: Scores) -> dict[str, float]:
    """The figure over all the test images, and then against each outlier set alone."""
    is_normal, normality = problem.is_normal, scores.normality
    metrics = {name: measure(is_normal, normality)}
    for outliers in problem.dataset.outliers:
        rows = is_normal | (problem.test.outlier_sets == outliers.name)
        metrics[against(name, outliers.name)] = measure(is_normal[rows], normality[rows])
    return metrics


def _masks(problem: Problem) -> np.ndarray | None:
    """Those of a category that came without any are blank."""
    masks = problem.test.masks
    return masks if masks is not None and masks.any() else None


def ranking_metrics(model: Model, problem: Problem, scores: dict[str, Scores]) -> dict[str, float]:
    metrics: dict[str, float] = {}
    for viewpoint, scored in scores.items():
        for name, measure in (("auroc", auroc), ("aupr", aupr), ("fpr95", fpr95)):
            metrics |= _by_outlier_set(f"{name}_{viewpoint}", measure, problem, scored)
    masks = _masks(problem)
    if masks is not None and "fixed" in scores:
        heat = model.heat_maps(scores["fixed"], masks.shape[1])
        if heat is not None:
            metrics["pixel_auroc"] = auroc(masks.ravel(), heat.ravel())
    return metrics


def own_score_metrics(
    model: Model, problem: Problem, viewpoints: Iterable[str], cache: FeatureCache | None = None
) -> dict[str, float]:
    """The AUROC of the same network under its paper's score, where another is configured."""
    if model.plan.method.score.detector == "own" or not model.plan.evaluation.own_score:
        return {}
    unfitted = dataclasses.replace(model, plan=with_published_score(model.plan), fitted={})
    own = unfitted.fitted_to(problem.train.images, cache)
    metrics: dict[str, float] = {}
    for viewpoint in viewpoints:
        scores = score_viewpoint(own, problem, viewpoint, cache)
        metrics |= _by_outlier_set(f"auroc_own_{viewpoint}", auroc, problem, scores)
    return metrics


def model_of(plan: Plan, problem: Problem, variables: Variables) -> Model:
    """With its scorer fitted afresh."""
    images = problem.train.images
    return Model.unfitted(plan, variables, problem.seed, images.shape[1]).fitted_to(images)


def _rotation_accuracy(model: Model, problem: Problem) -> np.ndarray | None:
    """For each normal test image, the share of its four rotations that the network names."""
    model = model.with_own_score()  # Other scores discard the heads.
    if model.method.rotation_logits is None:
        return None
    logits = model.method.rotation_logits(model.features(problem.test.images[problem.is_normal]))
    return (np.asarray(logits).argmax(axis=2) == np.arange(logits.shape[1])).mean(axis=1)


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


def _trajectory(run: ActiveRun, folder: Path, workdir: Path) -> None:
    """Figure 1(a). It only watches: the run's result is the last checkpoint's, whatever the others score."""
    stage, problem, rows = workdir / run.store.used[-1]["dir"], run.problem, []
    for step in sorted(snapshot_steps(run.plan.method.train, checkpoints.saved_steps(stage)[-1])):
        model = model_of(run.plan, problem, checkpoints.read_variables(stage, step))
        accuracy = float(np.asarray(_rotation_accuracy(model, problem)).mean())
        normality = score_viewpoint(model, problem, "fixed").normality
        rows.append((step, accuracy, auroc(problem.is_normal, normality)))
    write_csv(folder / "trajectory.csv", ["step", "rotation_accuracy", "auroc"], rows)
    _, accuracies, aurocs = zip(*rows, strict=True)
    if (correlation := pearson(accuracies, aurocs)) is not None:
        run.metrics["trajectory_r"] = correlation


def _heat_examples(model: Model, problem: Problem, scores: Scores) -> dict[str, np.ndarray]:
    """Anomalies from across the range of scores, so that the misses show too."""
    anomalies = np.flatnonzero(~problem.is_normal)
    ranked = anomalies[np.argsort(scores.normality[anomalies])]
    rows = ranked[np.unique(np.linspace(0, len(ranked) - 1, HEAT_EXAMPLES).astype(int))]
    heat = model.heat_maps(Scores(*(column[rows] for column in scores)), HEAT_SIDE)
    if heat is None:
        return {}
    truth = {} if (masks := _masks(problem)) is None else {"truth": masks[rows]}
    images = problem.test.images[rows]
    return {"anomalous": resize_all(images, min(images.shape[1], 256)), "heat": heat} | truth


def _measure_rotations(run: ActiveRun, model: Model, fixed: Scores | None, test_estimate: Estimate | None) -> None:
    """The metrics that `eval.by_rai` and `eval.trajectory` ask for."""
    evaluation, problem = run.plan.evaluation, run.problem
    accuracy = _rotation_accuracy(model, problem)
    if accuracy is not None:
        run.metrics["rotation_accuracy"] = float(accuracy.mean())
    if evaluation.by_rai and fixed and test_estimate:
        run.metrics |= metrics_apart(fixed.normality, accuracy, problem.is_normal, test_estimate.agnostic)
    if evaluation.trajectory and run.folder and run.store.workdir:
        _trajectory(run, run.folder, run.store.workdir)


def _write_scores(path: Path, problem: Problem, scores: dict[str, Scores]) -> None:
    test = problem.test
    class_names = problem.dataset.class_names_of(test)
    origins = {"class": class_names, "outlier_set": test.outlier_sets, "path": test.paths}
    known = {name: column for name, column in origins.items() if column is not None}
    origin_cells = list(zip(*known.values(), strict=True))
    rows = (
        (test.ids[row], viewpoint, int(problem.is_normal[row]), float(normality), *origin_cells[row])
        for viewpoint, scored in scores.items()
        for row, normality in enumerate(scored.normality)
    )
    write_csv(path, ["id", "viewpoint", "is_normal", "normality", *known], rows)


def run_one_class(run: ActiveRun, cache: FeatureCache | None) -> None:
    plan, problem = run.plan, run.problem
    model, estimate = stages.fit(plan, problem.train.images, run.store, problem.given(plan), cache)
    model = dataclasses.replace(model, pixel_rule=problem.dataset.pixel_rule)
    estimates = report_estimate(run, estimate) if estimate else {}

    if plan.method.score.detector == "margin" and not plan.patches.size:
        cache = {}  # The paper's own score reads the same features, which take longer than the training.
    scores = {name: score_viewpoint(model, problem, name, cache) for name in plan.evaluation.viewpoints}
    run.metrics |= ranking_metrics(model, problem, scores) | own_score_metrics(model, problem, scores, cache)
    for viewpoint, (normality, *_) in scores.items():
        if np.ptp(normality) <= 1e-6 * np.abs(normality).max():
            run.warnings.append(f"The {viewpoint} viewpoint's scores are constant: the model has collapsed.")

    if plan.evaluation.by_rai or plan.evaluation.trajectory:
        _measure_rotations(run, model, scores.get("fixed"), estimates.get("test"))
    if "fixed" in scores:
        run.examples |= _heat_examples(model, problem, scores["fixed"])
    if run.folder:
        save_model(model, run.folder / "model.safetensors")
        _write_scores(run.folder / "test_scores.csv", problem, scores)
