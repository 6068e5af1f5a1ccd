"""Result tables: a row for each setting and a column for each class, beside the published figures."""

import functools
import itertools
import math
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from rotax.config.keys import ESTIMATION_SECTIONS
from rotax.errors import UserError, unknown
from rotax.report.blocks import Cell, Number, Row, Table
from rotax.report.tables.metrics import BY_VIEWPOINT, CONDITIONS, METRICS, Metric, metric_named
from rotax.report.tables.published import Published, published
from rotax.report.tables.series import IMAGE_MARKS, WHOLE_SET, Series, class_of, into_series
from rotax.report.tables.summaries import Values, class_means, interval, pearson, spearman
from rotax.report.text import FORMATS, as_markdown
from rotax.workdir.results import AGAINST, Run, against, grouped

Columns = dict[str, int]  # The classes or outlier sets in their order, each with its place in a published row.

# What may differ between a masked run and the baseline that it is paired with. Images are compared run by run.
MASK_KEYS = ("method.rotation_aware", *ESTIMATION_SECTIONS, "eval.", "weights", "labels", *IMAGE_MARKS)
LONGEST_LABEL = 32
FULL_RECIPE = "full recipe"
FEWER_CLASSES = "†"
FEWEST_CORRELATED_CLASSES = 5  # Across fewer, a correlation near 1 or -1 comes by chance.
RANK_CORRELATION, R_WITH_AUROC, PAPERS_MEAN = "Rank correlation", "r with AUROC", "Paper's own mean"
OPTIONAL_COLUMNS = {
    PAPERS_MEAN: "over all the classes in the paper's table, so not comparable with a mean over fewer.",
    RANK_CORRELATION: "Spearman's, across classes, with the published shares.",
    R_WITH_AUROC: "Pearson's, across classes, with the same row's AUROC under the fixed viewpoint.",
}


def render(
    runs: Iterable[Run], format: str = "markdown", metrics: Sequence[str] = (), ours: bool = False, baseline: str = ""
) -> str:
    """The tables of some `metrics`, by default of all.

    `ours` leaves out the published rows. `baseline` names the method from which the other rows' differences are taken.
    """
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)
    series = into_series(runs)
    names = _chosen_metrics(series, metrics) if metrics else metric_names(series)
    if not baseline:
        return _as_text([table for name in names for table in tables(series, name, ours)], format)
    baselines = [one for one in series if one.name.replace(" ", "") == baseline.replace(" ", "")]
    if not baselines:
        raise unknown("method of these runs", baseline, dict.fromkeys(one.name for one in series))
    differences = {name: list(_tables_against(series, name, baselines)) for name in names}
    if not any(differences.values()):
        raise UserError(
            f"No other row has a score on a class, a seed and images that {baseline} has too. Run both methods "
            "with the same data.classes, seeds and data.max_test, on the same files."
        )
    return _as_text(
        [table for name in names for table in (*metric_tables(series, name, ours), *differences[name])], format
    )


def summary(runs: Iterable[Run], ours: bool = False) -> str:
    """What a run prints when it ends, in Markdown: which turns each class tolerates first, and the AUROC last."""
    series = into_series(runs)
    names = [name for name in metric_names(series) if not metric_named(name).on_request]
    last = [name for name in names if name.partition(AGAINST)[0] in _by_viewpoint("auroc")]
    # The table of turns says more than the share of images that tolerate any.
    earlier = [name for name in names if name not in last and not (last and name.startswith("rai_fraction"))]
    shown = tolerated_turns(series)
    for name in [*earlier, *last]:
        shown += [*mask_tables(series, name), *metric_tables(series, name, ours)]
    return _as_text(shown, "markdown")


def _as_text(shown: Sequence[Table], format: str) -> str:
    if format != "csv":
        shown = [_with_long_labels_in_notes(table) for table in shown]
    if format == "markdown":
        return as_markdown(shown, shutil.get_terminal_size().columns if sys.stdout.isatty() else math.inf)
    return FORMATS[format](shown)


def _with_long_labels_in_notes(table: Table) -> Table:
    marks: dict[str, str] = {}

    def shortened(cell: Cell) -> Cell:
        if isinstance(cell, Number) or len(cell) <= LONGEST_LABEL or "; " not in cell:
            return cell
        return f"{cell.partition('; ')[0]} {marks.setdefault(cell, f'({len(marks) + 1})')}"

    rows = [replace(row, cells=[shortened(cell) for cell in row.cells]) for row in table.rows]
    return replace(table, rows=rows, notes=[*(f"{mark} {text}" for text, mark in marks.items()), *table.notes])


