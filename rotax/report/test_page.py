"""The page of `rotax test --report`: the figures, the misses and the false alarms."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_curve

from rotax.detector.results import MOST_SHOWN, Result
from rotax.images.sources import ImageSource
from rotax.model import Model
from rotax.report import cards, charts, page
from rotax.report.blocks import Figure, Section, Tile, Tiles, counted
from rotax.report.score_page import model_facts

LABELS = {
    "auroc": "AUROC",
    "average_precision": "average precision",
    "recall": "recall",
    "false_alarm_rate": "false alarms",
    "pixel_auroc": "pixel AUROC",
    "aupro": "AUPRO",
}


def _scores(model: Model, good: Sequence[Result], bad: Sequence[Result], figures: Mapping[str, float | None]) -> Figure:
    normal, anomalous = np.array([it.normality for it in good]), np.array([it.normality for it in bad])
    samples = {f"normal ({len(good):,})": normal, f"anomalous ({len(bad):,})": anomalous}
    frame = charts.Frame("Distribution of normality", "Higher is more normal", "normality", "share of images (%)")
    histograms = charts.histograms(frame, samples, threshold=model.calibration.threshold)

    is_anomalous = np.arange(len(good) + len(bad)) >= len(good)
    false_alarms, recall, _ = roc_curve(is_anomalous, -np.append(normal, anomalous))
    traces = [charts.Trace("ROC curve", 2, false_alarms, recall)]
    if figures["recall"] is not None and figures["false_alarm_rate"] is not None:
        traces.append(charts.Trace("this threshold", 10, [figures["false_alarm_rate"]], [figures["recall"]]))
    frame = charts.Frame("ROC curve", "What any other threshold would give", "false-alarm rate", "recall")
    return Figure("", "", [histograms, charts.lines(frame, traces, diagonal=True)])


def write_page(
    path: Path,
    *,
    model_path: Path,
    model: Model,
    source: ImageSource,
    results: Sequence[Result],
    normal_count: int,
    figures: Mapping[str, float | None],
    true_masks: Mapping[int, Path],
) -> None:
    """The first `normal_count` results are of the normal images. `true_masks` are by row."""
    scored = sorted((it for it in results if it.normality is not None), key=lambda it: it.normality or 0)
    good = [it for it in scored if it.row < normal_count]
    bad = [it for it in scored if it.row >= normal_count]
    misses = [it for it in reversed(bad) if it.verdict == "normal"]
    false_alarms = [it for it in good if it.verdict == "anomalous"]

    def section(title: str, mistakes: list[Result], caption: str) -> Section:
        if len(mistakes) > MOST_SHOWN:
            caption += f" The first {MOST_SHOWN} of {len(mistakes):,} are shown."
        return Section(title, [cards.gallery(model, source, mistakes[:MOST_SHOWN], caption, true_masks)])

    lead = (
        f"{len(misses):,} of {counted(len(bad), 'anomalous image')} missed, and {len(false_alarms):,} of "
        f"{counted(len(good), 'normal image')} flagged."
    )
    if model.calibration.threshold is None:
        lead = f"{counted(len(scored), 'image')} ranked. {model.calibration.why_no_threshold}"
    tiles = [Tile(f"{100 * value:.1f}%", LABELS[name]) for name, value in figures.items() if value is not None]
    sections = [
        Section("Scores", [_scores(model, good, bad, figures)]),
        section("Misses", misses, "Anomalous images that passed. The most normal comes first."),
        section("False alarms", false_alarms, "Normal images that were flagged. The least normal comes first."),
        *page.closing_sections(source.names, [it.status for it in results], model_facts(model_path, model)),
    ]
    page.write_page(path, "Test on labelled images", lead, [Tiles(tiles)], sections)
