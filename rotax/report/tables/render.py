"""Result tables: a row for each setting and a column for each class, beside the published figures."""

import math
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean, stdev

from rotax.config.keys import ESTIMATION_SECTIONS, KEYS, Role
from rotax.errors import UserError, unknown
from rotax.report.blocks import Cell, Number, Table
from rotax.report.tables.metrics import AGAINST, METRICS, as_published, metric_named
from rotax.report.tables.published import Published, published, published_notes
from rotax.report.tables.series import IMAGE_MARKS, WHOLE_SET, Series, into_series
from rotax.report.tables.summaries import PARTIAL, Cells, as_table, class_means, interval, mean_over
from rotax.report.text import FORMATS, as_markdown
from rotax.workdir.results import Run, grouped

# What may differ between a masked run and the baseline that it is paired with. Images are compared run by run.
MASK_KEYS = ("method.rotation_aware", *ESTIMATION_SECTIONS, "eval.", "weights", "labels", *IMAGE_MARKS)
LONGEST_LABEL = 32
PAPERS_MEAN = "Paper's own mean"


def render(
    runs: Iterable[Run], format: str = "markdown", metrics: Sequence[str] = (), ours: bool = False, baseline: str = ""
) -> str:
    """The tables of some `metrics`, by default of all.

    `ours` leaves out the published rows. `baseline` names the method from which the other rows' differences are taken.
    """
    series = into_series(runs)
    names = metric_names(series, metrics)
    if not baseline:
        return _as_text([table for name in names for table in tables(series, name, ours)], format)
    baselines = [one for one in series if one.name.replace(" ", "") == baseline.replace(" ", "")]
    if not baselines:
        raise unknown("method of these runs", baseline, dict.fromkeys(one.name for one in series))

    def baselines_of(one: Series) -> list[Series]:
        return [] if one in baselines else baselines

    differences = {name: list(difference_tables(series, name, baselines_of)) for name in names}
    if not any(differences.values()):
        raise UserError(
            f"No other row has a score on a class, a seed and images that {baseline} has too. Run both methods "
            "with the same data.classes, seeds and data.max_test, on the same files."
        )
    shown = [table for name in names for table in (*metric_tables(series, name, ours), *differences[name])]
    return _as_text(shown, format)


def summary(runs: Iterable[Run], ours: bool = False) -> str:
    """What a run prints when it ends, in Markdown: which turns each class tolerates first, and the AUROC last."""
    series = into_series(runs)
    names = [name for name in metric_names(series) if not metric_named(name).on_request]
    last = [name for name in names if metric_named(name).family == "auroc"]
    # The table of turns says more than the share of images that tolerate any.
    earlier = [name for name in names if name not in last and not (last and name.startswith("rai_fraction"))]
    shown = [table for name in earlier + last for table in reversed(tables(series, name, ours))]
    return _as_text([*tolerated_turns(series), *shown], "markdown")


def _as_text(shown: Sequence[Table], format: str) -> str:
    if format != "csv":
        shown = [_with_long_labels_in_notes(table) for table in shown]
    if format == "markdown" and sys.stdout.isatty():
        return as_markdown(shown, shutil.get_terminal_size().columns)
    return FORMATS[format](shown)


def _with_long_labels_in_notes(table: Table) -> Table:
    marks: dict[str, str] = {}

    def shortened(cell: Cell) -> Cell:
        if isinstance(cell, Number) or len(cell) <= LONGEST_LABEL or "; " not in cell:
            return cell
        return f"{cell.partition('; ')[0]} {marks.setdefault(cell, f'({len(marks) + 1})')}"

    rows = [replace(row, cells=[shortened(cell) for cell in row.cells]) for row in table.rows]
    return replace(table, rows=rows, notes=[*(f"{mark} {text}" for text, mark in marks.items()), *table.notes])