def metric_names(series: Sequence[Series]) -> list[str]:
    """The metrics that get tables: the known ones in their order, then any others."""
    present = {
        name
        for one in series
        for run in one.runs
        for name in run["metrics"]
        if not (AGAINST in name and _outlier_columns(one, name.partition(AGAINST)[0]))
    }
    return _in_order(present)


def tables(series: Sequence[Series], name: str, ours: bool = False) -> list[Table]:
    return [*metric_tables(series, name, ours), *mask_tables(series, name)]


def metric_tables(series: Sequence[Series], name: str, ours: bool = False) -> Iterator[Table]:
    """One for each data set and protocol. Methods that have seen outside data get their own."""
    for alike in _by_benchmark(series, name):
        for _, peers in sorted(grouped(alike, lambda one: (one.outside_data, one.transformations)).items()):
            yield _metric_table(peers, name, [] if ours else _published_rows(peers[0], name))


def mask_tables(series: Sequence[Series], name: str) -> Iterator[Table]:
    """What the mask changes, where runs with and without it can be paired."""
    for alike in _by_benchmark(series, name):
        pairs = [
            (after, before)
            for twins in grouped(_by_value(alike, _varied_keys(alike)), _all_but_the_mask).values()
            for before, after in itertools.combinations(sorted(twins, key=lambda one: one.masked), 2)
            if after.masked and after.minus(before, name)
        ]
        if pairs and metric_named(name).is_score:
            yield _difference_table(alike, name, pairs, with_interval=False)


def _tables_against(series: Sequence[Series], name: str, baselines: Sequence[Series]) -> Iterator[Table]:
    """Of several rows of the baseline, a row is set against those that share most of its varied settings."""
    for alike in _by_benchmark(series, name):
        keys, pairs, unpaired = _varied_keys(alike), [], []
        for one in _by_value((one for one in alike if one not in baselines), keys):
            partners = [other for other in alike if other in baselines and one.minus(other, name)]
            by_likeness = grouped(partners, functools.partial(_shared_settings, one, keys))
            if partners:
                pairs += [(one, partner) for partner in by_likeness[max(by_likeness)]]
            else:
                unpaired.append(f"Not paired, for lack of a class, seed and images in common: {one.described()}.")
        if pairs and metric_named(name).is_score:
            table = _difference_table(alike, name, pairs, with_interval=True)
            yield replace(table, notes=[*table.notes, *unpaired])


def tolerated_turns(series: Sequence[Series]) -> list[Table]:
    """What the rotation mask says of each class. Methods share it, and it is shown once."""
    found = []
    estimated = [one for one in series if one.transformations == "rotation" and "preserved" in one.first]
    for alike in grouped(estimated, lambda one: one.benchmark).values():
        distinct = [same[0] for same in grouped(alike, lambda one: repr(_preserved(one))).values()]
        classes, keys = _class_columns(distinct), _varied_keys(distinct)
        names_method = len({one.name for one in distinct}) > 1
        rows = []
        for one in distinct:
            labels = [one.name, *_cells(one, keys)] if names_method else _cells(one, keys)
            for degrees, means in _preserved(one).items():
                shares = [Number(100 * means[name], decimals=0) if name in means else "" for name in classes]
                rows.append(Row([*labels, f"{degrees}°", *shares]))
        header = [*(["Method"] if names_method else []), *keys, "Turn", *(name or "all" for name in classes)]
        note = "The share of the training images that still count as normal after the turn, in per cent."
        found.append(Table(f"{alike[0].benchmark}: which turns each class tolerates", header, rows, [note]))
    return found


def coverage(measured: int, class_count: int) -> list[str]:
    return [f"{measured} of {class_count} classes"] if measured < class_count else []


# Which metrics, rows and columns a table has.


def _by_viewpoint(name: str) -> list[str]:
    return [f"{name}_{viewpoint}" for viewpoint in CONDITIONS]


def _in_order(names: set[str]) -> list[str]:
    """The figures against single outlier sets follow the pooled one."""
    places = {name: place for place, name in enumerate(METRICS)}
    return sorted(names, key=lambda name: (places.get(name.partition(AGAINST)[0], len(places)), name))


