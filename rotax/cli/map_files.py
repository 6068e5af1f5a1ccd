"""The three files that `rotax score --maps` writes for each image, at the image's own size."""

import hashlib
import io
import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from rotax.detector.inspection import inspection_of
from rotax.detector.results import Result, check_has_maps
from rotax.errors import UserError
from rotax.images.decoding import Unreadable, read
from rotax.images.folders import relative_names
from rotax.images.sources import ImageSource
from rotax.model import Model
from rotax.report.cards import overlay
from rotax.system.files import check_writable, local_path, write_bytes
from rotax.system.progress import say, warn

ENDINGS = ("map.tif", "overlay.png", "mask.png")
LONGEST_NAME = 255 - len(".overlay.png")  # In bytes, which is what file systems count.
# This and a digest of the image's path begin each file, to tell it from a mask that someone has drawn.
MARK = "rotax score --maps"


def _digest(text: str | Path) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def _shortened(name: Path) -> Path:
    if len(os.fsencode(name.name)) <= LONGEST_NAME:
        return name
    return name.with_name(f"{name.name[:50]}~{_digest(name.name)}")


def _check_replaceable(file: Path, image: Path) -> None:
    with file.open("rb") as stream:
        mark = re.search(MARK.encode() + rb" of (\w{16})", stream.read(1024))
    if not mark:
        raise UserError(f"{file} is not from --maps, and rotax never writes over a picture. Choose another.")
    if mark[1].decode() != _digest(image):
        raise UserError(f"{file} is of another image than {image}. Give --maps another folder, or empty it.")


def _encoded(pixels: np.ndarray, mark: str) -> bytes:
    """Floats as TIFF, and bytes as PNG. Pillow overlooks a short write to a file, so it writes to memory."""
    content = io.BytesIO()
    if pixels.dtype.kind == "f":
        Image.fromarray(pixels.astype(np.float32)).save(content, "TIFF", software=mark)
    else:
        notes = PngImagePlugin.PngInfo()
        notes.add_text("Software", mark)
        Image.fromarray(pixels).save(content, "PNG", compress_level=1, pnginfo=notes)
    return content.getvalue()


class MapWriter:
    def __init__(self, folder: Path, model: Model, source: ImageSource, given_paths: Sequence[str]) -> None:
        check_has_maps(model)
        check_writable(folder, folder=True)
        for given in (local_path(each).resolve() for each in given_paths):
            if folder.resolve().is_relative_to(given):
                raise UserError(f"{folder} lies within {given}, so its maps would be scored next time. Move it.")
        paths = [local_path(name) for name in source.names]
        self._model, self._images = model, [Path(os.path.realpath(path)) for path in paths]
        # The image's own suffix stays in the name, so that a.jpg and a.png do not share their files.
        names = map(_shortened, relative_names(paths))
        self._files = [[folder / f"{name}.{ending}" for ending in ENDINGS] for name in names]
        self._pictures = source.pictures

        earlier = []
        for image, files in zip(self._images, self._files, strict=True):
            for file in filter(Path.exists, files):
                _check_replaceable(file, image)
                earlier.append(file)
        if earlier:
            say(f"Replacing {len(earlier)} files of earlier maps, such as {earlier[0]}.")

    def _pictures_of(self, result: Result) -> list[np.ndarray]:
        """For the ENDINGS. An image without a verdict has no mask, and an unreadable one nothing."""
        found = inspection_of(self._model, result)
        if found.map is None:
            return []
        try:
            pixels = read(self._pictures[result.row], 0, self._model.pixel_rule).pixels
            if pixels.shape[:2] != result.shape:
                raise Unreadable("it has another size now")
        except Unreadable as reason:
            warn(f"{result.name} changed after it was scored, and gets no maps: {reason}.")
            return []
        masks = [] if found.mask is None else [255 * found.mask.astype(np.uint8)]
        return [found.map, overlay(self._model, pixels, found), *masks]

    def write(self, result: Result) -> None:
        files, pictures = self._files[result.row], self._pictures_of(result)
        mark = f"{MARK} of {_digest(self._images[result.row])}"
        for file, picture in zip(files, pictures, strict=False):
            write_bytes(file, _encoded(picture, mark))
        for file in files[len(pictures) :]:  # An earlier one would pass for this image's.
            file.unlink(missing_ok=True)
