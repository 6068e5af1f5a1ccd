"""Runs and workdirs as an experiment would leave them, without the training."""

from rotax.system.files import write_json

CLASSES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]


def made_up_run(method="csi", index=0, seed=0, *, mask=False, metrics=None, auroc=0.8, **fields):
    run = {
        "format": 1,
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
        "config": {"method": {"name": method, "rotation_aware": mask}, "stage2": {"whiten": False}, "seeds": str(seed)},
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
