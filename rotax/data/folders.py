"""Listing the image files under a folder."""

from collections.abc import Iterator
from pathlib import Path

from rotax.progress import say

DECODED_SUFFIXES = "apng avif bmp gif jfif jp2 jpe jpeg jpg mpo pbm pgm png pnm ppm tga tif tiff webp"
# Pictures all the same: listing them gets each a row with its reason, instead of vanishing from the results.
OTHER_SUFFIXES = "arw cr2 cr3 dcm dng exr heic heif hif jxl nef orf raf rw2"
IMAGE_SUFFIXES = frozenset(f".{suffix}" for suffix in f"{DECODED_SUFFIXES} {OTHER_SUFFIXES}".split())


def find_images(path: Path | str) -> list[Path]:
    """The image files at any depth under `path`, sorted by name folder by folder; a file gives just itself."""
    root = Path(path)
    if not root.is_dir():
        return [root] if root.exists() else []
    real_root = root.resolve()
    visited = set(real_root.parents)

    def walk(folder: Path) -> Iterator[Path]:
        real = folder.resolve()
        # A link to somewhere inside the root is passed over, since that place is listed under its own name.
        if real in visited or (folder != root and folder.is_symlink() and real.is_relative_to(real_root)):
            return
        visited.add(real)
        try:
            entries = [(entry, entry.is_dir()) for entry in _visible(folder)]
        except OSError as error:
            say(f"Passing over {folder}: {error.strerror}.")
            return
        for entry, is_folder in entries:
            if is_folder:
                yield from walk(entry)
            elif entry.suffix.lower() in IMAGE_SUFFIXES:
                yield entry

    return list(walk(root))


def subfolders(folder: Path) -> list[Path]:
    """The visible folders directly in `folder`, by name; none if it does not exist."""
    return [entry for entry in _visible(folder) if entry.is_dir()] if folder.is_dir() else []


def _visible(folder: Path) -> list[Path]:
    entries = (entry for entry in folder.iterdir() if not entry.name.startswith(".") and entry.name != "__MACOSX")
    return sorted(entries, key=lambda entry: entry.name)
