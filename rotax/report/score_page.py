"""What the pages of `rotax score` and `rotax test` show of an image. Those that are shown are read a second time."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rotax.detector.results import Result, Tally
from rotax.images.decoding import Unreadable
from rotax.images.sources import ImageSource
from rotax.model import Model
from rotax.networks.encoders import PRETRAINED
from rotax.report.scores import Suspect, write_score_report
from rotax.scoring.search import tilt

FEWEST_SHOWN, NEIGHBOURS, HEAT_SIDE = 24, 3, 112


def _neighbours(model: Model, image: np.ndarray, result: Result) -> list[tuple[str, np.ndarray]]:
    if model.exemplars is None:
        return []
    descriptor = result.descriptor
    if descriptor is None or result.angle:
        descriptor = model.descriptors(np.asarray(tilt(image[None], float(result.angle))))[0]
    nearest = np.argsort(-(model.exemplars.descriptors @ descriptor))[:NEIGHBOURS]
    return [(model.exemplars.names[row], model.exemplars.thumbnails[row]) for row in nearest]


def shown(model: Model, source: ImageSource, results: Sequence[Result]) -> list[Suspect]:
    decoded = source.take([result.row for result in results]).stream(model.image_size, model.pixel_rule)
    suspects = []
    for result, image in zip(results, decoded, strict=True):
        if not isinstance(image, Unreadable) and result.normality is not None:
            heat = None if result.map is None else model.anomaly_map(result.map, (HEAT_SIDE, HEAT_SIDE))
            judged = result.normality, result.p_value, result.verdict
            suspects.append(Suspect(result.name, image.pixels, *judged, _neighbours(model, image.pixels, result), heat))
    return suspects


def model_facts(model_path: Path, model: Model) -> dict[str, str]:
    method, tolerated = model.plan.method, model.record.tolerated if model.record else []
    facts = {
        "Model": str(model_path),
        "Method": method.name,
        "Image size": str(model.image_size),
        "Invariance": ", ".join(tolerated) or method.score.search,
    }
    return facts | ({"Encoder": method.network.name} if method.network.name in PRETRAINED else {})


def write_page(path: Path, model_path: Path, model: Model, source: ImageSource, tally: Tally) -> None:
    write_score_report(
        path,
        normality=np.array(tally.normality),
        calibration=np.empty(0) if model.calibration is None else model.calibration,
        threshold=model.threshold,
        false_alarm_rate=None if model.own_threshold is not None else model.false_alarm_rate,
        anomalous_count=tally.verdicts["anomalous"],
        unreadable=tally.unreadable,
        doubtful=tally.doubtful,
        suspects=shown(model, source, tally.least_normal[: max(tally.verdicts["anomalous"], FEWEST_SHOWN)]),
        facts=model_facts(model_path, model),
    )
