"""From figures that were measured for several classes and seeds to the cells of a table."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import correlation, fmean, stdev
from typing import NamedTuple

import scipy

from rotax.report.blocks import Cell, Number, Row, Table

Values = dict[str, dict[int, float]]  # By class, then by seed.

PARTIAL = "†"  # Marks a mean that lacks some of its table's classes.


class Cells(NamedTuple):
    """One row. Its labels and totals are by heading, and a row that lacks one is blank there."""

    labels: Mapping[str, str]
    figures: Sequence[Cell]
    totals: Mapping[str, Cell] = {}
    quoted: bool = False


def as_table(title: str, columns: Iterable[str], rows: Sequence[Cells], notes: Sequence[str] = ()) -> Table:
    """`columns` are the headings of the rows' figures."""
    labels = {heading: "" for row in rows for heading in row.labels}
    totals: dict[str, Cell] = {heading: "" for row in rows for heading in row.totals}
    filled = [
        Row([*{**labels, **row.labels}.values(), *row.figures, *{**totals, **row.totals}.values()], row.quoted)
        for row in rows
    ]
    return Table(title, [*labels, *columns, *totals], filled, notes)


def class_means(values: Values) -> dict[str, float]:
    return {name: fmean(by_seed.values()) for name, by_seed in values.items()}


def mean_over(values: Values, classes: Collection[str], is_fraction: bool = True) -> Cell:
    """With the standard deviation over seeds, if all the classes have the same ones."""
    measured = [values[name] for name in classes if name in values]
    if not measured:
        return ""
    scale, decimals = (100, 1) if is_fraction else (1, 3)
    mean = scale * fmean(fmean(by_seed.values()) for by_seed in measured)
    seeds, *other_seeds = {frozenset(by_seed) for by_seed in measured}
    deviation = None
    if len(seeds) > 1 and not other_seeds:
        deviation = scale * stdev(fmean(by_seed[seed] for by_seed in measured) for seed in seeds)
    return Number(mean, deviation, decimals, mark=PARTIAL if len(measured) < len(classes) else "")


def interval(differences: Sequence[float]) -> str:
    """Student's 95% interval of their mean. One difference has none."""
    if len(differences) < 2:
        return ""
    mean, reach = fmean(differences), scipy.stats.t.ppf(0.975, len(differences) - 1) * scipy.stats.sem(differences)
    return f"{mean - reach:+z.2f} to {mean + reach:+z.2f}"


def pearson(x: Sequence[float], y: Sequence[float]) -> float | None:
    """None where r says nothing: fewer than three points, or a constant."""
    return correlation(x, y) if len(x) >= 3 and len(set(x)) > 1 and len(set(y)) > 1 else None
