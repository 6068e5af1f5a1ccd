"""The page of `rotax test --report`: the figures, the misses and the false alarms."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from rotax.detector.results import MOST_SHOWN, Result
from rotax.images.sources import ImageSource
from rotax.model import Model
from rotax.report import charts, page
from rotax.report.blocks import Figure, Section, Tile, Tiles, counted
from rotax.report.score_page import gallery, model_facts

LABELS = {
    "auroc": "AUROC",
    "average_precision": "average precision",
    "recall": "recall",
    "false_alarm_rate": "false alarms",
    "pixel_auroc": "pixel AUROC",
    "aupro": "AUPRO",
}


def write_page(
    path: Path,
    model_path: Path,
    model: Model,
    source: ImageSource,
    results: Sequence[Result],
    normal_count: int,
    figures: Mapping[str, float | None],
) -> None:
    """The first `normal_count` results are of the normal images."""
    scored = sorted((it for it in results if it.normality is not None), key=lambda it: it.normality or 0)
    good, bad = [it for it in scored if it.row < normal_count], [it for it in scored if it.row >= normal_count]
    misses = [it for it in reversed(bad) if it.verdict == "normal"]
    false_alarms = [it for it in good if it.verdict == "anomalous"]

    def section(title: str, mistakes: list[Result], order: str) -> Section:
        if len(mistakes) > MOST_SHOWN:
            order += f" The first {MOST_SHOWN} of {len(mistakes):,} are shown."
        return Section(title, [gallery(model, source, mistakes[:MOST_SHOWN], order)])

    lead = (
        f"{len(misses):,} of {counted(len(bad), 'anomalous image')} missed, and {len(false_alarms):,} of "
        f"{counted(len(good), 'normal image')} flagged."
    )
    if model.threshold is None:
        lead = f"{counted(len(scored), 'image')} ranked. This model has no threshold, so it gives no verdicts."
    tiles = [Tile(f"{100 * value:.1f}%", LABELS[name]) for name, value in figures.items() if value is not None]
    samples = {
        f"{label} ({len(part):,})": np.array([it.normality for it in part])
        for label, part in (("normal", good), ("anomalous", bad))
    }
    frame = charts.Frame("", x="normality", y="share of images (%)", wide=True)
    chart = charts.histograms(frame, samples, threshold=model.threshold)
    sections = [
        Section("Scores", [Figure("Distribution of normality", "Higher is more normal.", [chart])]),
        section("Misses", misses, "Anomalous images that passed. The most normal comes first."),
        section("False alarms", false_alarms, "Normal images that were flagged. The least normal comes first."),
        *page.closing_sections(source.names, [it.status for it in results], model_facts(model_path, model)),
    ]
    page.write_page(path, "Test on labelled images", lead, [Tiles(tiles)], sections)
