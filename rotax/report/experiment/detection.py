"""Figures on how the one-class methods trained and how well they separate normal images from the rest."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np
from sklearn.metrics import roc_curve

from rotax.report import charts
from rotax.report.blocks import Block, Card, Figure, Folded, Gallery, Number, Row, Table
from rotax.report.charts import Frame, Trace
from rotax.report.experiment.files import RunFiles
from rotax.report.pictures import HeatScale, picture
from rotax.report.tables.metrics import CONDITIONS
from rotax.report.tables.render import coverage
from rotax.report.tables.series import Series, class_of
from rotax.report.tables.summaries import class_means
from rotax.workdir.results import Run, class_name, grouped, short_class_name

GEOMETRIC_VIEWPOINTS = ("fixed", "anchor", "random", "quarter_turned")
HISTOGRAM_BUDGET = 18  # Charts; every method still shows its first class.
MOST_HEAT_MAPS = 6
OPEN_TABLES = 2
MISTAKEN_CLASSES = ("Most mistaken", "Second", "Third", "Fourth", "Fifth")


def frame(series: Series, *topics: str, x: str = "", y: str = "") -> Frame:
    """Names the method, and marks a chart that is not of the full recipe on the full data."""
    return Frame(" · ".join([series.name, *filter(None, topics)]), "; ".join(series.caveats), x, y)


def colour(series: Series, run: Run) -> int:
    """A class has one colour in every chart, unless its index is arbitrary or that of another class too."""
    has_own_index = "joined_classes" not in run and len(set(series.classes.values())) == len(series.classes)
    return run.get("class_index", 0) if has_own_index else list(series.classes).index(class_of(run))


def auroc_by_condition(series: Sequence[Series], files: RunFiles) -> list[Block]:
    drawn = []
    for outside_data, peers in sorted(grouped(series, lambda one: one.outside_data).items()):
        conditions = [name for name in CONDITIONS if any(one.values(f"auroc_{name}") for one in peers)]
        heights = {}
        for one in peers:
            means = [class_means(one.values(f"auroc_{name}")) for name in conditions]
            if measured := [set(by_class) for by_class in means if by_class]:
                # One method's bars are comparable only over the classes that all its conditions have.
                classes = set.intersection(*measured)
                label = one.described(*coverage(len(classes), one.class_count))
                shared = [[by_class[name] for name in classes if by_class] for by_class in means]
                heights[label] = [100 * fmean(aurocs) if aurocs else np.nan for aurocs in shared]
        if len(conditions) > 1:
            title = "With an encoder pretrained on outside data" if outside_data else ""
            groups = [CONDITIONS[name].removeprefix("changed ") for name in conditions]
            drawn.append(charts.bars(Frame(title, y="AUROC (%)", wide=True), groups, heights, chance=True))
    caption = "Mean over classes and seeds. The dotted line is chance. After GROC's Figures 2(d) and 3."
    # A figure has one legend, and each of these charts gives the colours its own meaning.
    return [Figure("AUROC by test condition", caption, [chart]) for chart in drawn]


def roc_curves(series: Sequence[Series], files: RunFiles) -> list[Block]:
    drawn = []
    for one in series:
        scored = [(run, files.scores(run)) for run in one.first_seeds]
        viewpoints = [name for _, scores in scored for name in scores]
        viewpoint = "fixed" if "fixed" in viewpoints else next(iter(viewpoints), "")
        traces = [
            Trace(class_name(run), colour(one, run), *roc(*scores[viewpoint]))
            for run, scores in scored
            if viewpoint in scores and all(map(len, scores[viewpoint]))
        ]
        if traces:
            words = frame(one, _condition(viewpoint), x="normal images flagged", y="anomalies flagged")
            drawn.append(charts.lines(words, traces, diagonal=True))
    return [Figure("ROC curves", "One curve for each normal class, from its first seed.", drawn)]


def roc(normal: np.ndarray, anomalous: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shares of the normal and of the anomalous images at or below each threshold."""
    is_anomalous = np.arange(len(normal) + len(anomalous)) >= len(normal)
    normal_flagged, anomalies_flagged, _ = roc_curve(
        is_anomalous, -np.append(normal, anomalous), drop_intermediate=False
    )
    return normal_flagged, anomalies_flagged


