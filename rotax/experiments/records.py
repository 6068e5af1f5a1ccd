"""A run's folder, and the record of it that run.json holds."""

import dataclasses
import importlib.metadata
import platform
import re
from pathlib import Path
from typing import Any

import numpy as np

from rotax.config.keys import Role, without
from rotax.config.resolution import overrides
from rotax.experiments.problems import Problem
from rotax.methods.registry import METHODS
from rotax.networks.encoders import PRETRAINED
from rotax.networks.weights import pretrained_identity
from rotax.plan import Plan
from rotax.scoring.extraction import FeatureCache
from rotax.system.digests import digest, fingerprint
from rotax.training.devices import describe_hardware
from rotax.upgrade.settings import SETTINGS_VERSION
from rotax.version import __version__
from rotax.workdir.identity import of_run
from rotax.workdir.results import FORMAT, Run
from rotax.workdir.stage_store import StageStore

LONGEST_WORD = 40  # In a folder's name.


@dataclasses.dataclass
class ActiveRun:
    """One run under way, and what it has measured so far. Its store holds its record."""

    plan: Plan
    problem: Problem
    store: StageStore
    cache: FeatureCache | None  # Features that the runs of an experiment share.
    metrics: dict[str, float] = dataclasses.field(default_factory=dict)
    warnings: list[str] = dataclasses.field(default_factory=list)
    examples: dict[str, Any] = dataclasses.field(default_factory=dict)  # Pictures for the report.
    preserved: dict[str, float] = dataclasses.field(default_factory=dict)  # Shares of images, by transformation.

    @property
    def folder(self) -> Path | None:
        """None on every host but the first."""
        return self.store.workdir and self.store.workdir / self.store.run["dir"]


def _new_dir(record: Run, normal_class: str) -> str:
    """Relative to the workdir. Any change of settings, images, weights or a plug-in's code gives another folder."""
    identity = digest(of_run(record), record["labelled_fingerprint"], record["code"])
    subject = (record.get("transformations") or record["method"]) + ("_mask" if record["rotation_aware"] else "")
    words = (record["dataset"], normal_class, subject, f"seed{record['seed']}", identity)
    return "runs/" + "-".join(re.sub(r"\W+", "_", word, flags=re.ASCII)[:LONGEST_WORD] for word in words)


def _variant(plan: Plan) -> str:
    by_source = {"estimator": "mask", "pnda": "PNDA mask", "truth": "true mask"}
    parts = [by_source[plan.settings["method.mask_source"]]] if plan.use_mask else []
    if plan.method.score.search != "none":
        parts.append(plan.method.score.search)
    return " ".join(f"+ {part}" for part in parts)


def _uses_outside_data(plan: Plan) -> bool:
    """A stage I that only divides the test images does not count, since no score depends on it."""
    stage_one_counts = plan.use_mask or plan.task == "transformations"
    return plan.method.network.name in PRETRAINED or (
        stage_one_counts and plan.settings["stage1.method"] == "pretrained"
    )


def _protocol(problem: Problem) -> Run:
    """The fields that say which images are normal, and which are anomalies."""
    classes, named = problem.dataset.classes, problem.named
    fields: Run = {"normal_class": problem.name}
    if len(named) == 1:
        fields["class_index"] = named[0]
    elif named:
        fields["class_index"] = len(classes)  # Past those of the single classes.
        fields["joined_classes"] = [classes[label] for label in named]
    if problem.all_but:
        fields["anomalous_class"] = problem.dataset.name_of(named)
    if problem.dataset.outliers:
        fields["outliers"] = [outliers.name for outliers in problem.dataset.outliers]
    if contaminating := int(np.sum(~problem.train.is_normal)):
        fields["contaminating_images"] = contaminating
    return fields


def describe(plan: Plan, problem: Problem) -> Run:
    """What is known of a run before it starts."""
    labelled, method = problem.given(plan).labelled, METHODS[plan.method.name]
    weights = pretrained_identity(plan.method.network)
    if plan.estimation:
        weights = weights + pretrained_identity(plan.estimation.stage_one.network)
    record = {
        "format": FORMAT,
        "task": plan.task,
        "dataset": plan.data.name,
        "seed": problem.seed,
        "method": "stage2" if plan.task == "transformations" else plan.method.name,
        "variant": _variant(plan),
        "rotation_aware": plan.use_mask,
        "budget": plan.budget,
        "overrides": overrides(dict(plan.settings)),
        "counts": {"train": len(problem.train), "test": len(problem.test)},
        "subset": problem.subset,
        "outside_data": _uses_outside_data(plan),
        "class_count": len(problem.dataset.classes),
        "data_fingerprint": problem.fingerprint,
        "test_fingerprint": fingerprint(problem.test.images, problem.test.is_normal),
        "train_set": problem.train_set,
        "test_set": problem.test_set,
        "label_set": problem.label_set,
        "left_out": problem.left_out,
        "labelled_fingerprint": fingerprint(labelled.inputs, labelled.labels) if labelled else "",
        "settings_version": SETTINGS_VERSION,
        "config": without(plan.settings, Role.HARDWARE),
        "weights": digest(weights) if weights else "",
        "code": method.code,
    }
    if plan.task != "multi_class":
        record |= _protocol(problem)
    if plan.task == "transformations":
        record["transformations"] = plan.settings["stage2.transformations"]
    if method.plugin:
        record |= {"plugin": method.plugin, "plugin_code": method.plugin_code}
    return record | {"dir": _new_dir(record, problem.name)}


def environment() -> Run:
    libraries = {name: importlib.metadata.version(name) for name in ("jax", "flax", "optax", "orbax-checkpoint")}
    return {
        "versions": {"rotax": __version__, "python": platform.python_version()} | libraries,
        "hardware": describe_hardware(),
    }