def _chosen_metrics(series: Sequence[Series], asked: Sequence[str]) -> list[str]:
    """A name without a viewpoint, such as `aupr`, stands for every viewpoint and outlier set."""
    present = _in_order({name for one in series for run in one.runs for name in run["metrics"]})
    with_tables = metric_names(series)
    choices = {
        family: [name for name in with_tables if name.partition(AGAINST)[0] in _by_viewpoint(family)]
        for family in BY_VIEWPOINT
    }
    choices = {family: names for family, names in choices.items() if names} | {name: [name] for name in present}
    for name in asked:
        if name not in choices:
            raise unknown("metric of these runs", name, choices)
    return list(dict.fromkeys(chosen for name in asked for chosen in choices[name]))


def _by_benchmark(series: Sequence[Series], name: str) -> Iterable[list[Series]]:
    measured = [one for one in series if one.values(name)]
    return grouped(measured, lambda one: (one.benchmark, WHOLE_SET in one.classes)).values()


def _outlier_columns(series: Series, name: str) -> Columns:
    """Where the whole set is normal there are no classes, and each outlier set has a column."""
    outlier_sets = series.first.get("outliers", []) if WHOLE_SET in series.classes else []
    return {each: place for place, each in enumerate(outlier_sets) if series.values(against(name, each))}


def _class_columns(series: Sequence[Series]) -> Columns:
    indices = {name: index for one in series for name, index in one.classes.items()}
    are_joined = "joined_classes" in series[0].first
    return dict(sorted(indices.items(), key=lambda column: (0 if are_joined else column[1], column[0])))


def _columns(series: Sequence[Series], name: str) -> Columns:
    measured = {each for one in series for each in one.values(name)} - {WHOLE_SET}
    classes = {each: index for each, index in _class_columns(series).items() if each in measured}
    return classes or _outlier_columns(series[0], name)


def _by_column(series: Series, name: str, values_of: Callable[[str], Values]) -> Values:
    """From a function that gives the series' values of a metric."""
    if outlier_sets := _outlier_columns(series, name):
        return {each: by_seed for each in outlier_sets for by_seed in values_of(against(name, each)).values()}
    return values_of(name)


def _last_heading(series: Series, name: str) -> str:
    return "Pooled" if _outlier_columns(series, name) else "Mean"


def _varied_keys(peers: Sequence[Series]) -> list[str]:
    """Those in which some row leaves its recipe, and in which the rows that read them differ.

    A sweep is thus found from its runs alone, and so is a shell loop or an older workdir.
    """
    departing = {key for one in peers for key in one.departures if "." in key}  # Others are digests.
    values = {key: {one.settings[key] for one in peers if key in one.settings} for key in departing}
    varied = [key for key in departing if len(values[key]) > 1]
    return sorted([*varied, *_varied_paths(peers)])


def _varied_paths(peers: Sequence[Series]) -> list[str]:
    """A file counts by its content, so its path gets a column only where the contents differ too."""
    contents = {tuple(map(one.settings.get, ("weights", *IMAGE_MARKS))) for one in peers}
    if len(contents) == 1:
        return []
    keys = {key for one in peers for key in one.paths}
    return [key for key in keys if len({one.paths.get(key) for one in peers}) > 1]


def _cells(series: Series, keys: Sequence[str]) -> list[str]:
    values = {**series.paths, **series.settings}
    return [values.get(key, "") for key in keys]


def _shared_settings(one: Series, keys: Sequence[str], other: Series) -> int:
    return sum(one.settings.get(key) == other.settings.get(key) for key in (*keys, "budget"))


def _by_value(peers: Iterable[Series], keys: Sequence[str]) -> list[Series]:
    def as_number(cell: str) -> tuple[float, str]:
        try:
            return float(cell), cell
        except ValueError:
            return 0, cell

    return sorted(peers, key=lambda one: [as_number(cell) for cell in _cells(one, keys)])


def _published_rows(series: Series, name: str) -> list[Published]:
    """Those of the same data set, protocol and metric."""
    if series.transformations != "rotation" or (metric_named(name).is_score and series.outside_data):
        return []
    name_in_papers = name.replace("auroc_own_", "auroc_")
    is_whole_set = WHOLE_SET in series.classes
    if outlier_sets := _outlier_columns(series, name):
        rows: dict[str, Published] = {}
        for each, place in outlier_sets.items():
            for row in published(series.dataset, against(name_in_papers, each)):
                earlier = rows.get(row.row, row).by_class
                rows[row.row] = replace(row, by_class={**earlier, place: row.mean})
        return list(rows.values())
    if series.benchmark != series.dataset and not (is_whole_set and AGAINST in name):
        return []
    return [row for row in published(series.dataset, name_in_papers) if bool(row.class_count) != is_whole_set]


