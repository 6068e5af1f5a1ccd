"""The page of `rotax score --report`: where the scores fall, and the images to look at first."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rotax.report import charts
from rotax.report.blocks import Card, Figure, Gallery, Section, Tile, Tiles, counted
from rotax.report.page import closing_sections, write_page
from rotax.report.pictures import HeatScale, picture


@dataclass
class Suspect:
    name: str
    image: np.ndarray  # uint8 [H, W, C]
    normality: float
    p_value: float | None
    verdict: str
    neighbours: Sequence[tuple[str, np.ndarray]] = ()  # The nearest normal images, by name.
    heat: np.ndarray | None = None  # An anomaly map of any size; higher is worse.


def write_score_report(
    path: Path,
    *,
    normality: np.ndarray,
    calibration: np.ndarray,
    threshold: float | None,
    false_alarm_rate: float | None,
    anomalous_count: int,
    unreadable: Sequence[tuple[str, str]],
    suspects: Sequence[Suspect],
    facts: Mapping[str, str],
    doubtful: Sequence[tuple[str, str]] = (),
) -> None:
    """`suspects` are shown in the order given. Without a threshold the page ranks images and calls none anomalous."""
    images = counted(len(normality), "image")
    tiles = [Tile(f"{len(normality):,}", "scored")]
    if threshold is None:
        lead = f"{images} ranked by normality. This model has no threshold, so it gives no verdicts."
    elif false_alarm_rate is None:
        lead = f"{anomalous_count:,} of {images} flagged as anomalous, at a threshold that was set by hand."
    else:
        rate = f"{100 * false_alarm_rate:g}%"
        lead = f"{anomalous_count:,} of {images} flagged as anomalous, at a false-alarm rate of {rate}."
        tiles += [
            Tile(f"{anomalous_count:,}", "anomalous", "bad" if anomalous_count else "good"),
            Tile(
                f"{false_alarm_rate * len(normality):,.1f}",
                "false alarms to expect",
                detail="at most, if all were normal",
            ),
        ]
    if unreadable:
        tiles.append(Tile(f"{len(unreadable):,}", "unreadable", "warning"))
    caption = "The least normal comes first."
    if anomalous_count > len(suspects):
        caption += f" {len(suspects):,} of the {anomalous_count:,} flagged images are shown; the CSV has them all."
    sections = [
        Section("Scores", [_distribution(normality, calibration, threshold)] if len(normality) else []),
        Section("Least normal images", [gallery(suspects, caption)]),
        *closing_sections(unreadable, facts, doubtful),
    ]
    write_page(path, "Anomaly scores", lead, [Tiles(tiles)], sections)


def _distribution(normality: np.ndarray, calibration: np.ndarray, threshold: float | None) -> Figure:
    samples = {
        f"normal images held out for calibration ({len(calibration):,})": calibration,
        f"scored images ({len(normality):,})": normality,
    }
    frame = charts.Frame("", x="normality", y="share of images (%)", wide=True)
    caption = "Higher is more normal." + ("" if threshold is None else " Images left of the threshold are anomalous.")
    return Figure("Distribution of normality", caption, [charts.histograms(frame, samples, threshold=threshold)])


def gallery(suspects: Sequence[Suspect], caption: str) -> Gallery:
    scale = HeatScale.spanning(suspect.heat for suspect in suspects if suspect.heat is not None)
    if any(suspect.neighbours for suspect in suspects):
        caption += " To the right of each image are the normal images most like it."
    cards = [_card(suspect, scale) for suspect in suspects]
    return Gallery("", caption, cards, side=110, colour_bar=scale.colour_bar if scale else None)


def _card(suspect: Suspect, scale: HeatScale | None) -> Card:
    pictures = [picture(suspect.image, "this image")]
    if scale and suspect.heat is not None:
        pictures.append(scale.overlay(suspect.image, suspect.heat))
    pictures += [picture(image, name) for name, image in suspect.neighbours]
    p_value = "" if suspect.p_value is None else f"p = {suspect.p_value:.3g}"
    detail = " · ".join(filter(None, [suspect.verdict, f"normality {suspect.normality:.4g}", p_value]))
    return Card(suspect.name, pictures, detail, "bad" if suspect.verdict == "anomalous" else "plain")
