"""Published figures, in per cent and as printed, from published.csv.

"Two Sides" is *Rotation Has Two Sides*, and "GROC" is *One-class classification robust to geometric
transformations*. A line of the file is one row of one table, for one data set and metric; the metric's name
holds the viewpoint. `by_class` lists the figures by class index, with a hyphen for a class that the table omits.
"""

import csv
import functools
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from rotax.report.blocks import Cell, Number
from rotax.workdir.results import grouped


@dataclass(frozen=True)
class Published:
    paper: str
    table: str
    row: str
    dataset: str
    metric: str
    method: str  # Our name for it; empty where the figures do not depend on the method.
    masked: bool
    class_count: int  # How many classes `mean` covers; 0 where all classes were trained together.
    mean: Number
    by_class: Mapping[int, Number]
    note: str

    @property
    def source(self) -> str:
        return f"{self.paper}, Table {self.table}" if self.table else self.paper

    def mean_over(self, indices: Collection[int]) -> Cell:
        """Blank unless the paper gives each of those classes."""
        if not set(indices) <= self.by_class.keys():
            return ""
        figures = [self.by_class[index] for index in indices]
        return Number(fmean(figure.value for figure in figures)) if figures[1:] else figures[0]


@functools.cache
def all_published() -> tuple[Published, ...]:
    with Path(__file__).with_suffix(".csv").open(encoding="utf-8", newline="") as file:
        return tuple(map(_parse, csv.DictReader(file)))


def published(dataset: str, metric: str) -> list[Published]:
    """The rows for a data set and metric. A row that its paper prints in two tables comes once."""
    rows: dict[tuple[str, str], Published] = {}
    for row in all_published():
        if (row.dataset, row.metric) == (dataset, metric):
            rows.setdefault((row.paper, row.row), row)
    return list(rows.values())


def label_of(method: str, masked: bool) -> str:
    """What the papers call that method; empty if they have no such row."""
    return {(row.method, row.masked): row.row for row in all_published()}.get((method, masked), "")


def published_notes(rows: Iterable[Published]) -> list[str]:
    by_note = grouped((row for row in rows if row.note), lambda row: row.note)
    return [f"Published {', '.join(dict.fromkeys(row.row for row in by_note[note]))}: {note}" for note in by_note]


def _parse(line: dict[str, str]) -> Published:
    return Published(
        **{name: line[name] for name in ("paper", "table", "row", "dataset", "metric", "method", "note")},
        masked=line["masked"] == "1",
        class_count=int(line["class_count"]),
        mean=_number(line["mean"]),
        by_class={index: _number(text) for index, text in enumerate(line["by_class"].split()) if text != "-"},
    )


def _number(text: str) -> Number:
    value, _, deviation = text.partition("±")
    return Number(float(value), float(deviation) if deviation else None, decimals=len(value.partition(".")[2]))