# The tables themselves.


def _metric_table(peers: Sequence[Series], name: str, quoted: Sequence[Published]) -> Table:
    first, metric = peers[0], metric_named(name)
    columns, keys = _columns(peers, name), _varied_keys(peers)
    # The files on disk may hold fewer classes than the publisher's, as with one category of MVTec.
    class_count = max([first.class_count, *(row.class_count for row in _published_rows(first, name))])

    # A published row goes right under our rows of its method; the other published rows follow.
    lines: list[tuple[Row, dict[str, Number]]] = []
    unplaced = grouped(quoted, lambda row: (row.method, row.masked))
    for method, own in grouped(peers, lambda one: (one.first["method"], one.masked)).items():
        for one in _by_value(own, keys):
            values = one.values(name)
            setting = _setting(one, keys, coverage(len(values), class_count))
            figures = _figures(_by_column(one, name, one.values), values, columns, metric)
            row = Row([one.name, setting, *_cells(one, keys), _seed_count(values), *figures])
            lines.append((row, _correlations(one, name, quoted)))
        lines += [_quoted_line(row, keys, columns) for row in unplaced.pop(method, [])]
    lines += [_quoted_line(row, keys, columns) for rows in unplaced.values() for row in rows]

    optional = [column for column in OPTIONAL_COLUMNS if any(column in extra for _, extra in lines)]
    rows = [replace(row, cells=[*row.cells, *(extra.get(it, "") for it in optional)]) for row, extra in lines]
    header = ["Method", "Setting", *keys, "Seeds", *columns, _last_heading(first, name), *optional]
    notes = [*_notes(metric, header, rows), *(f"{it}: {OPTIONAL_COLUMNS[it]}" for it in optional)]
    return Table(_title(first, metric), header, rows, notes + _published_notes(quoted))


def _title(series: Series, metric: Metric) -> str:
    title = f"{series.benchmark}: {metric.title}"
    if series.transformations != "rotation":
        title += f", with {series.transformations} in place of rotation"
    if series.outside_data:
        title += ", with an encoder pretrained on outside data"
    return title


def _setting(series: Series, keys: Sequence[str], more: Sequence[str]) -> str:
    """The caveats that have no column of their own."""
    caveats = [*series.caveats_without(keys), *more]
    if caveats:
        return "; ".join(caveats)
    return f"{FULL_RECIPE}, but for the columns" if series.departures else FULL_RECIPE


def _notes(metric: Metric, header: Sequence[str], rows: Sequence[Row]) -> list[str]:
    unit = "Mean in per cent" if metric.is_fraction else "Mean"
    notes = [f"{unit} ± standard deviation over seeds.", *_mark_notes(rows)]
    if metric.note:
        notes.append(metric.note)
    if "RAI" in metric.title:
        notes.append("An RAI is an image that stage II finds agnostic to the transformation.")
    if "Pooled" in header:
        notes.append("Pooled: against the images of all the outlier sets together.")
    return notes


def _difference_table(
    alike: Sequence[Series], name: str, pairs: Sequence[tuple[Series, Series]], with_interval: bool
) -> Table:
    """A row for each pair: its first less its second."""
    metric, columns, keys, rows = metric_named(name), _columns(alike, name), _varied_keys(alike), []
    for after, before in pairs:
        differences = after.minus(before, name)
        every = [difference for by_seed in differences.values() for difference in by_seed.values()]
        by_column = _by_column(after, name, functools.partial(after.minus, before))
        *cells, mean = _figures(by_column, differences, columns, metric)
        assert isinstance(mean, Number)
        cells.append(replace(mean, deviation=metric.number(0, every).deviation))
        figures = [replace(cell, signed=True) if isinstance(cell, Number) else cell for cell in cells]
        if with_interval:  # The seeds of one class are not independent evidence about other classes.
            sample = class_means(differences).values() if len(differences) > 1 else every
            figures.append(interval([100 * difference for difference in sample]))
        only_before = [f"against {difference}" for difference in before.unlike(after)]
        setting = _setting(after, keys, only_before + coverage(len(differences), after.class_count))
        higher = f"{sum(difference > 0 for difference in every)} of {len(every)}"
        rows.append(Row([f"{after.name} minus {before.name}", setting, *_cells(after, keys), higher, *figures]))
    header = ["Method", "Setting", *keys, "Pairs higher", *columns, _last_heading(alike[0], name)]
    notes = [
        "In points, between runs with the same class, seed and images. ± is the standard deviation of the"
        " differences: over seeds for a class, and over all pairs for the mean."
    ]
    if with_interval:
        header.append("95% interval")
        notes.append("The interval is Student's t over the classes, or over the seeds of a single class.")
    title = f"{alike[0].benchmark}: paired differences in {metric.title}"
    return Table(title, header, rows, notes + _mark_notes(rows))


