"""Running the rows of some items, one class and seed at a time, and recording each run as it ends."""

import dataclasses
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rotax.config.keys import Role, without
from rotax.config.planning import plan_of
from rotax.config.usage import unused
from rotax.datasets import benchmarks
from rotax.datasets.selection import class_indices
from rotax.errors import UserError, unknown
from rotax.experiments.reproduce import measurements
from rotax.experiments.reproduce.items import ITEMS, Benchmark, Item, Row, recipe_of, settings_of
from rotax.experiments.reproduce.measurements import Measurement
from rotax.experiments.runner import run_experiment
from rotax.system.files import holding
from rotax.system.progress import say
from rotax.version import __version__
from rotax.workdir.identity import method_departures
from rotax.workdir.results import Run, grouped

_CLONE = Path(__file__).resolve().parents[3]
# These say which run or protocol it is, so a figure made under another value would be filed wrongly.
_FLAG_INSTEAD = {
    "budget": "--budget",
    "seeds": "--seeds",
    "data.classes": "--classes",
    "data.dir": "--data-dir",
    "data.name": "another item",
    "data.normal": "python -m rotax.main",
    "data.outliers": "python -m rotax.main",
    "task": "another item",
    "method.name": "--rows",
    "method.rotation_aware": "--rows",
}


@dataclasses.dataclass(frozen=True)
class Job:
    row: Row
    normal_class: str
    seed: int


def jobs_of(items: Sequence[Item], rows: Sequence[str], classes: str, seeds: Sequence[int]) -> list[Job]:
    """Each run once. A class goes through all of an item's rows first, so that pairs are soon complete."""
    known_rows = dict.fromkeys(row.name for item in items for row in item.rows)
    for name in rows:
        if name not in known_rows:
            raise unknown("row", name, known_rows)
    jobs: dict[tuple[str, str, str, int], Job] = {}
    for seed in seeds:
        for item in items:
            chosen_rows = [row for row in item.rows if not rows or row.name in rows]
            for benchmark, members in grouped(chosen_rows, lambda row: row.benchmark).items():
                for name in _chosen_classes(item, benchmark, classes):
                    jobs |= {(row.item, row.name, name, seed): Job(row, name, seed) for row in members}
    if not jobs:
        raise UserError(f"These items are not about the classes {classes}. Leave out --classes.")
    return list(jobs.values())


def _chosen_classes(item: Item, benchmark: Benchmark, classes: str) -> list[str]:
    if len(item.classes) == 1:
        return list(item.classes)
    names = [benchmark.classes[index] for index in class_indices(benchmark.classes, classes)]
    return [name for name in names if name in item.classes_of(benchmark)]


def measure(
    jobs: Sequence[Job], budget: str, workdir: Path, data_dir: Path, changes: Mapping[str, Any]
) -> list[Measurement]:
    """Runs, resumes or finds each job. Wrong settings and missing images are refused before the first."""
    for key in changes.keys() & _FLAG_INSTEAD.keys():
        raise UserError(f"--set cannot change {key}. Use {_FLAG_INSTEAD[key]}.")
    rows = {(job.row.item, job.row.name): job.row for job in jobs}
    changes_in_words = {key: _effective_changes(row, budget, changes) for key, row in rows.items()}
    reductions = {
        benchmark: _check_images(members, budget, data_dir)
        for benchmark, members in grouped(jobs, lambda job: job.row.benchmark).items()
    }
    commit, measured = _commit(), []
    for number, job in enumerate(jobs, 1):
        row = job.row
        say(f"Run {number} of {len(jobs)}: {row.item}, {row.name}, {job.normal_class}, seed {job.seed}.")
        selection = {
            "data.dir": str(_place(row.benchmark, data_dir)),
            "data.classes": job.normal_class,
            "seeds": job.seed,
        }
        overrides = {**row.settings, **_own_score(row, budget, changes), **changes, **selection}
        for run in run_experiment(f"{row.config}:{budget}", workdir, overrides, report=False):
            its_changes = changes_in_words[row.item, row.name]
            measured.append(_measurement(job, run, commit, its_changes, reductions[row.benchmark]))
            record(workdir, measured[-1:])
    return measured


def _own_score(row: Row, budget: str, changes: Mapping[str, Any]) -> dict[str, bool]:
    """A row that is set beside a published AUROC is measured under its paper's score too."""
    has_other_score = "eval.own_score" not in unused(settings_of(row, budget, changes))
    return {"eval.own_score": True} if has_other_score and ITEMS[row.item].published else {}


def record(workdir: Path, new: Sequence[Measurement]) -> None:
    """Several processes may share the workdir."""
    with holding(workdir / ".measured.lock", "the measured runs"):
        measurements.add(workdir / "measured", new)


def _effective_changes(row: Row, budget: str, changes: Mapping[str, Any]) -> str:
    """Those that can alter a figure. The precision has a column of its own."""
    recipe, changed = settings_of(row, budget, {}), settings_of(row, budget, changes)
    keys = without(changes, Role.MEASURES, Role.LOCATES, Role.HARDWARE).keys() - {"system.precision"}
    return "; ".join(f"{key}={changed[key]}" for key in sorted(keys) if changed[key] != recipe[key])


def _place(benchmark: Benchmark, data_dir: Path) -> Path:
    return data_dir / benchmark.name if benchmark.folder_images else data_dir


def _check_images(jobs: Sequence[Job], budget: str, data_dir: Path) -> str:
    """Reads the jobs' benchmark. If it is not the publisher's whole set, says so in words."""
    benchmark = jobs[0].row.benchmark
    classes = list(dict.fromkeys(job.normal_class for job in jobs))
    data = plan_of(settings_of(jobs[0].row, budget, {})).data
    place = _place(benchmark, data_dir)
    try:
        dataset = benchmarks.load(data.name, str(place), data.image_size, ",".join(classes))
        for name in set(classes) - {"all", *dataset.classes}:
            raise unknown("class", name, dataset.classes)
    except UserError as error:
        raise UserError(
            f"{jobs[0].row.item} needs {benchmark.title} under {place}, and nothing was trained. {error}\n"
            f"Put it there, give --data-dir, or choose other items or --classes."
        ) from error
    images = len(dataset.train) + len(dataset.test)
    is_whole = dataset.complete and images >= benchmark.folder_images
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
    departures = method_departures(run)
    if run["outside_data"]:
        departures.append("outside data")
    by_other_code = "earlier_code" in run or "changed_code" in run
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
        departures="; ".join(departures),
        release=__version__,
        commit=f"before {commit}" if by_other_code else commit,
        processor=run["hardware"],
        precision=run["config"]["system.precision"],
        folder=run["dir"],
        metrics={name: round(value, measurements.DECIMALS) for name, value in run["metrics"].items()},
    )
