"""The pages of `rotax score` and `rotax test`: where the scores fall, and the images to look at first."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from rotax.detector.drift import Drift
from rotax.detector.results import MOST_SHOWN, Result, Tally
from rotax.model import Model
from rotax.report import cards, charts
from rotax.report.blocks import Block, Figure, Note, Tile, counted
from rotax.report.page import Sections, closing_sections, write_page

FEWEST_SHOWN = 24
BLUE, GREEN, GREY, NAVY = 0, 2, 9, 10  # Places in the charts' palette. Red is kept for what is anomalous.
DISTRIBUTION = charts.Frame("Distribution of normality", "Higher is more normal", "normality", "share of images (%)")
LABELS = {
    "auroc": "AUROC",
    "average_precision": "average precision",
    "recall": "recall",
    "false_alarm_rate": "false alarms",
    "pixel_auroc": "pixel AUROC",
    "aupro": "AUPRO",
}


def _closing(results: Sequence[Result], model_path: Path, model: Model) -> Sections:
    method, region = model.plan.method, model.pixel_rule.region
    facts = {
        "Model": str(model_path),
        "Method": f"{method.name} on {method.network.name}, at {model.image_size} pixels",
        "Invariance": ", ".join(model.record.tolerated) or method.score.search,
        "Region": "within left {}, top {}, right {}, bottom {}".format(*region.box) if region else "the whole frame",
    }
    return closing_sections({result.name: result.status for result in results}, facts)


def write_score_page(path: Path, model_path: Path, model: Model, tally: Tally, drift: Drift) -> None:
    calibration, counts = model.calibration, tally.counts
    flagged, tiles = counts["anomalous"], [Tile(f"{counts['scored']:,}", "scored")]
    if calibration.threshold is not None:
        tiles.append(Tile(f"{flagged:,}", "anomalous", "bad" if flagged else "good"))
        if calibration.rate and calibration.own_threshold is None:
            expected = calibration.rate * (flagged + counts["normal"])
            detail = f"{100 * calibration.rate:g}%, if all were normal"
            tiles.append(Tile(f"{expected:,.1f}", "false alarms to expect", detail=detail))
    for label, count in {"without a verdict": counts["no_verdict"], "unreadable": counts["unreadable"]}.items():
        tiles += [Tile(f"{count:,}", label, "warning")] if count else []

    normality = np.array([result.normality for result in tally.results if result.is_scored])
    scored = f"scored images ({len(normality):,})"
    samples = {f"calibration set ({len(calibration.scores):,})": calibration.scores, scored: normality}
    histograms = charts.histograms(DISTRIBUTION, samples, threshold=calibration.threshold, colours=[GREY, BLUE])
    frame = charts.Frame("Through the run", "A long run is sampled evenly", "image", "normality")
    course = charts.lines(frame, [charts.Trace(scored, BLUE, np.arange(len(normality)) + 1, normality)])
    shown, caption = tally.least_normal[: max(flagged, FEWEST_SHOWN)], "The least normal comes first."
    if flagged > len(shown):
        caption += f" {len(shown):,} of the {flagged:,} flagged images are shown; the CSV has them all."
    sections: Sections = {
        "Scores": [Figure("", "", [histograms, course])],
        "Least normal images": [cards.gallery(model, shown, caption, true_masks={})],
        **_closing(tally.results, model_path, model),
    }
    note = Note(drift.message, "warning" if drift.stretches else "plain")
    write_page(path, "Anomaly scores", tally.headline(calibration), [*tiles, note], sections)


def write_test_page(
    path: Path,
    model_path: Path,
    model: Model,
    results: Sequence[Result],
    good: Sequence[Result],
    bad: Sequence[Result],
    figures: Mapping[str, float | None],
    true_masks: Mapping[str, Path],
) -> None:
    """`good` and `bad` are the scored ones of all the `results`, by their labels."""
    normal, anomalous = np.array([it.normality for it in good]), np.array([it.normality for it in bad])
    samples = {f"normal ({len(good):,})": normal, f"anomalous ({len(bad):,})": anomalous}
    histograms = charts.histograms(DISTRIBUTION, samples, threshold=model.calibration.threshold)
    traces = [charts.Trace("ROC curve", GREEN, *charts.roc(normal, anomalous))]
    if figures["recall"] is not None and figures["false_alarm_rate"] is not None:
        traces.append(charts.Trace("this threshold", NAVY, [figures["false_alarm_rate"]], [figures["recall"]]))
    frame = charts.Frame("ROC curve", "What any other threshold would give", "false-alarm rate", "recall")

    def gallery(mistakes: list[Result], caption: str) -> list[Block]:
        if len(mistakes) > MOST_SHOWN:
            caption += f" The first {MOST_SHOWN} of {len(mistakes):,} are shown."
        return [cards.gallery(model, mistakes[:MOST_SHOWN], caption, true_masks)]

    misses = sorted((it for it in bad if it.verdict == "normal"), key=lambda it: -it.normality)
    false_alarms = sorted((it for it in good if it.verdict == "anomalous"), key=lambda it: it.normality)
    sections: Sections = {
        "Scores": [Figure("", "", [histograms, charts.lines(frame, traces, diagonal=True)])],
        "Misses": gallery(misses, "Anomalous images that passed. The most normal comes first."),
        "False alarms": gallery(false_alarms, "Normal images that were flagged. The least normal comes first."),
        **_closing(results, model_path, model),
    }
    missed = f"{len(misses):,} of {counted(len(bad), 'anomalous image')} missed"
    lead = f"{missed}, and {len(false_alarms):,} of {counted(len(good), 'normal image')} flagged."
    if model.calibration.threshold is None:
        lead = model.calibration.why_no_threshold
    tiles = [Tile(f"{100 * value:.1f}%", LABELS[name]) for name, value in figures.items() if value is not None]
    write_page(path, "Test on labelled images", lead, tiles, sections)
