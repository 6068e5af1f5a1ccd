"""An item's measurements as the tables of its paper, with each published row under ours."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

from scipy import stats

from rotax.config.keys import BUDGETS
from rotax.experiments.reproduce.items import MASKED, Benchmark, Item, Row, recipe_of
from rotax.experiments.reproduce.measurements import Measurement
from rotax.report import blocks
from rotax.report.blocks import Cell, Number, Table
from rotax.report.tables.metrics import METRICS
from rotax.report.tables.published import Published, all_published
from rotax.report.tables.render import pearson
from rotax.workdir.results import grouped

OWN_SCORE = "the paper's own score"
UNTUNED = "Untuned mean"
MOST_NAMED_CLASSES = 15  # Beyond this the columns are numbered, as in GROC's tables.

Values = dict[str, dict[int, float]]  # By class, then by seed.


@dataclasses.dataclass(frozen=True)
class Line:
    """The runs of one row that differ in class and seed alone, under one score."""

    row: Row
    runs: Sequence[Measurement]
    is_current: bool  # Whether the row's recipe is still the one that they ran with.
    own_score: bool = False
    note_number: int = 0  # The same in all of an item's tables, and shared by lines that were made alike.

    @property
    def source(self) -> str:
        words = ["rotax", self.runs[0].budget]
        if not self.is_current:
            words.append(f"earlier recipe: {self.runs[0].recipe}")
        if self.runs[0].changes:
            words.append("changed settings")
        if self.runs[0].subset:
            words.append("subset")
        if self.own_score:
            words.append(OWN_SCORE)
        return ", ".join(words)

    def values(self, metric: str) -> Values:
        if self.own_score:
            metric = f"auroc_own_{metric.removeprefix('auroc_')}"
        values: Values = {}
        for run in self.runs:
            if metric in run.metrics:
                values.setdefault(run.normal_class, {})[run.seed] = run.metrics[metric]
        return values

    @property
    def note(self) -> str:
        """How the figures were made."""
        first, runs = self.runs[0], self.runs
        departures = dict.fromkeys(part for run in runs for part in run.departures.split("; "))
        facts = {
            "Departures": ", ".join(filter(None, departures)),
            "Settings": first.changes,
            "Subset": first.subset,
            "Training images": _span(run.train_images for run in runs),
            "Test images": _span(run.test_images for run in runs),
            "Seeds": ", ".join(map(str, sorted({run.seed for run in runs}))),
            "Precision": first.precision,
            "Processor": "; ".join(sorted({run.processor for run in runs})),
            "Commit": ", ".join(sorted({run.commit for run in runs})),
        }
        return " ".join(f"{name}: {fact}." for name, fact in facts.items() if fact)


def lines_of(item: Item, measurements: Sequence[Measurement]) -> list[Line]:
    """In the order of the item's rows. Within a row, current recipes and larger budgets come first."""
    lines = []
    for row in item.rows:
        classes = item.classes_of(row.benchmark)
        stored = [run for run in measurements if (run.item, run.row) == (row.item, row.name)]
        runs = [run for run in stored if run.normal_class in classes]
        of_row = [
            Line(row, alike, is_current=alike[0].recipe == recipe_of(row, alike[0].budget))
            for _, alike in sorted(grouped(runs, lambda run: run.setting).items())
        ]
        lines += sorted(of_row, key=lambda line: (not line.is_current, BUDGETS.index(line.runs[0].budget)))
    return lines


def tables_of(item: Item, measurements: Sequence[Measurement]) -> list[Table]:
    measured = lines_of(item, measurements)
    notes = list(dict.fromkeys(line.note for line in measured))
    lines = [
        dataclasses.replace(line, own_score=own_score, note_number=notes.index(line.note) + 1)
        for line in measured
        for own_score in (False, True)
    ]
    tables = []
    if "means" in item.layouts:
        tables.append(_means_table(item, lines))
    if "classes" in item.layouts:
        tables += [_class_table(item, lines, metric) for metric in item.metrics]
    if "gains" in item.layouts:
        tables.append(_gain_table(item, lines))
    return [table for table in tables if table.rows]


def _span(counts: Iterable[int]) -> str:
    low, *_, high = sorted(2 * list(counts))
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"