def metric_names(series: Sequence[Series], asked: Sequence[str] = ()) -> list[str]:
    """Those asked for, or else all. A name such as `aupr` stands for every viewpoint and outlier set."""
    places = {name: place for place, name in enumerate(METRICS)}
    measured = {name for one in series for run in one.runs for name in run["metrics"]}
    names = sorted(measured, key=lambda name: (places.get(name.partition(AGAINST)[0], math.inf), name))
    choices = grouped(names, lambda name: metric_named(name).family or name) | {name: [name] for name in names}
    for name in set(asked) - choices.keys():
        raise unknown("metric of these runs", name, choices)
    return list(dict.fromkeys(name for choice in asked or names for name in choices[choice]))


def tables(series: Sequence[Series], name: str, ours: bool = False) -> list[Table]:
    return [*metric_tables(series, name, ours), *mask_tables(series, name)]


def metric_tables(series: Sequence[Series], name: str, ours: bool = False) -> Iterator[Table]:
    """One for each data set and protocol. Methods that have seen outside data get their own."""
    for alike in _by_benchmark(series, name):
        kinds = grouped(alike, lambda one: (one.first["outside_data"], one.transformations))
        for (outside_data, transformations), peers in sorted(kinds.items()):
            table = class_table(peers, name, _published_rows(peers[0], name), quotes=not ours)
            if transformations != "rotation":
                table = replace(table, title=f"{table.title}, with {transformations} in place of rotation")
            if outside_data:
                table = replace(table, title=f"{table.title}, with an encoder pretrained on outside data")
            yield table


def class_table(
    peers: Sequence[Series],
    name: str,
    theirs: Sequence[Published],
    quotes: bool = True,
    more_means: Mapping[str, Sequence[str]] = {},
) -> Table:
    """`more_means` gives, by heading, some classes that get a mean of their own."""
    metric, classes, keys = metric_named(name), _classes(peers, name), _varied_keys(peers)
    means = {heading: chosen for heading, chosen in more_means.items() if set(chosen) <= classes.keys()}
    # The files on disk may hold fewer classes than the publisher's, as with one category of MVTec.
    class_count = max((row.class_count for row in theirs), default=0)
    # A published row goes right under our rows of its method; the other published rows follow.
    by_label: dict[str, list[Cells]] = {one.label: [] for one in peers}
    for one in _by_value(peers, keys):
        values = one.values(name)
        fewest, most = min(map(len, values.values())), max(map(len, values.values()))
        labels = _labels(one, keys, one.coverage(len(values), class_count))
        labels["Seeds"] = str(most) if fewest == most else f"{fewest} to {most}"
        figures = [mean_over(values, [each], metric.is_fraction) for each in classes]
        totals = {"Mean": mean_over(values, classes or values, metric.is_fraction)}
        totals |= {heading: mean_over(values, chosen) for heading, chosen in means.items()}
        by_label[one.label].append(Cells(labels, figures, totals))
    quoted = theirs if quotes else []
    for row in quoted:
        by_label.setdefault(row.row, []).append(_quoted(row, classes, means))
    rows = [cells for alike in by_label.values() for cells in alike]
    notes = [*_notes(name, rows), *published_notes(quoted)]
    return as_table(f"{peers[0].benchmark}: {metric.title}", classes, rows, notes)


def _published_rows(series: Series, name: str) -> list[Published]:
    """Those of the same data set, protocol and metric."""
    if series.transformations != "rotation" or (metric_named(name).is_score and series.first["outside_data"]):
        return []
    is_whole_set = WHOLE_SET in series.classes
    dataset = series.first["dataset"] if is_whole_set else series.benchmark
    rows = published(dataset, as_published(name))
    return [row for row in rows if bool(row.class_count) != is_whole_set]


