"""Result tables: a row for each setting and a column for each class, beside the published figures."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import correlation, fmean, stdev

from scipy.stats import spearmanr

from rotax.config.keys import ESTIMATION_SECTIONS
from rotax.errors import unknown
from rotax.report.blocks import Cell, Number, Row, Table
from rotax.report.tables.published import Published, published
from rotax.report.text import FORMATS
from rotax.workdir.results import ALL_CLASSES, Run, Series, grouped, into_series

CONDITIONS = {
    **{name: f"{name} viewpoint" for name in ("fixed", "anchor", "random")},
    "quarter_turned": "quarter-turned images",
    **{name: f"changed {name}" for name in ("brightness", "contrast", "sharpness")},
    "temperature": "changed colour temperature",
}
# What may differ between a masked run and the baseline that it is paired with.
MASK_KEYS = ("method.rotation_aware", *ESTIMATION_SECTIONS, "eval.", "mask_revision", "weights", "labels")
FULL_RECIPE = "full recipe"
FEWER_CLASSES = "†"
RANK_CORRELATION, R_WITH_AUROC, PAPERS_MEAN = "Rank correlation", "r with AUROC", "Paper's own mean"
OPTIONAL_COLUMNS = {
    PAPERS_MEAN: "over all the classes in the paper's table, so not comparable with a mean over those shown here.",
    RANK_CORRELATION: "Spearman's, across classes, with the published shares.",
    R_WITH_AUROC: "Pearson's, across classes, with the same row's AUROC under the fixed viewpoint.",
}

Values = Mapping[int, Mapping[int, float]]  # By class index, then by seed.


@dataclass(frozen=True)
class Metric:
    title: str
    is_score: bool = False  # It rates a method, which outside data would flatter and the mask should improve.
    is_fraction: bool = True
    against_auroc: bool = False
    note: str = ""

    def number(self, value: float, sample: Sequence[float] = ()) -> Number:
        scale, decimals = (100, 1) if self.is_fraction else (1, 3)
        return Number(scale * value, scale * stdev(sample) if len(sample) > 1 else None, decimals)


METRICS = {
    **{f"auroc_{name}": Metric(f"AUROC, {words}", is_score=True) for name, words in CONDITIONS.items()},
    **{
        f"auroc_own_{name}": Metric(f"AUROC under the paper's own score, {words}", is_score=True)
        for name, words in CONDITIONS.items()
    },
    "pixel_auroc": Metric("pixel AUROC, fixed viewpoint", is_score=True),
    "probe_accuracy": Metric("top-1 accuracy of the linear probe", is_score=True),
    "auroc_rai": Metric("AUROC on RAIs, fixed viewpoint", is_score=True),
    "auroc_non_rai": Metric("AUROC on non-RAIs, fixed viewpoint", is_score=True),
    "rai_fraction_train": Metric("RAI share of the training images"),
    "rai_fraction_test": Metric("RAI share of the test images", against_auroc=True),
    "rai_precision": Metric("precision of the RAIs found"),
    "rai_recall": Metric("recall of the RAIs found"),
    "rotation_accuracy": Metric("rotation accuracy", against_auroc=True, note="Two Sides reports r above 0.9."),
    "rotation_accuracy_rai": Metric("rotation accuracy on RAIs"),
    "rotation_accuracy_non_rai": Metric("rotation accuracy on non-RAIs"),
    "trajectory_r": Metric(
        "Pearson's r of rotation accuracy and AUROC (fixed viewpoint) during training",
        is_fraction=False,
        note="Two Sides reports r above 0.9 for each class of CIFAR-10.",
    ),
}


def render(runs: Iterable[Run], format: str = "markdown") -> str:
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)
    series = into_series(runs)
    return FORMATS[format]([table for name in metric_names(series) for table in tables(series, name)])


def metric_names(series: Sequence[Series]) -> list[str]:
    """The metrics that the runs have: the known ones in their order, then any others."""
    present = {name for one in series for run in one.runs for name in run["metrics"]}
    return [name for name in METRICS if name in present] + sorted(present - METRICS.keys())


def tables(series: Sequence[Series], name: str) -> Iterator[Table]:
    """For each data set, the tables of one metric and then the differences that the mask makes to it."""
    metric = METRICS.get(name, Metric(name, is_fraction=name.startswith("auroc_")))
    measured = [one for one in series if one.values(name)]
    for alike in grouped(measured, lambda one: (one.dataset, ALL_CLASSES in one.class_names)).values():
        for _, peers in sorted(grouped(alike, lambda one: (one.outside_data, one.transformations)).items()):
            yield _metric_table(peers, name, metric)
        if metric.is_score and (differences := _difference_table(alike, name, metric)).rows:
            yield differences


def class_means(values: Values) -> dict[int, float]:
    return {index: fmean(by_seed.values()) for index, by_seed in values.items()}


def pearson(x: Sequence[float], y: Sequence[float]) -> float | None:
    """None where r says nothing: fewer than three points, or a constant."""
    return correlation(x, y) if len(x) >= 3 and len(set(x)) > 1 and len(set(y)) > 1 else None


def spearman(x: Sequence[float], y: Sequence[float]) -> float | None:
    return None if pearson(x, y) is None else float(spearmanr(x, y).statistic)


def coverage(measured: int, class_count: int) -> list[str]:
    return [f"{measured} of {class_count} classes"] if measured < class_count else []


def _metric_table(peers: Sequence[Series], name: str, metric: Metric) -> Table:
    first, classes = peers[0], _classes(peers, name)
    comparable = first.transformations == "rotation" and not (metric.is_score and first.outside_data)
    in_the_papers = published(first.dataset, name.replace("auroc_own_", "auroc_"))
    quoted = [row for row in in_the_papers if comparable and bool(row.class_count) == bool(classes)]
    # The files on disk may hold fewer classes than the publisher's, as with one category of MVTec.
    class_count = max([first.first.get("class_count", 0), *(row.class_count for row in quoted)]) if classes else 0

    # A published row goes right under our rows of its method; the other published rows follow.
    lines: list[tuple[Row, dict[str, Number]]] = []
    unplaced = grouped(quoted, lambda row: (row.method, row.masked))
    for method, own in grouped(peers, lambda one: (one.first["method"], one.masked)).items():
        for one in own:
            values = one.values(name)
            setting = "; ".join(one.caveats + coverage(len(values), class_count)) or FULL_RECIPE
            row = Row([one.name, setting, _seed_count(values), *_figures(values, classes, metric)])
            lines.append((row, _correlations(one, name, metric, quoted)))
        lines += [_quoted_line(row, classes) for row in unplaced.pop(method, [])]
    lines += [_quoted_line(row, classes) for rows in unplaced.values() for row in rows]

    optional = [column for column in OPTIONAL_COLUMNS if any(column in extra for _, extra in lines)]
    rows = [replace(row, cells=[*row.cells, *(extra.get(column, "") for column in optional)]) for row, extra in lines]
    notes = [
        f"Mean{' in per cent' * metric.is_fraction} ± standard deviation over seeds."
        f" Of our rows, only one marked '{FULL_RECIPE}' is the published recipe on all the data.",
        *_mark_notes(rows),
        *(f"{column}: {OPTIONAL_COLUMNS[column]}" for column in optional),
        *_published_notes(quoted),
        *filter(None, [metric.note]),
        *["An RAI is an image that stage II finds agnostic to the transformation."] * ("RAI" in metric.title),
    ]
    title = f"{first.dataset}: {metric.title}"
    if first.transformations != "rotation":
        title += f", with {first.transformations} in place of rotation"
    if first.outside_data:
        title += ", with an encoder pretrained on outside data"
    return Table(title, ["Method", "Setting", "Seeds", *classes.values(), "Mean", *optional], rows, notes)


def _difference_table(alike: Sequence[Series], name: str, metric: Metric) -> Table:
    classes, rows = _classes(alike, name), []
    for twins in grouped(alike, _all_but_the_mask).values():
        for before, after in itertools.combinations(sorted(twins, key=lambda one: one.masked), 2):
            if not after.masked or not (differences := _paired(after.values(name), before.values(name))):
                continue
            pairs = [difference for by_seed in differences.values() for difference in by_seed.values()]
            *by_class, mean = _figures(differences, classes, metric)
            if isinstance(mean, Number):
                mean = replace(mean, deviation=metric.number(0, pairs).deviation)
            figures = [replace(cell, signed=True) if isinstance(cell, Number) else cell for cell in (*by_class, mean)]
            caveats = after.caveats + [f"against {caveat}" for caveat in before.caveats if caveat not in after.caveats]
            setting = "; ".join(caveats + coverage(len(differences), after.first.get("class_count", 0) * bool(classes)))
            higher = f"{sum(difference > 0 for difference in pairs)} of {len(pairs)}"
            rows.append(Row([f"{after.name} minus {before.name}", setting or FULL_RECIPE, higher, *figures]))
    note = (
        "In points, between runs with the same class and seed. ± is the standard deviation of the differences:"
        " over seeds for a class, and over all pairs for the mean."
    )
    title = f"{alike[0].dataset}: paired differences in {metric.title}"
    header = ["Method", "Setting", "Pairs higher", *classes.values(), "Mean"]
    return Table(title, header, rows, [note, *_mark_notes(rows)])


def _classes(series: Sequence[Series], name: str) -> dict[int, str]:
    names = {index: one.class_names[index] for one in series for index in one.values(name)}
    return {index: names[index] for index in sorted(names) if index != ALL_CLASSES}


def _seed_count(values: Values) -> str:
    counts = sorted({len(by_seed) for by_seed in values.values()})
    return str(counts[0]) if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"


def _figures(values: Values, classes: Mapping[int, str], metric: Metric) -> list[Cell]:
    """A cell for each class, then their mean, which has a deviation only if every class has the same seeds."""
    means = class_means(values)
    seeds = {frozenset(by_seed) for by_seed in values.values()}
    seed_means = [fmean(row[seed] for row in values.values()) for seed in next(iter(seeds))] if len(seeds) == 1 else []
    mean = metric.number(fmean(means.values()), seed_means)
    return [
        *(metric.number(means[index], list(values[index].values())) if index in values else "" for index in classes),
        replace(mean, mark=FEWER_CLASSES) if len(values) < len(classes) else mean,
    ]


def _quoted_line(row: Published, classes: Mapping[int, str]) -> tuple[Row, dict[str, Number]]:
    covered = classes.keys() <= row.by_class.keys()
    same_classes = len(classes) == row.class_count and (covered or not row.by_class)
    mean: Cell = ""
    if same_classes:
        mean = row.mean
    elif covered:
        mean = Number(fmean(row.by_class[index].value for index in classes))
    cells = [row.row, f"published: {row.source}", "", *(row.by_class.get(index, "") for index in classes), mean]
    return Row(cells, quoted=True), {} if same_classes else {PAPERS_MEAN: row.mean}


def _correlations(series: Series, name: str, metric: Metric, quoted: Sequence[Published]) -> dict[str, Number]:
    means = class_means(series.values(name))

    def shared(others: Mapping[int, float]) -> tuple[list[float], list[float]]:
        indices = means.keys() & others.keys()
        return [means[index] for index in indices], [others[index] for index in indices]

    found = {}
    if name.startswith("rai_fraction") and quoted:
        found[RANK_CORRELATION] = spearman(*shared({index: cell.value for index, cell in quoted[0].by_class.items()}))
    if metric.against_auroc:
        found[R_WITH_AUROC] = pearson(*shared(class_means(series.values("auroc_fixed"))))
    return {column: Number(r, decimals=2) for column, r in found.items() if r is not None}


def _all_but_the_mask(series: Series) -> tuple[object, ...]:
    settings = tuple(item for item in series.settings.items() if not item[0].startswith(MASK_KEYS))
    return (*(series.first.get(name) for name in ("task", "method", "budget", "subset")), settings)


def _paired(after: Values, before: Values) -> Values:
    differences = {
        index: {seed: value - before[index][seed] for seed, value in by_seed.items() if seed in before.get(index, {})}
        for index, by_seed in after.items()
    }
    return {index: by_seed for index, by_seed in differences.items() if by_seed}


def _mark_notes(rows: Sequence[Row]) -> list[str]:
    marked = any(isinstance(cell, Number) and cell.mark for row in rows for cell in row.cells)
    return [f"{FEWER_CLASSES} Over this row's classes only, so not comparable with the other means."] * marked


def _published_notes(quoted: Sequence[Published]) -> list[str]:
    by_note = grouped((row for row in quoted if row.note), lambda row: row.note)
    return [f"{', '.join(row.row for row in rows)} ({rows[0].source}): {note}" for note, rows in by_note.items()]
