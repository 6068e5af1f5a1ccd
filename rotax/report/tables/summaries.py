"""Means, intervals and correlations of figures that were measured for several classes and seeds."""

from collections.abc import Sequence
from statistics import correlation, fmean

import scipy

Values = dict[str, dict[int, float]]  # By class, then by seed.


def class_means(values: Values) -> dict[str, float]:
    return {name: fmean(by_seed.values()) for name, by_seed in values.items()}


def seed_means(values: Values) -> list[float]:
    """Each seed's mean over the classes. There are none unless all classes have the same seeds."""
    seeds, *others = {frozenset(by_seed) for by_seed in values.values()}
    return [] if others else [fmean(by_seed[seed] for by_seed in values.values()) for seed in seeds]


def interval(differences: Sequence[float]) -> str:
    """Student's 95% interval of their mean. One difference has none."""
    if len(differences) < 2:
        return ""
    mean, reach = fmean(differences), scipy.stats.t.ppf(0.975, len(differences) - 1) * scipy.stats.sem(differences)
    return f"{mean - reach:+z.2f} to {mean + reach:+z.2f}"


def pearson(x: Sequence[float], y: Sequence[float]) -> float | None:
    """None where r says nothing: fewer than three points, or a constant."""
    return correlation(x, y) if len(x) >= 3 and len(set(x)) > 1 and len(set(y)) > 1 else None


def spearman(x: Sequence[float], y: Sequence[float]) -> float | None:
    return pearson(list(scipy.stats.rankdata(x)), list(scipy.stats.rankdata(y)))
