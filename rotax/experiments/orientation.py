"""What an experiment reports of its estimate: metrics, a table of every image, and example images."""

import numpy as np

from rotax.datasets.splits import NO_CLASS, Split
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
        return {"train": (Split.whole(patches, np.full(len(patches), NO_CLASS)), estimate)}
    found, normal_test = {"train": (problem.train, estimate)}, problem.test.take(problem.test.is_normal)
    if estimate.of_others:
        found["test"] = normal_test, estimate.of_others(normal_test.images)
    elif normal_test.agnostic is not None:
        found["test"] = normal_test, Estimate.of_mask(every_rotation_or_none(normal_test.agnostic == 1))
    return found


def report_estimate(run: ActiveRun, estimate: Estimate) -> Estimate | None:
    """Given the estimate for the training inputs, returns that for the normal test images, if there is one."""
    found, names = _by_split(run, estimate), SETS[run.plan.settings["stage2.transformations"]].names
    header, rows = ["id", "split", "rai", *(f"p_{name}" for name in names)], []
    has_paths = any(found["train"][0].paths)
    for name, (split, its_estimate) in found.items():
        run.metrics[f"rai_fraction_{name}"] = float(its_estimate.agnostic.mean())
        most_agnostic_first = np.argsort(its_estimate.probabilities[:, 0], kind="stable")
        run.examples[f"agnostic_{name}"] = split.images[most_agnostic_first[:EXAMPLES]]
        run.examples[f"oriented_{name}"] = split.images[most_agnostic_first[::-1][:EXAMPLES]]
        columns = [its_estimate.agnostic.astype(int), *its_estimate.probabilities.T, *[split.paths] * has_paths]
        rows += [(image_id, name, *cells) for image_id, *cells in zip(split.ids, *columns, strict=True)]
    if run.folder:
        write_csv(run.folder / "transformations.csv", header + ["path"] * has_paths, rows)
    if (truth := run.problem.train.agnostic) is not None:
        is_found, is_true = estimate.agnostic[truth >= 0], truth[truth >= 0] == 1
        hits = {"rai_precision": is_true[is_found], "rai_recall": is_found[is_true]}
        run.metrics |= {name: float(hits[name].mean()) for name in hits if len(hits[name])}
    if estimate.of_negatives:
        run.metrics["masked_negatives"] = float(estimate.of_negatives.preserving[:, 1:].mean())
    run.preserved = dict(zip(names[1:], estimate.preserving.mean(axis=0).tolist()[1:], strict=True))
    return found["test"][1] if "test" in found else None
