"""An item's measurements as the tables of `rotax table`, with notes on how they were made."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from scipy.stats import rankdata

from rotax.config.keys import BUDGETS
from rotax.experiments.reproduce.items import MASKED, Item, Row, recipe_of
from rotax.experiments.reproduce.measurements import Measurement
from rotax.report.blocks import Table
from rotax.report.tables.metrics import METRICS, as_published
from rotax.report.tables.published import published_notes
from rotax.report.tables.render import class_table, mask_tables, metric_names
from rotax.report.tables.series import Series
from rotax.report.tables.summaries import Cells, as_table, class_means, mean_over, pearson
from rotax.workdir.results import grouped

MOST_NAMED_CLASSES = 15  # Beyond this the columns are numbered, as in GROC's tables.


def series_of(item: Item, measurements: Sequence[Measurement]) -> list[Series]:
    """In the order of the item's rows. Within a row, current recipes and larger budgets come first."""
    found = []
    for row in item.rows:
        runs = [
            it for it in measurements if (it.item, it.row) == (row.item, row.name) and it.normal_class in item.classes
        ]
        of_row = [_series(item, row, alike) for alike in grouped(runs, lambda run: run.setting).values()]
        found += sorted(of_row, key=lambda one: (not one.first["is_current"], BUDGETS.index(one.first["budget"])))
    return found


def _series(item: Item, row: Row, measurements: Sequence[Measurement]) -> Series:
    first = measurements[0]
    is_current = first.recipe == recipe_of(row, first.budget)
    age = "" if is_current else f"earlier recipe of {first.release}"
    precision = "" if first.precision == "float32" else first.precision
    remarks = list(filter(None, [f"{first.budget} budget", age, first.changes, first.subset and "subset", precision]))
    shared = {"dataset": item.title, "class_count": len(item.classes), "rotation_aware": row.name.endswith(MASKED)}
    shared["is_current"] = is_current
    runs = [vars(it) | shared | {"class_index": item.all_classes.index(it.normal_class)} for it in measurements]
    settings = {"method.name": row.name.removesuffix(MASKED), "remarks": "; ".join(remarks)}
    return Series(runs, row.label, row.label, remarks, settings)


def tables_of(item: Item, measurements: Sequence[Measurement]) -> list[Table]:
    """Those that hold a measured figure. The last one says how the figures of all were made."""
    series = series_of(item, measurements)
    # The same network's AUROC may have been measured under its paper's score too.
    names = [name for name in metric_names(series) if as_published(name) in item.metrics]
    aurocs = [name for name in names if as_published(name) == "auroc_fixed"]
    gains = [table for name in aurocs for table in mask_tables(_pooled(series), name)]
    if not names or len({row.benchmark for row in item.rows}) > 1:  # Its runs are described under their own items.
        return [_numbered(table, item) for table in gains]

    facts = [_facts(one) for one in series]
    common = [fact for fact in facts[0] if all(fact in others for others in facts)]
    marked, marks = [], {"": ""}  # By the facts that set a row apart.
    for one, its_facts in zip(series, facts, strict=True):
        mark = marks.setdefault("; ".join(fact for fact in its_facts if fact not in common), f"({len(marks)})")
        marked.append(replace(one, name=f"{one.name} {mark}".strip()))
    notes = [f"All our rows: {'; '.join(common)}."] if common else []
    notes += [*(f"{mark} {apart}." for apart, mark in marks.items() if mark), *_notes(item, series)]
    if len(item.classes) == 1:
        tables = [_table_of_one_class(item, marked, names)]
    else:
        tables = [_numbered(table, item) for table in (*(_class_table(item, marked, name) for name in names), *gains)]
    return [*tables[:-1], replace(tables[-1], notes=[*tables[-1].notes, *notes])]


def _pooled(series: Sequence[Series]) -> list[Series]:
    """Each row over all its benchmarks. Of several earlier recipes in one release, nothing tells which go together."""
    rows = grouped(series, lambda one: (one.name, *one.remarks)).values()
    distinct = [alike for alike in rows if len({one.first["item"] for one in alike}) == len(alike)]
    return [replace(alike[0], runs=[run for one in alike for run in one.runs]) for alike in distinct]


