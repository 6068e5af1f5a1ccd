"""The three files that `rotax score --maps` writes for each image, at the image's own size."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from rotax.data.decoding import read
from rotax.data.folders import relative_names
from rotax.data.sources import ImageSource
from rotax.deployment.results import Result, check_has_maps
from rotax.errors import UserError
from rotax.locations import local_path
from rotax.model import Model
from rotax.report.pictures import outlined
from rotax.storage import check_writable, replacing


class MapWriter:
    def __init__(self, folder: Path, model: Model, source: ImageSource, given_paths: Sequence[str]) -> None:
        check_has_maps(model)
        check_writable(folder, folder=True)
        if model.pixel_threshold is None:
            raise UserError("A benchmark's model has no threshold for masks. Fit one with `rotax fit --method patch`.")
        for given in (local_path(each).resolve() for each in given_paths):
            if folder.resolve().is_relative_to(given):
                raise UserError(f"{folder} lies within {given}, so its maps would be scored next time. Choose another.")
        self._model, self._source, self._threshold = model, source, model.pixel_threshold
        self._places = [folder / name for name in relative_names([local_path(name) for name in source.names])]

    def write(self, result: Result) -> None:
        if result.map is None:
            return
        anomaly = self._model.anomaly_map(result.map, result.shape)
        pixels = read(self._source.pictures[result.row], 0, self._model.pixel_rule).pixels
        pictures = {
            "map.tif": anomaly.astype(np.float32),
            "overlay.png": outlined(pixels, anomaly, self._threshold),
            "mask.png": np.where(anomaly > self._threshold, 255, 0).astype(np.uint8),
        }
        for ending, picture in pictures.items():
            # The image's own suffix stays in the name, so that a.jpg and a.png do not share their files.
            with replacing(Path(f"{self._places[result.row]}.{ending}")) as scratch:
                Image.fromarray(picture).save(scratch, "TIFF" if ending.endswith("tif") else "PNG", compress_level=1)
