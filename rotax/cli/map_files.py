"""The three files that `rotax score --maps` writes for each image, at the image's own size."""

import hashlib
import io
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from rotax.detector.results import Result, check_has_maps, with_map
from rotax.errors import UserError
from rotax.images.decoding import Unreadable, read
from rotax.model import Model
from rotax.report.cards import heat_scale, overlay
from rotax.system.files import check_writable, local_path, write_bytes
from rotax.system.progress import warn

ENDINGS = ("map.tif", "overlay.png", "mask.png")
LONGEST_NAME = 255 - len(".overlay.png")  # In bytes, which is what file systems count.


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def _mark(image: str) -> str:
    """It begins each of the image's files, to tell them from another image's, and from a mask that someone drew."""
    return f"rotax score --maps of {_digest(os.path.realpath(local_path(image)))}"


def _encoded(pixels: np.ndarray, mark: str) -> bytes:
    """Floats as TIFF, and bytes as PNG. Pillow overlooks a short write to a file, so it writes to memory."""
    content, notes = io.BytesIO(), PngImagePlugin.PngInfo()
    notes.add_text("Software", mark)
    if pixels.dtype.kind == "f":
        Image.fromarray(pixels.astype(np.float32)).save(content, "TIFF", software=mark)
    else:
        Image.fromarray(pixels).save(content, "PNG", compress_level=1, pnginfo=notes)
    return content.getvalue()


class MapWriter:
    def __init__(self, folder: Path, model: Model, images: Sequence[str], given_paths: Sequence[str]) -> None:
        check_has_maps(model)
        check_writable(folder, folder=True)
        for given in (local_path(each).resolve() for each in given_paths):
            if folder.resolve().is_relative_to(given):
                raise UserError(f"{folder} lies within {given}, so its maps would be scored next time. Move it.")
        paths = [Path(os.path.normpath(local_path(image).absolute())) for image in images]
        if len({path.anchor for path in paths}) > 1:
            raise UserError("--maps mirrors the images' folders, so they must be on one drive.")
        common = os.path.commonpath([path.parent for path in paths])
        self._model, self._files = model, {}
        for image, path in zip(images, paths, strict=True):
            # The image's own suffix stays in the name, so that a.jpg and a.png do not share their files.
            fits = len(os.fsencode(path.name)) <= LONGEST_NAME
            name = path.name if fits else f"{path.name[:50]}~{_digest(path.name)}"
            self._files[image] = [folder / path.parent.relative_to(common) / f"{name}.{end}" for end in ENDINGS]
            for file in filter(Path.exists, self._files[image]):
                with file.open("rb") as stream:
                    if _mark(image).encode() not in stream.read(1024):
                        raise UserError(f"{file} is not from --maps of {image}. Give --maps another folder.")

    def _pictures_of(self, result: Result) -> list[np.ndarray]:
        """For the ENDINGS. An image without a verdict has no mask, and an unreadable one nothing."""
        if not result.is_scored:
            return []
        try:
            frame = read(result.picture, 0, self._model.pixel_rule)
        except Unreadable as reason:
            warn(f"{result.name} changed after it was scored, and gets no maps: {reason}.")
            return []
        found = with_map(self._model, result, frame.shape)
        assert found.map is not None
        masks = [] if found.mask is None else [255 * found.mask.astype(np.uint8)]
        return [found.map, overlay(self._model, frame.pixels, found, heat_scale(self._model, [result])), *masks]

    def write(self, result: Result) -> None:
        files, pictures = self._files[result.name], self._pictures_of(result)
        for file, picture in zip(files, pictures, strict=False):
            write_bytes(file, _encoded(picture, _mark(result.name)))
        for file in files[len(pictures) :]:  # An earlier one would pass for this image's.
            file.unlink(missing_ok=True)
