"""Runs and workdirs as an experiment would leave them, without the training."""

import functools

from rotax.config.keys import DEFAULTS
from rotax.config.resolution import recipe
from rotax.methods.registry import METHODS
from rotax.system.files import write_json
from rotax.upgrade.settings import SETTINGS_VERSION

CLASSES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]


@functools.cache
def published(method, mask):
    chosen = {"method.name": method if method in METHODS else "csi", "method.rotation_aware": mask}
    return recipe(DEFAULTS | chosen, "published") | {"method.name": method}


def made_up_run(method="csi", index=0, seed=0, *, mask=False, metrics=None, auroc=0.8, config=(), **fields):
    run = {
        "format": 2,
        "settings_version": SETTINGS_VERSION,
        "task": "one_class",
        "dataset": "cifar10",
        "seed": seed,
        "method": method,
        "budget": "paper",
        "overrides": {},
        "counts": {"train": 5000, "test": 10000},
        "subset": False,
        "outside_data": False,
        "variant": "+ mask" if mask else "",
        "metrics": {"auroc_fixed": auroc} if metrics is None else metrics,
        "warnings": [],
        "seconds": 60.0,
        "versions": {"jax": "0.10.2"},
        "hardware": "2 x cpu",
        "dir": f"runs/{method}-{mask}-{index}-{seed}",
        "config": published(method, mask) | {"seeds": str(seed)} | fields.get("overrides", {}) | dict(config),
        "stages": [],
        "rotation_aware": mask,
        "class_count": 10,
    }
    if index is not None:
        run |= {"normal_class": CLASSES[index], "class_index": index}
    return run | fields


def store(workdir, run):
    """Writes the run's record and returns its folder."""
    write_json(workdir / run["dir"] / "run.json", run)
    return workdir / run["dir"]
