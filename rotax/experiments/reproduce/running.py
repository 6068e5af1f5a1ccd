"""Running the rows of some items, one class and seed at a time, and recording each run as it ends."""

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rotax.config.keys import deciding
from rotax.config.usage import unused
from rotax.datasets import benchmarks
from rotax.datasets.selection import class_indices
from rotax.errors import UserError, unknown
from rotax.experiments.reproduce import measurements
from rotax.experiments.reproduce.items import ITEMS, Benchmark, Item, Row, recipe_of, settings_of
from rotax.experiments.reproduce.measurements import Measurement
from rotax.experiments.runner import run_experiment
from rotax.system.files import holding, local_path
from rotax.system.progress import say
from rotax.version import __version__
from rotax.workdir.identity import method_departures
from rotax.workdir.results import Run, grouped

DECIMALS = 5
_CLONE = Path(__file__).resolve().parents[3]
# These say which run or protocol it is, so a figure made under another value would be filed wrongly.
_OF_THE_ROW = ("task", "data.name", "data.normal", "data.outliers", "method.name", "method.rotation_aware")
_OF_OTHER_FLAGS = ("budget", "seeds", "data.classes", "data.dir")


class Job(NamedTuple):
    row: Row
    normal_class: str
    seed: int


def jobs_of(items: Sequence[Item], rows: Sequence[str], classes: str, seeds: Sequence[int]) -> list[Job]:
    """Each run once. A class goes through all of an item's rows first, so that pairs are soon complete."""
    known_rows = dict.fromkeys(row.name for item in items for row in item.rows)
    for name in set(rows) - known_rows.keys():
        raise unknown("row", name, known_rows)
    jobs = []
    for seed in seeds:
        for item in items:
            chosen_rows = [row for row in item.rows if not rows or row.name in rows]
            for benchmark, members in grouped(chosen_rows, lambda row: row.benchmark).items():
                jobs += [Job(row, name, seed) for name in _chosen_classes(item, benchmark, classes) for row in members]
    if not jobs:
        raise UserError(f"These items are not about the classes {classes}. Leave out --classes.")
    return list(dict.fromkeys(jobs))


def _chosen_classes(item: Item, benchmark: Benchmark, classes: str) -> list[str]:
    if len(item.classes) == 1:
        return list(item.classes)
    names = [benchmark.classes[index] for index in class_indices(benchmark.classes, classes)]
    return [name for name in names if name in item.classes]


def measure(
    jobs: Sequence[Job], budget: str, workdir: Path, data_dir: str | None, changes: Mapping[str, Any]
) -> list[Measurement]:
    """Runs, resumes or finds each job. Wrong settings and missing images are refused before the first."""
    for key in changes.keys() & {*_OF_THE_ROW, *_OF_OTHER_FLAGS}:
        raise UserError(f"--set cannot change {key}. Use --rows or another flag, or else python -m rotax.main.")
    changes_in_words = {row: _effective_changes(row, budget, changes) for row in {job.row for job in jobs}}
    root, places, reductions = local_path(data_dir or benchmarks.default_directory()), {}, {}
    for benchmark, members in grouped(jobs, lambda job: job.row.benchmark).items():
        places[benchmark] = root / benchmark.name if benchmark.folder_images else root
        reductions[benchmark] = _check_images(members, budget, places[benchmark])
    commit, measured = _commit(), []
    for number, job in enumerate(jobs, 1):
        row, name, seed = job
        say(f"Run {number} of {len(jobs)}: {row.item}, {row.name}, {name}, seed {seed}.")
        overrides = {**row.settings, **changes, "data.dir": places[row.benchmark], "data.classes": name, "seeds": seed}
        if ITEMS[row.item].published and "eval.own_score" not in unused(settings_of(row, budget, changes)):
            overrides.setdefault("eval.own_score", True)  # A published AUROC is of its paper's own score.
        for run in run_experiment(f"{row.config}:{budget}", workdir, overrides, report=False):
            measured.append(_measurement(job, run, commit, changes_in_words[row], reductions[row.benchmark]))
            record(workdir, measured[-1:])
    return measured


def record(workdir: Path, new: Sequence[Measurement]) -> None:
    """Several processes may share the workdir."""
    with holding(workdir / ".measured.lock", "the measured runs"):
        measurements.add(workdir / "measured", new)


def _effective_changes(row: Row, budget: str, changes: Mapping[str, Any]) -> str:
    """Those that can alter a figure. The precision has a column of its own."""
    recipe, changed = settings_of(row, budget, {}), settings_of(row, budget, changes)
    keys = deciding(changes).keys() - {"system.precision"}
    return "; ".join(f"{key}={changed[key]}" for key in sorted(keys) if changed[key] != recipe[key])


def _check_images(jobs: Sequence[Job], budget: str, place: Path) -> str:
    """Reads the jobs' benchmark. If it is not the publisher's whole set, says so in words."""
    row, classes = jobs[0].row, {job.normal_class for job in jobs}
    settings = settings_of(row, budget, {})
    try:
        dataset = benchmarks.load(settings["data.name"], str(place), settings["data.image_size"], ",".join(classes))
        for name in classes - {"all", *dataset.classes}:
            raise unknown("class", name, dataset.classes)
    except UserError as error:
        raise UserError(
            f"{row.item} needs {row.benchmark.title} under {place}, and nothing was trained. {error}\n"
            f"Put it there, give --data-dir, or choose other items or --classes."
        ) from error
    images = len(dataset.train) + len(dataset.test)
    is_whole = dataset.complete and images >= row.benchmark.folder_images
    return "" if is_whole else f"a reduced copy of {images:,} images"


def _commit() -> str:
    """Of the clone that this code lies in; for an installed copy, the release."""
    if not (_CLONE / ".git").exists():
        return f"release {__version__}"

    def git(*arguments: str) -> str:
        result = subprocess.run(["git", "-C", _CLONE, *arguments], capture_output=True, text=True)
        if result.returncode:
            raise UserError(f"git cannot name the commit of {_CLONE}: {result.stderr.strip()}")
        return result.stdout.strip()

    commit = git("rev-parse", "--short=7", "HEAD")
    return f"{commit} with edits" if git("status", "--porcelain", "rotax", "configs") else commit


def _measurement(job: Job, run: Run, commit: str, changes: str, reduction: str) -> Measurement:
    return Measurement(
        item=job.row.item,
        row=job.row.name,
        normal_class=job.normal_class,
        seed=job.seed,
        budget=run["budget"],
        recipe=recipe_of(job.row, run["budget"]),
        changes=changes,
        subset=reduction or ("a part of the images" if run["subset"] else ""),
        train_images=run["counts"]["train"],
        test_images=run["counts"]["test"],
        departures="; ".join(method_departures(run) + (["outside data"] if run["outside_data"] else [])),
        release=__version__,
        commit=f"before {commit}" if "earlier_code" in run or "changed_code" in run else commit,
        processor=run["hardware"],
        precision=run["config"]["system.precision"],
        folder=run["dir"],
        metrics={name: round(value, DECIMALS) for name, value in run["metrics"].items()},
    )