def _mean(values: Values, classes: Sequence[str], metric: str) -> Cell:
    """Empty unless every class was measured. It has a deviation only if all of them have the same seeds."""
    if not all(name in values for name in classes):
        return ""
    by_class = [values[name] for name in classes]
    same_seeds = all(by_seed.keys() == by_class[0].keys() for by_seed in by_class)
    seed_means = [fmean(by_seed[seed] for by_seed in by_class) for seed in by_class[0]] if same_seeds else []
    return METRICS[metric].number(fmean(fmean(by_seed.values()) for by_seed in by_class), seed_means)


def _published_mean(row: Published, benchmark: Benchmark, classes: Sequence[str]) -> Cell:
    figures = [row.by_class.get(benchmark.classes.index(name)) for name in classes]
    known = [figure for figure in figures if figure]
    if len(known) < len(classes):
        return ""
    return known[0] if len(known) == 1 else Number(fmean(figure.value for figure in known))


def _published(item: Item, metrics: Sequence[str]) -> list[Published]:
    dataset = item.rows[0].benchmark.name
    return [
        row
        for row in all_published()
        if (row.paper, row.table) == item.published and row.dataset == dataset and row.metric in metrics
    ]


def _untuned(item: Item) -> list[str]:
    benchmark = item.rows[0].benchmark
    return [name for name in benchmark.classes if name not in benchmark.tuning_classes]


def _class_table(item: Item, lines: Sequence[Line], metric: str) -> Table:
    benchmark = item.rows[0].benchmark
    classes = item.classes_of(benchmark)
    published = _published(item, [metric])
    ours, theirs = [], {}
    for line in lines:
        if values := line.values(metric):
            cells = {name: _mean(values, [name], metric) for name in classes}
            cells["Mean"] = _mean(values, classes, metric)
            if item.shows_untuned_mean:
                cells[UNTUNED] = _mean(values, _untuned(item), metric)
            if METRICS[metric].against_auroc and (r := _correlation(values, line.values("auroc_fixed"), classes)):
                cells["r with AUROC"] = r
            ours.append((line, cells))
    for row in published:
        theirs[row.row] = {name: _published_mean(row, benchmark, [name]) for name in classes} | {"Mean": row.mean}
        if item.shows_untuned_mean:
            theirs[row.row][UNTUNED] = _published_mean(row, benchmark, _untuned(item))
    if "means" in item.layouts:
        theirs = {}  # Where the paper gives means alone, they stand in the table of means.
    table = _table(item, f"{item.title}: {METRICS[metric].title}", ours, theirs, published)
    if len(classes) <= MOST_NAMED_CLASSES:
        return table
    header = [str(classes.index(name)) if name in classes else name for name in table.header]
    key = "Classes: " + ", ".join(f"{index} {name}" for index, name in enumerate(classes)) + "."
    return dataclasses.replace(table, header=header, notes=[key, *table.notes])


def _correlation(values: Values, aurocs: Values, classes: Sequence[str]) -> Cell:
    if not all(name in values and name in aurocs for name in classes):
        return ""
    class_means = [fmean(values[name].values()) for name in classes]
    class_aurocs = [fmean(aurocs[name].values()) for name in classes]
    r = pearson(class_means, class_aurocs)
    return "" if r is None else Number(r, decimals=2)


def _means_table(item: Item, lines: Sequence[Line]) -> Table:
    classes = item.classes_of(item.rows[0].benchmark)
    published = _published(item, item.metrics)
    ours = []
    for line in lines:
        by_metric = {metric: line.values(metric) for metric in item.metrics}
        if measured := {name for values in by_metric.values() for name in values}:
            cells: dict[str, Cell] = {"Classes": f"{len(measured)} of {len(classes)}"} if len(classes) > 1 else {}
            for metric, values in by_metric.items():
                cells[METRICS[metric].title] = _mean(values, classes, metric)
            if item.shows_untuned_mean:
                cells[UNTUNED] = _mean(by_metric["auroc_fixed"], _untuned(item), "auroc_fixed")
            ours.append((line, cells))
    theirs: dict[str, dict[str, Cell]] = {}
    for row in published:
        theirs.setdefault(row.row, {})[METRICS[row.metric].title] = row.mean
    return _table(item, item.title, ours, theirs, published)