def _preserved(series: Series) -> dict[str, dict[str, float]]:
    """By turn and class, the mean share of the training images that the turn preserves."""
    by_class = grouped((run for run in series.runs if "preserved" in run), class_of)
    return {
        degrees: {name: fmean(run["preserved"][degrees] for run in runs) for name, runs in by_class.items()}
        for degrees in series.first["preserved"]
    }


def _seed_count(values: Values) -> str:
    counts = sorted({len(by_seed) for by_seed in values.values()})
    return str(counts[0]) if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"


def _figures(by_column: Values, by_class: Values, columns: Columns, metric: Metric) -> list[Cell]:
    """A cell for each column, then the mean over classes."""
    cells = [metric.mean({name: by_column[name]}) if name in by_column else "" for name in columns]
    return [*cells, replace(metric.mean(by_class), mark=FEWER_CLASSES if "" in cells else "")]


def _quoted_line(row: Published, keys: Sequence[str], columns: Columns) -> tuple[Row, dict[str, Number]]:
    labels = [row.row, f"published: {row.source}", *("" for _ in keys), ""]
    cells = [*labels, *(row.by_class.get(index, "") for index in columns.values())]
    covered = set(columns.values()) <= row.by_class.keys()
    if columns and not row.class_count:  # The columns are outlier sets, which no paper pools.
        return Row([*cells, ""], quoted=True), {}
    if len(columns) == row.class_count and (covered or not row.by_class):
        return Row([*cells, row.mean], quoted=True), {}
    mean: Cell = Number(fmean(row.by_class[index].value for index in columns.values())) if covered else ""
    return Row([*cells, mean], quoted=True), {PAPERS_MEAN: row.mean}


def _correlations(series: Series, name: str, quoted: Sequence[Published]) -> dict[str, Number]:
    means = class_means(series.values(name))

    def shared(others: dict[str, float]) -> tuple[list[float], list[float]]:
        classes = means.keys() & others.keys()
        if len(classes) < FEWEST_CORRELATED_CLASSES:
            return [], []
        return [means[each] for each in classes], [others[each] for each in classes]

    found = {}
    if name.startswith("rai_fraction") and quoted:
        theirs = quoted[0].by_class
        published_shares = {each: theirs[index].value for each, index in series.classes.items() if index in theirs}
        found[RANK_CORRELATION] = spearman(*shared(published_shares))
    if metric_named(name).against_auroc:
        found[R_WITH_AUROC] = pearson(*shared(class_means(series.values("auroc_fixed"))))
    return {column: Number(r, decimals=2) for column, r in found.items() if r is not None}


def _all_but_the_mask(series: Series) -> tuple[object, ...]:
    # Of a built-in method's code, a record names only the rule of its mask.
    may_differ = MASK_KEYS if "plugin" in series.first else (*MASK_KEYS, "code")
    settings = tuple(item for item in series.settings.items() if not item[0].startswith(may_differ))
    return (*(series.first.get(name) for name in ("task", "method", "budget", "subset")), settings)


def _mark_notes(rows: Sequence[Row]) -> list[str]:
    if not any(isinstance(cell, Number) and cell.mark for row in rows for cell in row.cells):
        return []
    return [f"{FEWER_CLASSES} Over this row's classes only, so not comparable with the other means."]


def _published_notes(quoted: Sequence[Published]) -> list[str]:
    if not quoted:
        return []
    notes = [f"A row of ours is the published recipe on all the data only if it is marked just '{FULL_RECIPE}'."]
    for note, rows in grouped((row for row in quoted if row.note), lambda row: row.note).items():
        notes.append(f"{', '.join(row.row for row in rows)} ({rows[0].source}): {note}")
    return notes