def _quoted(row: Published, classes: Mapping[str, int], means: Mapping[str, Sequence[str]]) -> Cells:
    figures = [row.mean_over([index]) for index in classes.values()]
    totals: dict[str, Cell] = {"Mean": row.mean}
    if row.class_count not in (0, len(classes)) or (row.by_class and "" in figures):
        totals = {"Mean": row.mean_over(classes.values()), PAPERS_MEAN: row.mean}
    totals |= {heading: row.mean_over([classes[each] for each in chosen]) for heading, chosen in means.items()}
    return Cells({"Method": row.row, "Setting": f"published: {row.source}"}, figures, totals, quoted=True)


def _notes(name: str, rows: Sequence[Cells]) -> Iterator[str]:
    metric = metric_named(name)
    spread = " ± standard deviation over seeds" if any(row.labels.get("Seeds", "1") != "1" for row in rows) else ""
    yield f"Mean{' in per cent' if metric.is_fraction else ''}{spread}."
    if any(PARTIAL in str(row.totals["Mean"]) for row in rows):
        yield f"{PARTIAL} Over this row's classes only, so not comparable with the other means."
    if metric.note:
        yield metric.note
    if "RAI" in metric.title:
        yield "An RAI is an image that stage II finds agnostic to the transformation."
    if any(PAPERS_MEAN in row.totals for row in rows):
        yield f"{PAPERS_MEAN}: over all the classes in the paper's table, so not comparable with a mean over fewer."


def mask_tables(series: Sequence[Series], name: str) -> Iterator[Table]:
    """What the mask changes, where runs with and without it can be paired."""
    unmasked = grouped((one for one in series if not one.first["rotation_aware"]), _all_but_the_mask)

    def baselines_of(one: Series) -> list[Series]:
        return unmasked.get(_all_but_the_mask(one), []) if one.first["rotation_aware"] else []

    return difference_tables(series, name, baselines_of)


def _all_but_the_mask(series: Series) -> tuple[object, ...]:
    # Of a built-in method's code, a record names only the rule of its mask.
    may_differ = MASK_KEYS if "plugin" in series.first else (*MASK_KEYS, "code")
    settings = [item for item in series.settings.items() if not item[0].startswith(may_differ)]
    return series.benchmark, series.first["subset"], *settings


def difference_tables(
    series: Sequence[Series], name: str, baselines_of: Callable[[Series], Sequence[Series]]
) -> Iterator[Table]:
    """Of several baselines, a row is set against those that share most of its varied settings."""
    notes = [
        "In points, between runs with the same class, seed and images. ± is the standard deviation of the"
        " differences: over seeds for a class, and over all pairs for the mean.",
        f"The interval is Student's t over the classes, or one class's seeds. {PARTIAL} marks a partial mean.",
    ]
    for alike in _by_benchmark(series, name) if metric_named(name).is_score else []:
        classes, keys, rows, unpaired = _classes(alike, name), _varied_keys(alike), [], []
        for one in filter(baselines_of, _by_value(alike, keys)):
            partners = [other for other in baselines_of(one) if other in alike and one.minus(other, name)]
            shared = [
                sum(one.settings.get(it) == other.settings.get(it) for it in [*keys, "budget"]) for other in partners
            ]
            nearest = [other for other, count in zip(partners, shared, strict=True) if count == max(shared)]
            rows += [_difference(one, other, name, list(classes), keys) for other in nearest]
            if not partners:
                unpaired.append(f"Not paired, for lack of a class, seed and images in common: {one.described()}.")
        if rows:
            title = f"{alike[0].benchmark}: paired differences in {metric_named(name).title}"
            yield as_table(title, classes, rows, notes + unpaired)


