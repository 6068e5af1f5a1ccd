"""What an experiment reports of its estimate: metrics, a table of every image, and example images."""

from collections.abc import Iterator

import numpy as np

from rotax.datasets.splits import Split
from rotax.experiments.records import ActiveRun
from rotax.scoring.patch_maps import training_inputs
from rotax.system.files import write_csv
from rotax.transforms.sets import SETS
from rotax.two_sides.mask import Estimate, every_rotation_or_none

EXAMPLES = 8


def _by_split(run: ActiveRun, estimate: Estimate) -> dict[str, tuple[Split, Estimate]]:
    """For the training inputs and, where they are images like them, the normal test images."""
    plan, problem = run.plan, run.problem
    if plan.patches.size:
        patches = training_inputs(problem.train.images, plan.patches, problem.seed)
        return {"train": (Split.whole(patches, np.zeros(len(patches))), estimate)}
    found, normal_test = {"train": (problem.train, estimate)}, problem.test.take(problem.is_normal)
    if estimate.of_others:
        found["test"] = normal_test, estimate.of_others(normal_test.images)
    elif problem.agnostic_test is not None:
        is_agnostic = problem.agnostic_test[problem.is_normal] == 1
        found["test"] = normal_test, Estimate.of_mask(every_rotation_or_none(is_agnostic))
    return found


def _against_truth(found: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    found, truth = found[truth >= 0], truth[truth >= 0] == 1
    shares = {"rai_precision": truth[found], "rai_recall": found[truth]}
    return {name: float(hits.mean()) for name, hits in shares.items() if len(hits)}


def _rows(name: str, split: Split, estimate: Estimate) -> Iterator[list[object]]:
    for row, agnostic in enumerate(estimate.agnostic):
        path = [] if split.paths is None else [split.paths[row]]
        yield [split.ids[row], name, int(agnostic), *estimate.probabilities[row], *path]


def report_estimate(run: ActiveRun, estimate: Estimate) -> dict[str, Estimate]:
    """Given the estimate for the training inputs, returns that for each split."""
    estimation, problem = run.plan.estimation, run.problem
    assert estimation
    found, names = _by_split(run, estimate), SETS[estimation.stage_two.transformations].names
    for name, (split, its_estimate) in found.items():
        run.metrics[f"rai_fraction_{name}"] = float(its_estimate.agnostic.mean())
        most_agnostic_first = np.argsort(its_estimate.probabilities[:, 0], kind="stable")
        run.examples[f"agnostic_{name}"] = split.images[most_agnostic_first[:EXAMPLES]]
        run.examples[f"oriented_{name}"] = split.images[most_agnostic_first[::-1][:EXAMPLES]]
    if problem.agnostic_train is not None:
        run.metrics |= _against_truth(estimate.agnostic, problem.agnostic_train)
    if run.folder:
        path = [] if found["train"][0].paths is None else ["path"]
        header = ["id", "split", "rai", *(f"p_{name}" for name in names), *path]
        rows = [row for name, pair in found.items() for row in _rows(name, *pair)]
        write_csv(run.folder / "transformations.csv", header, rows)
    if estimate.of_negatives:
        run.metrics["masked_negatives"] = float(estimate.of_negatives.preserving[:, 1:].mean())
    shares = estimate.preserving.mean(axis=0).tolist()
    run.preserved = dict(zip(names[1:], shares[1:], strict=True))
    return {name: its_estimate for name, (_, its_estimate) in found.items()}
