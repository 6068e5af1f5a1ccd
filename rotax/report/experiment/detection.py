"""Figures on how the one-class methods trained and how well they separate normal images from the rest."""

from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np

from rotax.report import charts
from rotax.report.blocks import Figure
from rotax.report.charts import Frame, Trace
from rotax.report.experiment.files import RunFiles
from rotax.report.tables.metrics import CONDITIONS
from rotax.report.tables.series import Series, class_of
from rotax.report.tables.summaries import class_means
from rotax.workdir.results import Run, class_name, grouped

HISTOGRAM_BUDGET = 18  # Charts; every method still shows its first class.


def frame(series: Series, *topics: str, x: str = "", y: str = "") -> Frame:
    """Names the method, and marks a chart that is not of the full recipe on the full data."""
    return Frame(" · ".join([series.name, *topics]), "; ".join(series.caveats()), x, y)


def trace(series: Series, run: Run, x: charts.Values, y: charts.Values) -> Trace:
    """A class has one colour in every chart, unless its index is that of another class too."""
    has_own_index = len(set(series.classes.values())) == len(series.classes)
    colour = run.get("class_index", 0) if has_own_index else list(series.classes).index(class_of(run))
    return Trace(class_name(run), colour, x, y)


def auroc_by_condition(series: Sequence[Series], files: RunFiles) -> Iterator[Figure]:
    conditions = [name for name in CONDITIONS if any(one.values(f"auroc_{name}") for one in series)]
    heights = {}
    for one in series:
        means = [class_means(one.values(f"auroc_{name}")) for name in conditions]
        # One method's bars are comparable only over the classes that all its conditions have.
        if any(means) and (classes := set.intersection(*map(set, filter(None, means)))):
            bars = [100 * fmean(by_class[name] for name in classes) if by_class else np.nan for by_class in means]
            heights[one.described(*one.coverage(len(classes)))] = bars
    if heights and len(conditions) > 1:
        groups = [CONDITIONS[name].removeprefix("changed ") for name in conditions]
        chart = charts.bars(Frame("", y="AUROC (%)", wide=True), groups, heights, chance=True)
        caption = "Mean over classes and seeds. The dotted line is chance. After GROC's Figures 2(d) and 3."
        yield Figure("AUROC by test condition", caption, [chart])


def roc_curves(series: Sequence[Series], files: RunFiles) -> Iterator[Figure]:
    drawn = []
    for one in series:
        scored = [(run, files.scores(run).get("fixed")) for run in one.first_seeds]
        if traces := [trace(one, run, *charts.roc(**scores)) for run, scores in scored if scores]:
            words = frame(one, CONDITIONS["fixed"], x="normal images flagged", y="anomalies flagged")
            drawn.append(charts.lines(words, traces, diagonal=True))
    yield Figure("ROC curves", "One curve for each normal class, from its first seed.", drawn)


def score_histograms(series: Sequence[Series], files: RunFiles) -> Iterator[Figure]:
    charts_per_class = sum(len(files.scores(one.first)) for one in series)
    class_count = max(1, HISTOGRAM_BUDGET // max(charts_per_class, 1))
    drawn = []
    for one in series:
        for run in one.first_seeds[:class_count]:
            for viewpoint, scores in files.scores(run).items():
                auroc = f"AUROC\N{NO-BREAK SPACE}{100 * run['metrics'][f'auroc_{viewpoint}']:.1f}"
                topic = f"{CONDITIONS[viewpoint]}, {auroc}"
                words = frame(one, class_name(run), topic, x="normality", y="share of images (%)")
                drawn.append(charts.histograms(words, scores))
    caption = "Test images of the first seed, for as many classes as fit. After GROC's Figures 2 and 4."
    yield Figure("Score distributions", caption, drawn)


def loss_curves(series: Sequence[Series], files: RunFiles) -> Iterator[Figure]:
    drawn = []
    seen: set[str] = set()
    for one in series:
        stages = [(run, stage) for run in one.first_seeds for stage in run["stages"] if stage["dir"] not in seen]
        seen.update(stage["dir"] for _, stage in stages)
        for name, members in grouped(stages, lambda pair: pair[1]["name"]).items():
            if traces := [trace(one, run, *losses) for run, stage in members if (losses := files.losses(stage))]:
                drawn.append(charts.lines(frame(one, name, x="step", y="loss"), traces))
    yield Figure("Loss curves", "From the first seed. A stage that methods share is drawn once.", drawn)