def _difference(after: Series, before: Series, name: str, classes: Sequence[str], keys: Sequence[str]) -> Cells:
    differences = after.minus(before, name)
    every = [100 * difference for by_seed in differences.values() for difference in by_seed.values()]
    by_class = [100 * difference for difference in class_means(differences).values()]
    against = [f"against {difference}" for difference in before.unlike(after)]
    labels = _labels(after, keys, against + after.coverage(len(differences)))
    labels["Method"] = f"{after.name} minus {before.name}"
    labels["Pairs higher"] = f"{sum(difference > 0 for difference in every)} of {len(every)}"
    cells = [mean_over(differences, [each]) for each in classes]
    figures = [replace(cell, signed=True) if isinstance(cell, Number) else cell for cell in cells]
    deviation, mark = stdev(every) if every[1:] else None, PARTIAL if "" in cells else ""
    mean = Number(fmean(by_class), deviation, decimals=2, signed=True, mark=mark)
    # The seeds of one class are not independent evidence about other classes.
    return Cells(labels, figures, {"Mean": mean, "95% interval": interval(by_class if by_class[1:] else every)})


def tolerated_turns(series: Sequence[Series]) -> Iterator[Table]:
    """What the rotation mask says of each class. Methods share it, and it is shown once."""
    estimated = [one for one in series if one.transformations == "rotation" and "preserved" in one.first]
    for alike in _by_benchmark(estimated, "rai_fraction_train"):
        by_findings = grouped(alike, lambda one: str([one.values(it, "preserved") for it in one.first["preserved"]]))
        distinct = [same[0] for same in by_findings.values()]
        classes, keys, rows = list(_classes(distinct, "rai_fraction_train")) or [WHOLE_SET], _varied_keys(distinct), []
        for one in distinct:
            labels = ({"Method": one.name} if distinct[1:] else {}) | _key_cells(one, keys)
            for degrees in one.first["preserved"]:
                shares = [mean_over(one.values(degrees, "preserved"), [each]) for each in classes]
                rows.append(Cells(labels | {"Turn": f"{degrees}°"}, shares))
        title = f"{alike[0].benchmark}: which turns each class tolerates"
        note = "The share of the training images that still count as normal after the turn, in per cent."
        yield as_table(title, [each or "all" for each in classes], rows, [note])


# The rows, columns and labels of any of those tables.


def _by_benchmark(series: Sequence[Series], name: str) -> Iterable[list[Series]]:
    measured = [one for one in series if one.values(name)]
    return grouped(measured, lambda one: (one.benchmark, WHOLE_SET in one.classes)).values()


def _classes(peers: Sequence[Series], name: str) -> dict[str, int]:
    """Those for which the metric was measured, in their order, each with its index."""
    indices = {each: one.classes[each] for one in peers for each in one.values(name) if each != WHOLE_SET}
    return dict(sorted(indices.items(), key=lambda column: (column[1], column[0])))


def _varied_keys(peers: Sequence[Series]) -> list[str]:
    """Those in which some row leaves its recipe, and in which the rows that read them differ.

    A sweep is thus found from its runs alone, and so is a shell loop. A file counts by its content, so its path gets
    a column only where the contents differ too.
    """
    keys = {key for one in peers for key in one.departures}
    if len({tuple(map(one.settings.get, ("weights", *IMAGE_MARKS))) for one in peers}) > 1:
        keys |= {name for name, key in KEYS.items() if key.role is Role.LOCATES}
    return sorted(key for key in keys if len({one.config[key] for one in peers if key in one.config}) > 1)


def _key_cells(series: Series, keys: Sequence[str]) -> dict[str, str]:
    return {key: str(series.config.get(key, "")) for key in keys}


def _by_value(peers: Iterable[Series], keys: Sequence[str]) -> list[Series]:
    """A row that does not read a key comes first."""
    return sorted(peers, key=lambda one: [(key in one.config, one.config.get(key)) for key in keys])


def _labels(series: Series, keys: Sequence[str], more_caveats: Sequence[str]) -> dict[str, str]:
    """`Setting` has the caveats that have no column of their own."""
    unremarkable = "full recipe, but for the columns" if series.departures else "full recipe"
    setting = "; ".join([*series.caveats(without=keys), *more_caveats]) or unremarkable
    return {"Method": series.name, "Setting": setting} | _key_cells(series, keys)