def _table(
    item: Item,
    title: str,
    ours: Sequence[tuple[Line, dict[str, Cell]]],
    theirs: dict[str, dict[str, Cell]],
    published: Sequence[Published],
) -> Table:
    """From each line's and each published row's cells by column."""
    every_row = [*(cells for _, cells in ours), *theirs.values()]
    columns = list(dict.fromkeys(column for cells in every_row for column in cells))
    rows = []
    for label in dict.fromkeys([*(row.label for row in item.rows), *theirs]):
        for line, cells in ours:
            if line.row.label == label:
                source = f"{line.source} ({line.note_number})"
                rows.append(blocks.Row([label, source, *(cells.get(column, "") for column in columns)]))
        if label in theirs:
            figures = [theirs[label].get(column, "") for column in columns]
            rows.append(blocks.Row([label, "published", *figures], quoted=True))

    notes = list(dict.fromkeys(f"({line.note_number}) {line.note}" for line, _ in ours))
    if UNTUNED in columns:
        tuned = ", ".join(item.rows[0].benchmark.tuning_classes)
        notes.append(f"The untuned mean leaves out the classes that our UniCon, CSI and Rot were tuned on: {tuned}.")
    for note, alike in grouped(published, lambda row: row.note).items():
        if note:
            notes.append(f"Published {', '.join(dict.fromkeys(row.row for row in alike))}: {note}")
    if item.note:
        notes.append(item.note)
    return Table(title, ["Method", "Source", *columns], rows, notes)


def _gains(masked: Line, plain: Line) -> list[float]:
    """For each class, the mean difference in AUROC between the runs with the same seed, in points."""
    before, gains = plain.values("auroc_fixed"), []
    for name, after in masked.values("auroc_fixed").items():
        if seeds := after.keys() & before.get(name, {}).keys():
            gains.append(100 * fmean(after[seed] - before[name][seed] for seed in seeds))
    return gains


def _pairs(lines: Sequence[Line]) -> Iterator[tuple[Line, Line]]:
    """The lines of current recipes that differ in the mask alone."""

    def conditions(line: Line) -> tuple[object, ...]:
        run = line.runs[0]
        return run.item, run.budget, run.changes, run.subset, run.precision, line.own_score

    current = [line for line in lines if line.is_current]
    for masked in current:
        for plain in current:
            if masked.row.name == plain.row.name + MASKED and conditions(masked) == conditions(plain):
                yield masked, plain


def _gain_cells(gains: Sequence[float], class_count: int) -> list[Cell]:
    mean = Number(fmean(gains), signed=True, decimals=2, mark="†" if len(gains) < class_count else "")
    interval = ""
    if len(gains) > 1:
        reach = stats.t.ppf(0.975, len(gains) - 1) * stats.sem(gains)
        interval = f"{mean.value - reach:+z.2f} to {mean.value + reach:+z.2f}"
    return [f"{len(gains)} of {class_count}", str(sum(gain > 0 for gain in gains)), mean, interval]


def _published_gain(masked: Row, plain: Row) -> Cell:
    means = {
        row.row: row.mean.value
        for row in all_published()
        if (row.paper, row.dataset, row.metric) == ("Two Sides", masked.benchmark.name, "auroc_fixed")
    }
    return Number(means[masked.label] - means[plain.label], signed=True) if masked.label in means else ""


def _gain_table(item: Item, lines: Sequence[Line]) -> Table:
    def description(pair: tuple[Line, Line]) -> tuple[str, str]:
        plain, run = pair[1], pair[1].runs[0]
        return plain.row.label, ", ".join(filter(None, [plain.source, run.precision, run.changes]))

    class_count = sum(len(benchmark.classes) for benchmark in {row.benchmark for row in item.rows})
    with_common_runs = [pair for pair in _pairs(lines) if _gains(*pair)]
    rows = []
    for (label, source), pairs in grouped(with_common_runs, description).items():
        for masked, plain in pairs:
            benchmark = plain.row.benchmark
            cells = _gain_cells(_gains(masked, plain), len(benchmark.classes))
            published = _published_gain(masked.row, plain.row)
            rows.append(blocks.Row([label, source, benchmark.title, *cells, published]))
        if len({plain.row.benchmark for _, plain in pairs}) == len(pairs) > 1:
            gains = [gain for pair in pairs for gain in _gains(*pair)]
            rows.append(blocks.Row([label, source, "Both", *_gain_cells(gains, class_count), ""]))
    header = ["Method", "Source", "Data", "Classes", "Classes that gain", "Mean gain", "95% interval", "Published"]
    notes = [
        "A class's gain is its AUROC with the mask less that without it, at the same seeds, in points."
        " The interval is Student's t over the classes. † marks a mean over only some of them."
    ]
    return Table(f"{item.title}: paired differences", header, rows, notes)
