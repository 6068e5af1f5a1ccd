"""Measured figures as CSV files: one file for each item, and in it one line for each run.

`recipe` covers settings, and not code: after an edit that moves a figure, measure its lines again. A reduced copy of a
data set is known by its number of images, so one with every image at a lower quality needs its `subset` set by hand.
"""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from rotax.config.keys import BUDGETS
from rotax.errors import UserError, unknown
from rotax.experiments.reproduce.items import ROWS
from rotax.report.tables.metrics import METRICS
from rotax.system.arguments import check_choice
from rotax.system.files import write_csv
from rotax.system.progress import warn
from rotax.system.spreadsheets import read_table
from rotax.upgrade.runs import upgrade_measurement
from rotax.workdir.results import grouped


@dataclasses.dataclass(frozen=True)
class Measurement:
    item: str
    row: str
    normal_class: str
    seed: int
    budget: str
    recipe: str  # What `recipe_of` gave at the time.
    changes: str  # The settings that were given with --set.
    subset: str  # Empty if the run had all of the publisher's images.
    train_images: int
    test_images: int
    departures: str  # From the paper's method, separated by semicolons.
    release: str
    commit: str
    processor: str
    precision: str
    folder: str  # Of the run, within its workdir.
    metrics: Mapping[str, float]

    @property
    def setting(self) -> tuple[str, ...]:
        """Runs that agree in this make one line of a table, wherever they ran."""
        return self.item, self.row, self.budget, self.recipe, self.changes, self.subset, self.precision

    @property
    def identity(self) -> tuple[tuple[str, ...], str, int]:
        return self.setting, self.normal_class, self.seed


COLUMNS = [field.name for field in dataclasses.fields(Measurement) if field.name != "metrics"]


def read_folder(folder: Path) -> list[Measurement]:
    return joined([], [it for file in sorted(folder.glob("*.csv")) for it in read_file(file)])


def read_source(source: Path) -> list[Measurement]:
    """From a workdir, a folder of CSV files, or one such file."""
    if (source / "measured").is_dir():
        source = source / "measured"
    found = read_folder(source) if source.is_dir() else read_file(source)
    if not found:
        raise UserError(f"{source} holds no measured runs. Give a workdir of rotax reproduce, or its CSV files.")
    return found


def read_file(file: Path) -> list[Measurement]:
    measurements = []
    for line, cells in read_table(file, [name for name in COLUMNS if name != "release"]):
        try:
            measurements.append(_parse(upgrade_measurement(cells)))
        except UserError as error:
            raise UserError(f"{file}, line {line}: {error}") from error
    return measurements


def _parse(cells: dict[str, str]) -> Measurement:
    if (cells["item"], cells["row"]) not in ROWS:
        raise unknown("row", f"{cells['item']} {cells['row']}", map(" ".join, ROWS))
    check_choice("class", cells["normal_class"], ROWS[cells["item"], cells["row"]].benchmark.classes)
    check_choice("budget", cells["budget"], BUDGETS)
    fields: dict = {name: cells[name] for name in COLUMNS}
    for name in ("seed", "train_images", "test_images"):
        if not cells[name].isdecimal():
            raise UserError(f"{name} must be a whole number in digits alone, not {cells[name]!r}.")
        fields[name] = int(cells[name])
    metrics = {name: _metric(name, text) for name, text in cells.items() if text and name not in COLUMNS}
    return Measurement(**fields, metrics=metrics)


def _metric(name: str, text: str) -> float:
    try:
        value = float(text.replace(",", "."))  # A fraction has no thousands.
    except ValueError:
        value = math.nan
    if not math.isfinite(value) or (name in METRICS and abs(value) > 1):
        raise UserError(f"{name} is read as a metric, and must be a fraction such as 0.85, not {text!r}.")
    return value


def joined(earlier: Iterable[Measurement], later: Iterable[Measurement]) -> list[Measurement]:
    """Each run once, with every figure that was ever measured of it. Only a later value replaces one."""
    by_identity = {it.identity: it for it in earlier}
    for new in later:
        old = by_identity.setdefault(new.identity, new)
        if new.metrics.items() <= old.metrics.items():
            continue
        if replaced := [name for name, value in new.metrics.items() if old.metrics.get(name, value) != value]:
            run = f"{new.item}, {new.row}, {new.normal_class}, seed {new.seed}"
            warn(f"{run}: {', '.join(replaced)} of commit {new.commit} replace those of commit {old.commit}.")
        keeps_some = old.metrics.keys() - new.metrics.keys()
        commits = dict.fromkeys([*old.commit.split(", "), new.commit] if keeps_some else [new.commit])
        metrics = {**old.metrics, **new.metrics}
        by_identity[new.identity] = dataclasses.replace(new, commit=", ".join(commits), metrics=metrics)
    return [by_identity[identity] for identity in sorted(by_identity)]


def add(folder: Path, new: Sequence[Measurement]) -> None:
    """Joins the measurements to those in the folder's files."""
    for item, members in grouped(new, lambda it: it.item).items():
        file = folder / f"{item}.csv"
        measurements = joined(read_file(file) if file.exists() else [], members)
        metrics = sorted({name for it in measurements for name in it.metrics})
        lines = [
            [getattr(it, name) for name in COLUMNS] + [it.metrics.get(name, "") for name in metrics]
            for it in measurements
        ]
        write_csv(file, COLUMNS + metrics, lines)
