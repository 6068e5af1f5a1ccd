"""What the page of `rotax score --report` shows. The least normal images are read a second time for it."""

from pathlib import Path

import numpy as np

from rotax.api.reading import Rows, map_images
from rotax.config import ENCODERS
from rotax.data.sources import ImageSource
from rotax.pipeline.model import Model
from rotax.report.scores import Suspect, write_score_report
from rotax.scoring.search import tilt

SHOWN, NEIGHBOURS, HEAT_SIDE = 24, 3, 112


def _neighbours(model: Model, image: np.ndarray, degrees: float) -> list[tuple[str, np.ndarray]]:
    if model.gallery is None:
        return []
    descriptor = model.descriptors(np.asarray(tilt(image[None], degrees)))[0]
    nearest = np.argsort(-(model.gallery.descriptors @ descriptor))[:NEIGHBOURS]
    return [(model.gallery.names[row], model.gallery.thumbnails[row]) for row in nearest]


def _suspects(model: Model, source: ImageSource, scored: Rows) -> list[Suspect]:
    worst = source.take(scored.readable[np.argsort(scored.values, kind="stable")[:SHOWN]])
    rows = map_images(np.asarray, worst, model.image_size, model.value_range)
    if not len(rows.values):
        return []
    scores = model.score(rows.values)
    heat, (p_values, verdicts) = model.heat_maps(scores, HEAT_SIDE), model.judge(scores.normality)
    return [
        Suspect(
            worst.names[row],
            image,
            float(scores.normality[i]),
            p_values[i],
            verdicts[i],
            _neighbours(model, image, float(scores.angles[i])),
            None if heat is None else heat[i],
        )
        for i, (row, image) in enumerate(zip(rows.readable, rows.values, strict=True))
    ]


def write_page(path: Path, model_path: Path, model: Model, source: ImageSource, scored: Rows) -> None:
    config = model.config
    facts = {"Model": str(model_path), "Method": config.method.name, "Image size": str(model.image_size)}
    facts |= {"Invariance": config.score.search} | (
        {"Encoder": config.network.name} if config.network.name in ENCODERS else {}
    )
    write_score_report(
        path,
        normality=scored.values,
        calibration=np.empty(0) if model.calibration is None else model.calibration,
        threshold=model.threshold,
        false_alarm_rate=model.false_alarm_rate or 0,
        anomalous_count=model.judge(scored.values)[1].count("anomalous"),
        unreadable=scored.failures(source),
        suspects=_suspects(model, source, scored),
        facts=facts,
    )
