"""The figures of *Rotation Has Two Sides*: what stage II found, and how it bears on detection."""

from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np

from rotax.report import charts
from rotax.report.blocks import Block, Card, Chart, Figure, Folded, Gallery, Number, Row, Table
from rotax.report.charts import Trace
from rotax.report.experiment.detection import colour, frame
from rotax.report.experiment.files import RunFiles
from rotax.report.pictures import picture
from rotax.report.tables.render import FEWEST_CORRELATED_CLASSES
from rotax.report.tables.series import Series, class_of
from rotax.report.tables.summaries import class_means, pearson
from rotax.workdir.results import class_name, grouped

AUROC_AXIS = "AUROC, fixed viewpoint (%)"
SPLITS = {"train": "training", "test": "test"}
IMAGES_IN_A_STRIP, OPEN_GALLERIES, MOST_GALLERIES = 8, 3, 40


def transformation_histograms(series: Sequence[Series], files: RunFiles) -> list[Block]:
    figures: list[Block] = []
    for name, peers in grouped(_with_own_estimates(series, files), lambda one: one.transformations).items():
        drawn = [chart for one in peers for chart in _stacks(one, files)]
        caption = (
            "For each class, how its images divide by the transformation that fits the training set best."
            " The lowest layer is the identity. From the first seed; after Two Sides' Figures 3 and 6."
        )
        figures.append(Figure(f"Estimated distribution: {name}", caption, drawn))
    return figures


def agnostic_images(series: Sequence[Series], files: RunFiles) -> list[Block]:
    candidates = [(one, run) for one in _with_own_estimates(series, files) for run in one.first_seeds]
    galleries = []
    for one, run in candidates[:MOST_GALLERIES]:
        arrays = files.examples(run)
        cards = [
            Card(f"{degree} agnostic", [picture(image) for image in images[:IMAGES_IN_A_STRIP]], f"{words} images")
            for split, words in SPLITS.items()
            for degree, prefix in (("Most", "agnostic"), ("Least", "oriented"))
            if len(images := arrays.get(f"{prefix}_{split}", np.empty(0)))
        ]
        if cards:
            title = f"{class_name(run)}: the most and least {one.transformations}-agnostic images"
            caption = " · ".join(filter(None, [one.name, "; ".join(one.caveats)]))
            galleries.append(Gallery(title, caption, cards, side=66))
    more = "More classes and settings"
    if len(candidates) > MOST_GALLERIES:
        more += f" (the first {MOST_GALLERIES} in all)"
    return [*galleries[:OPEN_GALLERIES], Folded(more, galleries[OPEN_GALLERIES:])]


def agnostic_files(series: Sequence[Series], files: RunFiles) -> list[Block]:
    """Only a user's own folder has names to show."""
    found = []
    for one in _with_own_estimates(series, files):
        for run in one.first_seeds:
            if rows := [Row([path, Number(p, decimals=3)]) for path, p in files.most_agnostic(run)]:
                header = ["File", "Probability of its own pose"]
                found.append(Table(f"{one.name} · {class_name(run)}", header, rows))
    return [Folded("The most agnostic training files", found)]


def accuracy_against_auroc(series: Sequence[Series], files: RunFiles) -> list[Block]:
    x = "rotation accuracy (%)"
    drawn = []
    for one in series:
        drawn += [_in_training(one, files, x), _by_class(one, "rotation_accuracy", x)]
    caption = "Two Sides' Figure 1 reports Pearson's r above 0.9, both within a class and across classes."
    return [Figure("Rotation accuracy against AUROC", caption, list(filter(None, drawn)))]


def share_against_auroc(series: Sequence[Series], files: RunFiles) -> list[Block]:
    drawn = [_by_class(one, "rai_fraction_test", "RAI share of the test images (%)") for one in series]
    caption = "In Two Sides' Figure 3(c), AUROC falls as the share of rotation-agnostic images (RAIs) rises."
    return [Figure("RAI share against AUROC", caption, list(filter(None, drawn)))]


def rai_and_others(series: Sequence[Series], files: RunFiles) -> list[Block]:
    drawn = []
    for one in series:
        for metric, axis in (("rotation_accuracy", "rotation accuracy (%)"), ("auroc", AUROC_AXIS)):
            kinds = {"RAIs": "rai", "non-RAIs": "non_rai"}
            means = {label: class_means(one.values(f"{metric}_{suffix}")) for label, suffix in kinds.items()}
            if classes := [name for name in one.classes if any(name in by for by in means.values())]:
                heights = {kind: [100 * by.get(it, np.nan) for it in classes] for kind, by in means.items()}
                drawn.append(charts.bars(frame(one, y=axis), classes, heights))
    return [Figure("RAIs and other images apart", "Mean over seeds. After Two Sides' Figure 5.", drawn)]


def _with_own_estimates(series: Sequence[Series], files: RunFiles) -> list[Series]:
    """Methods share stage II, whose findings are shown once."""

    def findings(one: Series) -> str:
        return repr([(class_of(run), files.likeliest(run)) for run in one.first_seeds])

    found = grouped(series, findings)
    return [alike[0] for alike in found.values()]


def _stacks(series: Series, files: RunFiles) -> Iterator[Chart]:
    for split, words in SPLITS.items():
        shares = {
            class_name(run): files.likeliest(run)[split] for run in series.first_seeds if split in files.likeliest(run)
        }
        if shares:
            heights = {
                f"{name}°" if name.isdigit() else name: [100 * by.get(name, 0) for by in shares.values()]
                for name in next(iter(shares.values()))
            }
            words_around = frame(series, f"{words} images", y="share of images (%)")
            yield charts.bars(words_around, list(shares), heights, stacked=True)


def _in_training(series: Series, files: RunFiles, x: str) -> Chart | None:
    traces = [
        Trace(class_name(run), colour(series, run), 100 * points["rotation_accuracy"], 100 * points["auroc"])
        for run in series.first_seeds
        if (points := files.trajectory(run))
    ]
    found = [r for trace in traces if (r := pearson(list(trace.x), list(trace.y))) is not None]
    topic = "during training"
    if found:
        topic += f", {'mean r' if len(found) > 1 else 'r'} = {fmean(found):.2f}"
    return charts.scatter(frame(series, topic, x=x, y=AUROC_AXIS), traces) if traces else None


def _by_class(series: Series, metric: str, x: str) -> Chart | None:
    means, auroc = class_means(series.values(metric)), class_means(series.values("auroc_fixed"))
    classes = [name for name in means if name in auroc]
    if len(classes) < 2:
        return None
    r = pearson([means[name] for name in classes], [auroc[name] for name in classes])
    topic = "across classes"
    if r is not None and len(classes) >= FEWEST_CORRELATED_CLASSES:
        topic += f", r = {r:.2f}"
    traces = []
    for run in series.first_seeds:
        if (name := class_of(run)) in classes:
            traces.append(Trace(class_name(run), colour(series, run), [100 * means[name]], [100 * auroc[name]]))
    return charts.scatter(frame(series, topic, x=x, y=AUROC_AXIS), traces)
