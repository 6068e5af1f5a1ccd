"""What the page of `rotax score --report` shows. The least normal images are read a second time for it."""

from pathlib import Path

import numpy as np

from rotax.data.sources import ImageSource
from rotax.model import Model
from rotax.networks.encoders import PRETRAINED
from rotax.reading import Rows, map_images
from rotax.report.scores import Suspect, write_score_report
from rotax.scoring.search import tilt

SHOWN, NEIGHBOURS, HEAT_SIDE = 24, 3, 112


def _neighbours(model: Model, image: np.ndarray, degrees: float) -> list[tuple[str, np.ndarray]]:
    if model.exemplars is None:
        return []
    descriptor = model.descriptors(np.asarray(tilt(image[None], degrees)))[0]
    nearest = np.argsort(-(model.exemplars.descriptors @ descriptor))[:NEIGHBOURS]
    return [(model.exemplars.names[row], model.exemplars.thumbnails[row]) for row in nearest]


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
    method = model.plan.method
    facts = {
        "Model": str(model_path),
        "Method": method.name,
        "Image size": str(model.image_size),
        "Invariance": method.score.search,
    }
    if method.network.name in PRETRAINED:
        facts["Encoder"] = method.network.name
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
