"""An item's measurements as the tables of its paper, with each published row under ours."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

from rotax.config.keys import BUDGETS
from rotax.experiments.reproduce.items import MASKED, Item, Row, recipe_of
from rotax.experiments.reproduce.measurements import Measurement
from rotax.report import blocks
from rotax.report.blocks import Cell, Number, Table
from rotax.report.tables.metrics import METRICS
from rotax.report.tables.published import all_published
from rotax.report.tables.summaries import Values, class_means, interval, pearson
from rotax.workdir.results import grouped

UNTUNED = "Untuned mean"
MOST_NAMED_CLASSES = 15  # Beyond this the columns are numbered, as in GROC's tables.
# The same network's AUROC under further scores, by how their metrics' names begin.
SCORES = {"auroc": "", "auroc_own": "the paper's own score", "auroc_plain": "the paper's score without test views"}

Columns = dict[str, tuple[str, Sequence[str]]]  # By heading, a metric and the classes over which it is averaged.


@dataclasses.dataclass(frozen=True)
class Line:
    """The runs of one row that differ in class and seed alone, under one score."""

    row: Row
    runs: Sequence[Measurement]
    is_current: bool  # Whether the row's recipe is still the one that they ran with.
    score: str = "auroc"
    mark: str = ""  # Of its note. It is the same in all of an item's tables.

    @property
    def source(self) -> str:
        remarks = {
            f"earlier recipe of {self.runs[0].release}": not self.is_current,
            "changed settings": self.runs[0].changes,
            "subset": self.runs[0].subset,
            SCORES[self.score]: SCORES[self.score],
        }
        return ", ".join(["rotax", self.runs[0].budget, *filter(remarks.get, remarks)])

    def values(self, metric: str) -> Values:
        if SCORES[self.score]:
            metric = f"{self.score}_{metric.removeprefix('auroc_')}"
        by_class = grouped((run for run in self.runs if metric in run.metrics), lambda run: run.normal_class)
        return {name: {run.seed: run.metrics[metric] for run in runs} for name, runs in by_class.items()}

    @functools.cached_property
    def facts(self) -> list[str]:
        """How the figures were made."""
        first, runs = self.runs[0], self.runs
        facts = [
            *(departure for run in runs for departure in run.departures.split("; ")),
            "" if self.is_current else f"recipe {first.recipe}",
            first.changes,
            first.subset,
            f"{_span(run.train_images for run in runs)} training images",
            f"{_span(run.test_images for run in runs)} test images",
            f"seed {', '.join(map(str, sorted({run.seed for run in runs})))}",
            first.precision,
        ]
        return list(dict.fromkeys(filter(None, facts)))


def lines_of(item: Item, measurements: Sequence[Measurement]) -> list[Line]:
    """In the order of the item's rows. Within a row, current recipes and larger budgets come first."""
    lines = []
    for row in item.rows:
        classes = item.classes_of(row.benchmark)
        runs = [it for it in measurements if (it.item, it.row) == (row.item, row.name) and it.normal_class in classes]
        of_row = [
            Line(row, alike, is_current=alike[0].recipe == recipe_of(row, alike[0].budget))
            for _, alike in sorted(grouped(runs, lambda run: run.setting).items())
        ]
        lines += sorted(of_row, key=lambda line: (not line.is_current, BUDGETS.index(line.runs[0].budget)))
    return lines


def tables_of(item: Item, measurements: Sequence[Measurement]) -> list[Table]:
    """Those that hold a measured figure. The last one says how the figures of all were made."""
    measured = lines_of(item, measurements)
    common = [fact for line in measured[:1] for fact in line.facts if all(fact in other.facts for other in measured)]
    lines, marks = [], {"": ""}  # By the facts that set a line apart.
    for line in measured:
        mark = marks.setdefault("; ".join(fact for fact in line.facts if fact not in common), f"({len(marks)})")
        lines += [dataclasses.replace(line, score=score, mark=mark) for score in SCORES]
    tables = [_means_table(item, lines)] if "means" in item.layouts else []
    if "classes" in item.layouts:
        tables += [_class_table(item, lines, metric) for metric in item.metrics]
    if "gains" in item.layouts:
        tables.append(_gain_table(item, lines))
    tables = [table for table in tables if not all(row.quoted for row in table.rows)]
    if tables and item.layouts != ("gains",):  # Its runs are described where their own figures stand.
        ways = [
            f"{mark or 'All our rows:'} {facts or '; '.join(common)}."
            for facts, mark in marks.items()
            if facts or common
        ]
        tables[-1] = dataclasses.replace(tables[-1], notes=[*tables[-1].notes, *ways, *_notes(item, measured)])
    return tables


