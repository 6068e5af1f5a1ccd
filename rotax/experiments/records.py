"""A run's folder, and the record of it that run.json holds."""

import dataclasses
import importlib.metadata
import platform
import re
from pathlib import Path
from typing import Any

from rotax.config import ENCODERS, PATHS, Config, digest, flatten, non_default
from rotax.experiments.problems import Problem
from rotax.experiments.results import FORMAT, Run
from rotax.methods.rotated_views import MASK_REVISION
from rotax.pipeline.consistency import estimates
from rotax.pipeline.frozen import frozen_identity
from rotax.pipeline.recipe import overrides
from rotax.pipeline.stages import Stages, fingerprint
from rotax.training.devices import describe_hardware
from rotax.version import __version__

_NOT_IDENTITY = ("seeds", "data.classes", *PATHS)


@dataclasses.dataclass
class Work:
    """One run under way. `folder` is None on every host but the first."""

    name: str
    config: Config
    problem: Problem
    stages: Stages
    folder: Path | None
    metrics: dict[str, float] = dataclasses.field(default_factory=dict)
    warnings: list[str] = dataclasses.field(default_factory=list)
    examples: dict[str, Any] = dataclasses.field(default_factory=dict)  # Pictures for the report.


def _is_setting(name: str) -> bool:
    """Of the system's settings, only the precision changes a result."""
    return name == "system.precision" or not name.startswith("system.")


def _weights(config: Config) -> list[object]:
    networks = [config.network, config.stage1.network] if estimates(config) else [config.network]
    return [part for network in networks for part in frozen_identity(network)]


def _mask_revision(config: Config) -> dict[str, int]:
    return {"mask_revision": MASK_REVISION} if config.method.rotation_aware else {}


def run_dir(config: Config, problem: Problem) -> str:
    """Relative to the workdir. Any change of settings, images or weights gives another folder."""
    changed = non_default(config, "")
    settings = {name: value for name, value in changed.items() if _is_setting(name) and name not in _NOT_IDENTITY}
    settings |= _mask_revision(config)
    labelled = problem.labelled(config) if estimates(config) else None
    data = [problem.fingerprint, labelled and fingerprint(*labelled)]
    identity = digest(settings, problem.name, problem.seed, data, _weights(config))
    method = config.stage2.transformations if config.task == "transformations" else config.method.name
    words = (
        config.data.name,
        problem.name,
        method + "_mask" * config.method.rotation_aware,
        f"seed{problem.seed}",
        identity,
    )
    return "runs/" + "-".join(re.sub(r"\W+", "_", word, flags=re.ASCII)[:40] for word in words)


def _variant(config: Config) -> str:
    source = {"estimator": "", "pnda": "PNDA ", "truth": "true "}[config.method.mask_source]
    parts = [f"+ {source}mask"] if config.method.rotation_aware else []
    return " ".join(parts + ([f"+ {config.score.search}"] if config.score.search != "none" else []))


def describe(config: Config, problem: Problem) -> Run:
    """What is known of a run before it starts."""
    uses_stage_one = config.method.rotation_aware or config.task == "transformations"
    record = {
        "format": FORMAT,
        "task": config.task,
        "dataset": config.data.name,
        "seed": problem.seed,
        "method": "stage2" if config.task == "transformations" else config.method.name,
        "variant": _variant(config),
        "rotation_aware": config.method.rotation_aware,
        "budget": config.budget,
        "overrides": overrides(config),
        "counts": {"train": len(problem.train), "test": len(problem.test)},
        "subset": problem.subset,
        "outside_data": config.network.name in ENCODERS or (uses_stage_one and config.stage1.method == "pretrained"),
        "class_count": len(problem.dataset.classes),
        "dir": run_dir(config, problem),
        "data_fingerprint": problem.fingerprint,
        "config": {name: value for name, value in flatten(config).items() if _is_setting(name)},
        "weights": digest(weights) if (weights := _weights(config)) else "",
        **_mask_revision(config),
    }
    if problem.normal is not None:
        record |= {"normal_class": problem.name, "class_index": problem.normal}
    return record | ({"transformations": config.stage2.transformations} if config.task == "transformations" else {})


def environment() -> Run:
    libraries = {name: importlib.metadata.version(name) for name in ("jax", "flax", "optax", "orbax-checkpoint")}
    return {
        "versions": {"rotax": __version__, "python": platform.python_version()} | libraries,
        "hardware": describe_hardware(),
    }
