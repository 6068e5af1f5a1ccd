"""Table B of "Rotation Has Two Sides": does the mask help, and on which images?

    python -m rotax.main --config=cifar10_transformations:cpu --config.stage1.method=pretrained \\
        --config.data.classes=airplane,bird,cat --config.data.max_test=0 --workdir=runs/pretrained
    python benchmarks/mask_effect.py --estimate runs/pretrained --workdir runs/cifar10_rai-cpu

The first command makes one fixed estimate. It divides the normal test images into agnostic ones and the rest, and is
also the pretrained mask. Each class and seed then trains with no mask, with the mask from scratch, and with that one.
Finished work in the workdir is reused.
"""

import argparse
import csv
import json
from pathlib import Path

import numpy as np

from rotax.config.files import configure
from rotax.config.keys import parse_seeds
from rotax.config.planning import plan_of
from rotax.datasets.selection import class_indices
from rotax.experiments.one_class import auroc, metrics_apart, under_own_score
from rotax.experiments.problems import Problem, load_dataset, one_class_problem
from rotax.experiments.records import run_dir
from rotax.plan import Plan
from rotax.system.arguments import split_list
from rotax.system.digests import digest, fingerprint
from rotax.system.files import write_json
from rotax.training import devices
from rotax.training.phase import Examples
from rotax.two_sides import Estimate, stages
from rotax.two_sides.sources import Known
from rotax.workdir.results import read_runs
from rotax.workdir.stage_store import StageStore

MASKS = ("none", "from scratch", "pretrained")
SCORES = ("configured", "own")
GROUPS = {"auroc": "All images", "auroc_rai": "Agnostic", "auroc_non_rai": "The rest"}


def fixed_estimate(workdir: Path, problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """The preserving rotations [N, 4] of the training images, and of the normal test images."""
    (run,) = (run for run in read_runs(workdir) if run["normal_class"] == problem.name)
    with (workdir / run["dir"] / "transformations.csv").open(newline="") as file:
        rows = {(row["split"], int(row["id"])): row for row in csv.DictReader(file)}

    def mask_of(split: str, ids: np.ndarray) -> np.ndarray:
        probabilities = [[float(rows[split, i][f"p_{angle}"]) for angle in (0, 90, 180, 270)] for i in ids]
        return Estimate.by_the_rule(np.array(probabilities)).preserving

    return mask_of("train", problem.train.ids), mask_of("test", problem.test.ids[problem.is_normal])


def measure(plan: Plan, problem: Problem, mask: str, estimate: Path, workdir: Path) -> dict[str, dict[str, float]]:
    """Each score's AUROC over all images and over each group. With no mask given, `fit` estimates one from scratch."""
    images = problem.train.images
    train_mask, test_mask = fixed_estimate(estimate, problem)
    given = {"none": Examples.of(images).preserving, "from scratch": None, "pretrained": train_mask}[mask]
    model, _ = stages.fit(plan, images, StageStore(plan.system, problem.seed, workdir), Known(mask=given))
    figures = {}
    for score, scoring_model in zip(SCORES, (model, under_own_score(model, images)), strict=True):
        normality = scoring_model.score(problem.test.images, "Scoring").normality
        apart = metrics_apart(normality, None, problem.is_normal, test_mask[:, 1:].any(axis=1))
        figures[score] = {"auroc": auroc(problem.is_normal, normality)} | apart
    return figures


def print_table(figures: dict, classes: list[str], seeds: list[int], score: str) -> None:
    """The AUROC with no mask, and the mean and standard deviation of each mask's paired gain."""

    def per_cent(names: list[str], mask: str, group: str) -> np.ndarray:
        return 100 * np.array([figures[name, seed, mask][score][group] for name in names for seed in seeds])

    print(f"\nUnder the {score} score:\n\n| Class | Images | No mask | Gain, from scratch | Gain, pretrained |")
    print("|---|---|---:|---:|---:|")
    for label, names in {**{name: [name] for name in classes}, "mean": classes}.items():
        for group, title in GROUPS.items():
            baseline = per_cent(names, "none", group)
            gains = [per_cent(names, mask, group) - baseline for mask in MASKS[1:]]
            cells = [f"{gain.mean():+.1f} ± {gain.std(ddof=min(len(gain) - 1, 1)):.1f}" for gain in gains]
            print(f"| {label.capitalize()} | {title} | {baseline.mean():.1f} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--estimate", type=Path, required=True, help="the workdir of the fixed estimate")
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--config", default="cifar10_rai:cpu")
    parser.add_argument("--classes", default="airplane,bird,cat")
    parser.add_argument("--seeds", default="0,1,2")
    arguments = parser.parse_args()

    _, resolution = configure(arguments.config, {"method.rotation_aware": True, "data.classes": arguments.classes})
    plan = plan_of(resolution.settings)
    devices.prepare(plan.system)
    dataset, workdir = load_dataset(plan.data), arguments.workdir.absolute()
    classes, seeds = split_list(arguments.classes), parse_seeds(arguments.seeds)
    figures = {}
    for seed in seeds:
        for name in classes:
            problem = one_class_problem(plan, dataset, *class_indices(dataset.classes, name), seed)
            estimated = fingerprint(*fixed_estimate(arguments.estimate, problem))
            for mask in MASKS:
                stored = workdir / "mask_effect" / f"{digest(run_dir(plan, problem), estimated, mask)}.json"
                if not stored.exists():
                    write_json(stored, measure(plan, problem, mask, arguments.estimate, workdir))
                figures[name, seed, mask] = json.loads(stored.read_text())
    for score in SCORES:
        print_table(figures, classes, seeds, score)


if __name__ == "__main__":
    main()
