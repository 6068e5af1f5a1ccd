"""The page of `rotax score --report`: where the scores fall, and the images to look at first."""

from pathlib import Path

import numpy as np

from rotax.detector.drift import Drift
from rotax.detector.results import Tally
from rotax.images.sources import ImageSource
from rotax.model import Model
from rotax.networks.encoders import PRETRAINED
from rotax.report import cards, charts, page
from rotax.report.blocks import Figure, Note, Section, Tile, Tiles, counted

FEWEST_SHOWN = 24
GREY, BLUE = 9, 0  # Places in the charts' palette. Red is kept for what is anomalous.


def model_facts(model_path: Path, model: Model) -> dict[str, str]:
    method, tolerated = model.plan.method, model.history.record.tolerated if model.history.record else []
    facts = {
        "Model": str(model_path),
        "Method": method.name,
        "Image size": str(model.image_size),
        "Invariance": ", ".join(tolerated) or method.score.search,
    }
    if model.calibration.threshold is not None:
        facts["Threshold"] = f"{model.calibration.threshold:.6g}"
    if method.network.name in PRETRAINED:
        facts["Encoder"] = method.network.name
    if region := model.pixel_rule.region:
        facts["Region"] = "within left {}, top {}, right {}, bottom {}".format(*region.box)
    return facts


def _opening(model: Model, tally: Tally) -> tuple[str, Tiles]:
    scored, flagged, rate = len(tally.normality), tally.verdicts["anomalous"], model.calibration.rate
    images, tiles = counted(scored, "image"), [Tile(f"{scored:,}", "scored")]
    if model.calibration.threshold is not None:
        tiles.append(Tile(f"{flagged:,}", "anomalous", "bad" if flagged else "good"))
    if model.calibration.threshold is None:
        lead = f"{images} ranked by normality. {model.calibration.why_no_threshold}"
    elif rate is None or model.calibration.own_threshold is not None:
        lead = f"{flagged:,} of {images} flagged as anomalous, at a threshold that was set by hand."
    else:
        lead = f"{flagged:,} of {images} flagged as anomalous, at a false-alarm rate of {100 * rate:g}%."
        tiles.append(Tile(f"{rate * scored:,.1f}", "false alarms to expect", detail="if all were normal"))
    if tally.verdicts[""] and model.calibration.threshold is not None:
        tiles.append(Tile(f"{tally.verdicts['']:,}", "without a verdict", "warning", "from another camera"))
    if unreadable := tally.counts["unreadable"]:
        tiles.append(Tile(f"{unreadable:,}", "unreadable", "warning"))
    return lead, Tiles(tiles)


def _distribution(model: Model, normality: np.ndarray) -> Figure:
    calibration = model.calibration.scores
    samples = {
        f"calibration set ({len(calibration):,})": calibration,
        f"scored images ({len(normality):,})": normality,
    }
    frame = charts.Frame("", x="normality", y="share of images (%)", wide=True)
    chart = charts.histograms(frame, samples, threshold=model.calibration.threshold, colours=[GREY, BLUE])
    return Figure("Distribution of normality", "Higher is more normal.", [chart])


def write_page(path: Path, model_path: Path, model: Model, source: ImageSource, tally: Tally, drift: Drift) -> None:
    flagged = tally.verdicts["anomalous"]
    shown, caption = tally.least_normal[: max(flagged, FEWEST_SHOWN)], "The least normal comes first."
    if flagged > len(shown):
        caption += f" {len(shown):,} of the {flagged:,} flagged images are shown; the CSV has them all."
    sections = [
        Section("Scores", [_distribution(model, np.array(tally.normality))] if tally.normality else []),
        Section("Least normal images", [cards.gallery(model, source, shown, caption, true_masks={})]),
        *page.closing_sections(source.names, tally.statuses, model_facts(model_path, model)),
    ]
    lead, tiles = _opening(model, tally)
    note = Note(drift.message, "warning" if drift.detected else "plain")
    page.write_page(path, "Anomaly scores", lead, [tiles, note], sections)