def _class_table(item: Item, series: Sequence[Series], name: str) -> Table:
    peers = [one for one in series if one.values(name)]
    labels = {one.label for one in peers}
    theirs = [
        row for row in item.published if row.metric == name or (row.metric == as_published(name) and row.row in labels)
    ]
    untuned = [each for each in item.classes if each not in item.tuning_classes]
    more_means = {"Untuned mean": untuned} if item.tuning_classes and as_published(name) == "auroc_fixed" else {}
    table = class_table(peers, name, theirs, more_means=more_means)
    return replace(table, notes=[*table.notes, *(note for one in peers for note in _correlations(item, one, name))])


def _correlations(item: Item, series: Series, name: str) -> Iterator[str]:
    """As in Two Sides' Figures 1 and 3, and with the shares that its authors labelled."""
    means, aurocs = (class_means(series.values(each)) for each in (name, "auroc_fixed"))
    ours = [means[each] for each in item.classes] if len(means) == len(item.classes) else []
    found = {}
    if ours and name in ("rotation_accuracy", "rai_fraction_test") and means.keys() == aurocs.keys():
        found["Pearson's r with its AUROC"] = pearson(ours, [aurocs[each] for each in item.classes])
    for row in item.published:
        if ours and name == row.metric == "rai_fraction_train":
            shares = [figure.value for figure in row.by_class.values()]
            found["the rank correlation with the published shares"] = pearson(rankdata(ours), rankdata(shares))
    yield from (f"{series.name}: across classes, {what} is {r:.2f}." for what, r in found.items() if r is not None)


def _table_of_one_class(item: Item, series: Sequence[Series], names: Sequence[str]) -> Table:
    """It has a column for each metric."""
    by_label: dict[str, list[Cells]] = {row.label: [] for row in item.rows}
    for one in series:
        figures = [mean_over(one.values(name), item.classes) for name in names]
        by_label[one.label].append(Cells({"Method": one.name, "Setting": "; ".join(one.remarks)}, figures))
    for label, alike in grouped(item.published, lambda row: row.row).items():
        figures = [{row.metric: row.mean for row in alike}.get(name, "") for name in names]
        by_label[label].append(Cells({"Method": label, "Setting": "published"}, figures, quoted=True))
    rows = [cells for alike in by_label.values() for cells in alike]
    return as_table(item.title, [METRICS[name].title for name in names], rows, published_notes(item.published))


def _numbered(table: Table, item: Item) -> Table:
    if len(item.classes) <= MOST_NAMED_CLASSES:
        return table
    numbers = {name: str(index) for index, name in enumerate(item.classes)}
    key = f"Classes: {', '.join(f'{number} {name}' for name, number in numbers.items())}."
    return replace(table, header=[numbers.get(it, it) for it in table.header], notes=[key, *table.notes])


def _facts(series: Series) -> list[str]:
    """How its figures were made."""
    first, runs = series.first, series.runs
    facts = [departure for run in runs for departure in run["departures"].split("; ")]
    facts += ["" if first["is_current"] else f"recipe {first['recipe']}", first["subset"]]
    for split, words in (("train_images", "training images"), ("test_images", "test images")):
        low, high = min(run[split] for run in runs), max(run[split] for run in runs)
        facts.append(f"{low:,} {words}" if low == high else f"{low:,} to {high:,} {words}")
    facts += [f"seed {', '.join(map(str, sorted({run['seed'] for run in runs})))}", first["precision"]]
    return list(dict.fromkeys(filter(None, facts)))


def _notes(item: Item, series: Sequence[Series]) -> Iterator[str]:
    runs = [run for one in series for run in one.runs]
    yield f"Processors: {'; '.join(sorted({run['processor'] for run in runs}))}."
    for release, alike in sorted(grouped(runs, lambda run: run["release"]).items()):
        yield f"Release {release}, at commits {', '.join(sorted({run['commit'] for run in alike}))}."
    if item.tuning_classes:
        tuned = ", ".join(item.tuning_classes)
        yield f"The untuned mean leaves out the classes that our UniCon, CSI and Rot were tuned on: {tuned}."
    if item.note:
        yield item.note