def _notes(item: Item, lines: Sequence[Line]) -> Iterator[str]:
    runs = [run for line in lines for run in line.runs]
    yield f"Processors: {'; '.join(sorted({run.processor for run in runs}))}."
    for release, alike in sorted(grouped(runs, lambda run: run.release).items()):
        yield f"Release {release}, at commits {', '.join(sorted({run.commit for run in alike}))}."
    if _untuned_column(item, "auroc_fixed"):
        tuned = ", ".join(item.benchmark.tuning_classes)
        yield f"The untuned mean leaves out the classes that our UniCon, CSI and Rot were tuned on: {tuned}."
    for note, rows in grouped(item.published, lambda row: row.note).items():
        if note:
            yield f"Published {', '.join(dict.fromkeys(row.row for row in rows))}: {note}"
    if item.note:
        yield item.note


def _span(counts: Iterable[int]) -> str:
    low, *_, high = sorted(2 * list(counts))
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"


def _untuned_column(item: Item, metric: str) -> Columns:
    untuned = [name for name in item.benchmark.classes if name not in item.benchmark.tuning_classes]
    is_tuned = item.benchmark.tuning_classes and not item.classes and any(row.name == "unicon" for row in item.rows)
    return {UNTUNED: (metric, untuned)} if is_tuned and metric == "auroc_fixed" else {}


def _class_table(item: Item, lines: Sequence[Line], metric: str) -> Table:
    classes = item.classes_of(item.benchmark)
    are_numbered = len(classes) > MOST_NAMED_CLASSES
    columns: Columns = {str(index) if are_numbered else name: (metric, [name]) for index, name in enumerate(classes)}
    columns |= {"Mean": (metric, classes)} | _untuned_column(item, metric)
    ours = [(line, _our_cells(line, columns)) for line in lines if line.values(metric)]
    for line, cells in ours:
        figures, aurocs = class_means(line.values(metric)), class_means(line.values("auroc_fixed"))
        if METRICS[metric].against_auroc and set(classes) <= figures.keys() & aurocs.keys():
            r = pearson([figures[name] for name in classes], [aurocs[name] for name in classes])
            cells["r with AUROC"] = "" if r is None else Number(r, decimals=2)
    # Where the paper gives means alone, they stand in the table of means.
    theirs = {} if "means" in item.layouts else _published_cells(item, columns)
    key = "Classes: " + ", ".join(f"{index} {name}" for index, name in enumerate(classes)) + "."
    return _table(item, f"{item.title}: {METRICS[metric].title}", ours, theirs, [key] if are_numbered else [])


def _means_table(item: Item, lines: Sequence[Line]) -> Table:
    classes = item.classes_of(item.benchmark)
    columns: Columns = {METRICS[metric].title: (metric, classes) for metric in item.metrics}
    columns |= _untuned_column(item, "auroc_fixed")
    ours = []
    for line in lines:
        if measured := {name for metric in item.metrics for name in line.values(metric)}:
            coverage: dict[str, Cell] = {"Classes": f"{len(measured)} of {len(classes)}"} if len(classes) > 1 else {}
            ours.append((line, coverage | _our_cells(line, columns)))
    return _table(item, item.title, ours, _published_cells(item, columns), [])


def _our_cells(line: Line, columns: Columns) -> dict[str, Cell]:
    """A cell is empty unless all of its classes were measured."""
    cells: dict[str, Cell] = {}
    for heading, (metric, classes) in columns.items():
        values = line.values(metric)
        is_measured = set(classes) <= values.keys()
        cells[heading] = METRICS[metric].mean({name: values[name] for name in classes}) if is_measured else ""
    return cells


