"""The three files that `rotax score --maps` writes for each image, at the image's own size."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from rotax.detector.results import Result, check_has_maps
from rotax.errors import UserError
from rotax.images.decoding import read
from rotax.images.folders import relative_names
from rotax.images.sources import ImageSource
from rotax.model import Model
from rotax.report.pictures import outlined
from rotax.system.files import check_writable, local_path, replacing
from rotax.system.progress import say

ENDINGS = ("map.tif", "overlay.png", "mask.png")
MARK = b"rotax score --maps"  # Near the start of each file, to tell it from a mask that someone has drawn.


def _check_replaceable(files: Sequence[Path]) -> None:
    existing = [file for file in files if file.exists()]
    for file in existing:
        with file.open("rb") as stream:
            if MARK not in stream.read(1024):
                raise UserError(f"{file} is not from --maps, and rotax never writes over a picture. Choose another.")
    if existing:
        say(f"Replacing {len(existing)} files of earlier maps, such as {existing[0]}.")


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
        # The image's own suffix stays in the name, so that a.jpg and a.png do not share their files.
        names = relative_names([local_path(name) for name in source.names])
        self._files = [[folder / f"{name}.{ending}" for ending in ENDINGS] for name in names]
        _check_replaceable([file for files in self._files for file in files])

    def write(self, result: Result) -> None:
        if result.map is None:
            return
        anomaly = self._model.anomaly_map(result.map, result.shape)
        pixels = read(self._source.pictures[result.row], 0, self._model.pixel_rule).pixels
        overlay = outlined(pixels, anomaly, self._threshold)
        mask = np.where(anomaly > self._threshold, 255, 0).astype(np.uint8)
        map_file, *png_files = self._files[result.row]
        with replacing(map_file) as scratch:
            Image.fromarray(anomaly.astype(np.float32)).save(scratch, "TIFF", software=MARK.decode())
        notes = PngImagePlugin.PngInfo()
        notes.add_text("Software", MARK)
        for file, picture in zip(png_files, (overlay, mask), strict=True):
            with replacing(file) as scratch:
                Image.fromarray(picture).save(scratch, "PNG", compress_level=1, pnginfo=notes)
