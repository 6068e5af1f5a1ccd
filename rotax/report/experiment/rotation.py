"""The figures of *Rotation Has Two Sides*: what stage II found, and how it bears on detection."""

from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np

from rotax.report import charts
from rotax.report.blocks import Block, Card, Chart, Figure, Folded, Gallery
from rotax.report.experiment.detection import frame, trace
from rotax.report.experiment.files import RunFiles
from rotax.report.pictures import picture
from rotax.report.tables.series import Series, class_of
from rotax.report.tables.summaries import class_means, pearson
from rotax.workdir.results import class_name, grouped

AUROC_AXIS, ACCURACY_AXIS = "AUROC, fixed viewpoint (%)", "rotation accuracy (%)"
SPLITS = {"train": "training images", "test": "test images"}
OPEN_GALLERIES, MOST_GALLERIES = 3, 40
FEWEST_CORRELATED_CLASSES = 5  # Across fewer, a correlation near 1 or -1 comes by chance.


def transformation_histograms(series: Sequence[Series], files: RunFiles) -> Iterator[Figure]:
    caption = (
        "For each class, how its images divide by the transformation that fits the training set best."
        " The lowest layer is the identity. From the first seed; after Two Sides' Figures 3 and 6."
    )
    for name, peers in grouped(_with_own_estimates(series, files), lambda one: one.transformations).items():
        drawn = [chart for one in peers for chart in _stacks(one, files)]
        yield Figure(f"Estimated distribution: {name}", caption, drawn)


def _with_own_estimates(series: Sequence[Series], files: RunFiles) -> list[Series]:
    """Methods share stage II, whose findings are shown once."""
    by_findings = grouped(series, lambda one: repr([(class_of(run), files.likeliest(run)) for run in one.first_seeds]))
    return [alike[0] for alike in by_findings.values()]


def _stacks(series: Series, files: RunFiles) -> Iterator[Chart]:
    found = {class_name(run): files.likeliest(run) for run in series.first_seeds}
    for split, words in SPLITS.items():
        if shares := {name: by_split[split] for name, by_split in found.items() if split in by_split}:
            heights = {
                f"{name}°" if name.isdigit() else name: [100 * by.get(name, 0) for by in shares.values()]
                for name in next(iter(shares.values()))
            }
            yield charts.bars(frame(series, words, y="share of images (%)"), list(shares), heights, stacked=True)


def agnostic_images(series: Sequence[Series], files: RunFiles) -> list[Block]:
    candidates = [(one, run) for one in _with_own_estimates(series, files) for run in one.first_seeds]
    galleries = []
    for one, run in candidates[:MOST_GALLERIES]:
        arrays = files.examples(run)
        cards = [
            Card(f"{degree} agnostic", list(map(picture, images)), words)
            for split, words in SPLITS.items()
            for degree, prefix in (("Most", "agnostic"), ("Least", "oriented"))
            if len(images := arrays.get(f"{prefix}_{split}", np.empty(0)))
        ]
        if cards:
            title = f"{class_name(run)}: the most and least {one.transformations}-agnostic images"
            galleries.append(Gallery(title, one.described(), cards, side=66))
    more = Folded(f"More classes and settings, up to {MOST_GALLERIES} in all", galleries[OPEN_GALLERIES:])
    return [*galleries[:OPEN_GALLERIES], more]


def accuracy_against_auroc(series: Sequence[Series], files: RunFiles) -> Iterator[Figure]:
    drawn = []
    for one in series:
        if traces := [trace(one, run, *points) for run in one.first_seeds if (points := files.trajectory(run))]:
            found = [r for it in traces if (r := pearson(list(it.x), list(it.y))) is not None]
            topic = "during training" + (f", mean r = {fmean(found):.2f}" if found else "")
            drawn.append(charts.scatter(frame(one, topic, x=ACCURACY_AXIS, y=AUROC_AXIS), traces))
        drawn += _across_classes(one, "rotation_accuracy", ACCURACY_AXIS)
    caption = "Two Sides' Figure 1 reports Pearson's r above 0.9, both within a class and across classes."
    yield Figure("Rotation accuracy against AUROC", caption, drawn)


def share_against_auroc(series: Sequence[Series], files: RunFiles) -> Iterator[Figure]:
    axis = "RAI share of the test images (%)"
    drawn = [chart for one in series for chart in _across_classes(one, "rai_fraction_test", axis)]
    caption = "In Two Sides' Figure 3(c), AUROC falls as the share of rotation-agnostic images (RAIs) rises."
    yield Figure("RAI share against AUROC", caption, drawn)


def _across_classes(series: Series, metric: str, axis: str) -> Iterator[Chart]:
    x, y = (class_means(series.values(name)) for name in (metric, "auroc_fixed"))
    runs = {class_of(run): run for run in series.first_seeds if class_of(run) in x.keys() & y.keys()}
    if len(runs) > 1:
        r = pearson([x[name] for name in runs], [y[name] for name in runs])
        topic = "across classes" + ("" if r is None or len(runs) < FEWEST_CORRELATED_CLASSES else f", r = {r:.2f}")
        traces = [trace(series, run, [100 * x[name]], [100 * y[name]]) for name, run in runs.items()]
        yield charts.scatter(frame(series, topic, x=axis, y=AUROC_AXIS), traces)


def rai_and_others(series: Sequence[Series], files: RunFiles) -> Iterator[Figure]:
    drawn = []
    for one in series:
        for metric, axis in (("rotation_accuracy", ACCURACY_AXIS), ("auroc", AUROC_AXIS)):
            kinds = {"RAIs": "rai", "non-RAIs": "non_rai"}
            means = {label: class_means(one.values(f"{metric}_{suffix}")) for label, suffix in kinds.items()}
            if classes := [name for name in one.classes if any(name in by for by in means.values())]:
                heights = {kind: [100 * by.get(it, np.nan) for it in classes] for kind, by in means.items()}
                drawn.append(charts.bars(frame(one, y=axis), classes, heights))
    yield Figure("RAIs and other images apart", "Mean over seeds. After Two Sides' Figure 5.", drawn)