def _published_cells(item: Item, columns: Columns) -> dict[str, dict[str, Cell]]:
    """By the row's label, then by heading."""
    found: dict[str, dict[str, Cell]] = {}
    for row in item.published:
        by_name = {item.benchmark.classes[index]: figure for index, figure in row.by_class.items()}
        for heading, (metric, classes) in columns.items():
            if metric == row.metric and classes == item.classes_of(item.benchmark):
                found.setdefault(row.row, {})[heading] = row.mean
            elif metric == row.metric and set(classes) <= by_name.keys():
                mean = Number(fmean(by_name[name].value for name in classes))
                found.setdefault(row.row, {})[heading] = mean if len(classes) > 1 else by_name[classes[0]]
    return found


def _table(
    item: Item,
    title: str,
    ours: Sequence[tuple[Line, dict[str, Cell]]],
    theirs: dict[str, dict[str, Cell]],
    notes: Sequence[str],
) -> Table:
    """From each line's and each published row's cells by heading."""
    headings = list(dict.fromkeys(heading for _, cells in ours for heading in cells))
    rows = []
    for label in dict.fromkeys([*(row.label for row in item.rows), *theirs]):
        sources = [(f"{line.source} {line.mark}".strip(), cells) for line, cells in ours if line.row.label == label]
        for source, cells in sources + ([("published", theirs[label])] if label in theirs else []):
            figures = [cells.get(heading, "") for heading in headings]
            rows.append(blocks.Row([label, source, *figures], quoted=source == "published"))
    return Table(title, ["Method", "Source", *headings], rows, notes)


def _gains(masked: Line, plain: Line) -> list[float]:
    """For each class, the mean difference in AUROC between the runs with the same seed, in points."""
    before, gains = plain.values("auroc_fixed"), []
    for name, after in masked.values("auroc_fixed").items():
        if seeds := after.keys() & before.get(name, {}).keys():
            gains.append(100 * fmean(after[seed] - before[name][seed] for seed in seeds))
    return gains


def _gain_cells(gains: Sequence[float], class_count: int) -> list[Cell]:
    mean = Number(fmean(gains), signed=True, decimals=2, mark="†" if len(gains) < class_count else "")
    return [f"{len(gains)} of {class_count}", str(sum(gain > 0 for gain in gains)), mean, interval(gains)]


def _published_gain(masked: Row, plain: Row) -> Cell:
    place = ("Two Sides", masked.benchmark.name, "auroc_fixed")
    means = {row.row: row.mean.value for row in all_published() if (row.paper, row.dataset, row.metric) == place}
    return Number(means[masked.label] - means[plain.label], signed=True) if masked.label in means else ""


def _gain_table(item: Item, lines: Sequence[Line]) -> Table:
    def conditions(line: Line) -> tuple[str, ...]:
        run = line.runs[0]
        return ", ".join(filter(None, [line.source, run.precision, run.changes])), run.item, run.subset

    # Of several earlier recipes in one release, nothing tells which belong together.
    alone = [it[0] for it in grouped(lines, lambda line: (line.row.name, conditions(line))).values() if len(it) == 1]
    pairs = [
        (masked, plain)
        for masked, plain in itertools.product(alone, alone)
        if masked.row.name == plain.row.name + MASKED and conditions(masked) == conditions(plain)
        if _gains(masked, plain)
    ]
    class_count = sum(len(benchmark.classes) for benchmark in {row.benchmark for row in item.rows})
    rows = []
    for (label, source), alike in grouped(pairs, lambda pair: (pair[1].row.label, conditions(pair[1])[0])).items():
        for masked, plain in alike:
            benchmark = plain.row.benchmark
            cells = _gain_cells(_gains(masked, plain), len(benchmark.classes))
            rows.append(blocks.Row([label, source, benchmark.title, *cells, _published_gain(masked.row, plain.row)]))
        if len({plain.row.benchmark for _, plain in alike}) == len(alike) > 1:
            gains = [gain for pair in alike for gain in _gains(*pair)]
            rows.append(blocks.Row([label, source, "Both", *_gain_cells(gains, class_count), ""]))
    header = ["Method", "Source", "Data", "Classes", "Classes that gain", "Mean gain", "95% interval", "Published"]
    note = (
        "A class's gain is its AUROC with the mask less that without it, at the same seeds, in points."
        " The interval is Student's t over the classes. † marks a mean over only some of them."
    )
    return Table(f"{item.title}: paired differences", header, rows, [note])
