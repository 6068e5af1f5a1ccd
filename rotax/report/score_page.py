"""The page of `rotax score --report`: where the scores fall, and the images to look at first."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rotax.detector.results import Result, Tally
from rotax.images.decoding import Unreadable
from rotax.images.sources import ImageSource
from rotax.model import Model
from rotax.networks.encoders import PRETRAINED
from rotax.report import charts, page
from rotax.report.blocks import Card, Figure, Gallery, Picture, Section, Tile, Tiles, counted
from rotax.report.pictures import HeatScale, picture
from rotax.scoring.search import tilt

FEWEST_SHOWN, NEIGHBOURS, HEAT_SIDE = 24, 3, 112


def _neighbours(model: Model, image: np.ndarray, result: Result) -> list[Picture]:
    if model.exemplars is None:
        return []
    descriptor = result.descriptor
    if descriptor is None or result.angle:
        descriptor = model.descriptors(np.asarray(tilt(image[None], float(result.angle))))[0]
    nearest = np.argsort(-(model.exemplars.descriptors @ descriptor))[:NEIGHBOURS]
    return [picture(model.exemplars.thumbnails[row], model.exemplars.names[row]) for row in nearest]


def gallery(model: Model, source: ImageSource, results: Sequence[Result], caption: str) -> Gallery:
    """The images are read a second time."""
    maps = {it.row: model.anomaly_map(it.map, (HEAT_SIDE, HEAT_SIDE)) for it in results if it.map is not None}
    scale, cards = HeatScale.spanning(maps.values()), []
    decoded = source.take([result.row for result in results]).stream(model.image_size, model.pixel_rule)
    for result, image in zip(results, decoded, strict=True):
        if isinstance(image, Unreadable):
            continue
        pictures = [picture(image.pixels, "this image")]
        if scale:
            pictures.append(scale.overlay(image.pixels, maps[result.row]))
        pictures += _neighbours(model, image.pixels, result)
        p_value = "" if result.p_value is None else f"p = {result.p_value:.3g}"
        detail = " · ".join(filter(None, [result.verdict, f"normality {result.normality:.4g}", p_value]))
        cards.append(Card(result.name, pictures, detail, "bad" if result.verdict == "anomalous" else "plain"))
    if model.exemplars is not None:
        caption += " To the right of each image are the normal images most like it."
    return Gallery("", caption, cards, side=110, colour_bar=scale.colour_bar if scale else None)


def model_facts(model_path: Path, model: Model) -> dict[str, str]:
    method, tolerated = model.plan.method, model.record.tolerated if model.record else []
    facts = {
        "Model": str(model_path),
        "Method": method.name,
        "Image size": str(model.image_size),
        "Invariance": ", ".join(tolerated) or method.score.search,
    }
    return facts | ({"Encoder": method.network.name} if method.network.name in PRETRAINED else {})


def _opening(model: Model, tally: Tally) -> tuple[str, Tiles]:
    scored, flagged, rate = len(tally.normality), tally.verdicts["anomalous"], model.false_alarm_rate
    images, tiles = counted(scored, "image"), [Tile(f"{scored:,}", "scored")]
    if model.threshold is None:
        lead = f"{images} ranked by normality. This model has no threshold, so it gives no verdicts."
    elif rate is None or model.own_threshold is not None:
        lead = f"{flagged:,} of {images} flagged as anomalous, at a threshold that was set by hand."
    else:
        lead = f"{flagged:,} of {images} flagged as anomalous, at a false-alarm rate of {100 * rate:g}%."
        tiles.append(Tile(f"{flagged:,}", "anomalous", "bad" if flagged else "good"))
        tiles.append(Tile(f"{rate * scored:,.1f}", "false alarms to expect", detail="if all were normal"))
    if unreadable := len(tally.statuses) - scored:
        tiles.append(Tile(f"{unreadable:,}", "unreadable", "warning"))
    return lead, Tiles(tiles)


def _distribution(model: Model, normality: np.ndarray) -> Figure:
    calibration = np.empty(0) if model.calibration is None else model.calibration
    samples = {
        f"calibration set ({len(calibration):,})": calibration,
        f"scored images ({len(normality):,})": normality,
    }
    frame = charts.Frame("", x="normality", y="share of images (%)", wide=True)
    chart = charts.histograms(frame, samples, threshold=model.threshold)
    return Figure("Distribution of normality", "Higher is more normal.", [chart])


def write_page(path: Path, model_path: Path, model: Model, source: ImageSource, tally: Tally) -> None:
    flagged = tally.verdicts["anomalous"]
    shown, caption = tally.least_normal[: max(flagged, FEWEST_SHOWN)], "The least normal comes first."
    if flagged > len(shown):
        caption += f" {len(shown):,} of the {flagged:,} flagged images are shown; the CSV has them all."
    sections = [
        Section("Scores", [_distribution(model, np.array(tally.normality))] if tally.normality else []),
        Section("Least normal images", [gallery(model, source, shown, caption)]),
        *page.closing_sections(source.names, tally.statuses, model_facts(model_path, model)),
    ]
    lead, tiles = _opening(model, tally)
    page.write_page(path, "Anomaly scores", lead, [tiles], sections)