def mistaken_classes(series: Sequence[Series], files: RunFiles) -> list[Block]:
    found: list[Block] = []
    for one in series:
        ranked = {short_class_name(run): files.auroc_by_class(run) for run in one.first_seeds}
        headings = MISTAKEN_CLASSES[: max(map(len, ranked.values()))]
        rows = []
        for name, aurocs in ranked.items():
            cells = [f"{other or 'unlabelled'} ({100 * auroc:.1f})" for other, auroc in aurocs.items()]
            if cells:
                rows.append(Row([name, *(cells + [""] * len(headings))[: len(headings)]]))
        kind = "anomalous" if "anomalous_class" in one.first else "normal"
        note = (
            f"In brackets, the AUROC with only that class against the {kind} one: 50 is chance. "
            "From the first seed and viewpoint. Each run's test_scores.csv has every image's class."
        )
        title = f"Classes mistaken for the {kind} one · {one.described()}"
        found.append(Table(title, [f"{kind.capitalize()} class", *headings], rows, [note]))
    return [*found[:OPEN_TABLES], Folded("The mistaken classes of more settings", found[OPEN_TABLES:])]


def hardest_files(series: Sequence[Series], files: RunFiles) -> list[Block]:
    """Only a user's own folder has names to show."""
    found = []
    for one in series:
        for run in one.first_seeds:
            rows = [Row([kind, path, Number(score, decimals=3)]) for kind, path, score in files.hardest(run)]
            if rows:
                title = f"{one.described()} · {class_name(run)}"
                found.append(Table(title, ["Image", "File", "Normality"], rows))
    return [Folded("The normal files that score lowest, and the anomalous ones that score highest", found)]


def score_histograms(series: Sequence[Series], files: RunFiles) -> list[Block]:
    def viewpoints(scores: dict[str, tuple[np.ndarray, np.ndarray]]) -> list[str]:
        return [name for name in GEOMETRIC_VIEWPOINTS if name in scores] or list(scores)

    charts_per_class = sum(len(viewpoints(files.scores(one.first))) for one in series)
    class_count = max(1, HISTOGRAM_BUDGET // max(charts_per_class, 1))
    drawn = []
    for one in series:
        for run in one.first_seeds[:class_count]:
            scores = files.scores(run)
            for viewpoint in viewpoints(scores):
                auroc = run["metrics"].get(f"auroc_{viewpoint}")
                topic = _condition(viewpoint)
                if auroc is not None:
                    topic += f", AUROC\N{NO-BREAK SPACE}{100 * auroc:.1f}"
                words = frame(one, class_name(run), topic, x="normality", y="share of images (%)")
                normal, anomalous = scores[viewpoint]
                drawn.append(charts.histograms(words, {"normal": normal, "anomalous": anomalous}))
    caption = "Test images, from the first seed. After GROC's Figures 2 and 4."
    if any(len(one.classes) > class_count for one in series):
        caption += " Only the first classes are drawn; each run's test_scores.csv has its scores."
    return [Figure("Score distributions", caption, drawn)]


def loss_curves(series: Sequence[Series], files: RunFiles) -> list[Block]:
    drawn = []
    seen: set[str] = set()
    for one in series:
        stages = [(run, stage) for run in one.first_seeds for stage in run.get("stages", ())]
        for name, members in grouped(stages, lambda pair: pair[1]["name"]).items():
            traces = [
                Trace(class_name(run), colour(one, run), list(losses), list(losses.values()))
                for run, stage in members
                if stage["dir"] not in seen and (losses := files.losses(stage))
            ]
            seen.update(stage["dir"] for _, stage in members)
            if traces:
                drawn.append(charts.lines(frame(one, name, x="step", y="loss"), traces))
    return [Figure("Loss curves", "From the first seed. A stage that methods share is drawn once.", drawn)]


def heat_maps(series: Sequence[Series], files: RunFiles) -> list[Block]:
    galleries: list[Block] = []
    for one in series:
        for run in one.first_seeds:
            arrays = files.examples(run)
            images, heat, truth = (
                arrays.get(name, np.empty(0))[:MOST_HEAT_MAPS] for name in ("anomalous", "heat", "truth")
            )
            if scale := HeatScale.spanning(heat):
                cards = []
                for place, (image, anomaly_map) in enumerate(zip(images, heat, strict=False)):
                    defect_masks = truth[place : place + 1]
                    marked = [picture(255 * mask.astype(np.uint8), "true defect") for mask in defect_masks]
                    cards.append(Card("", [picture(image, "image"), scale.overlay(image, anomaly_map), *marked]))
                title = f"{one.name} · {class_name(run)}"
                caption = "; ".join(one.caveats)
                galleries.append(Gallery(title, caption, cards, side=120, colour_bar=scale.colour_bar))
    return galleries


def _condition(viewpoint: str) -> str:
    return CONDITIONS.get(viewpoint, viewpoint)
