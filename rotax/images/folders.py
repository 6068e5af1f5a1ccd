"""Image files on disk: listing those under a folder, and never writing over one."""

from collections.abc import Iterator
from pathlib import Path

from rotax.errors import UserError
from rotax.system.files import check_writable, local_path
from rotax.system.progress import say

LISTED = 10
_RAW = "3fr arw cr2 cr3 crw dng erf iiq kdc mrw nef nrw orf pef raf rw2 rwl sr2 srw x3f"
_OTHERS = "apng avif bmp dcm exr gif heic heif hif jfif jp2 jpe jpeg jpg jxl mpo pbm pgm png pnm ppm tga tif tiff webp"
RAW_SUFFIXES = {f".{word}" for word in _RAW.split()}
# Some are not decoded. Listing them gets each a row with its reason, instead of vanishing from the results.
IMAGE_SUFFIXES = RAW_SUFFIXES | {f".{word}" for word in _OTHERS.split()}
# Where systems and storage boxes keep thumbnails, snapshots and deleted files.
SYSTEM_FOLDERS = {
    *("__macosx", "network trash folder", "temporary items", "lost+found"),
    *("$recycle.bin", "recycler", "recycled", "system volume information"),
    *("@eadir", "@recycle", "@recently-snapshot", "@tmp", "#recycle", "#snapshot", "~snapshot"),
}


def find_images(root: Path) -> list[Path]:
    """The image files at any depth under a folder, sorted by name folder by folder."""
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

    return list(walk(root)) if root.is_dir() else []


def listing(heading: str, lines: list[str]) -> str:
    """A message that names the first few of some files."""
    rest = [f"and {len(lines) - LISTED} more"] if len(lines) > LISTED else []
    return "\n  ".join([heading, *lines[:LISTED], *rest])


def subfolders(folder: Path) -> list[Path]:
    """The visible folders directly in `folder`, by name; none if it does not exist."""
    return [entry for entry in _visible(folder) if entry.is_dir()] if folder.is_dir() else []


def _visible(folder: Path) -> list[Path]:
    entries = sorted(folder.iterdir(), key=lambda entry: entry.name)
    return [entry for entry in entries if entry.name[0] != "." and entry.name.lower() not in SYSTEM_FOLDERS]


def check_replaceable(path: Path, by_model: bool = False) -> None:
    """Refuses an unwritable file, a picture, an encoder's weights, and a model unless one replaces it."""
    check_writable(path)
    if not (path := local_path(path)).is_file():
        return
    with path.open("rb") as file:
        start = file.read(72)
    if path.suffix.lower() in IMAGE_SUFFIXES or start.startswith((b"\xff\xd8\xff", b"\x89PNG", b"II*\0", b"MM\0*")):
        raise UserError(f"{path} is a picture, and rotax never writes over one. Choose another name.")
    is_safetensors = start[8:10] == b'{"' and int.from_bytes(start[:8], "little") < path.stat().st_size
    if is_safetensors and not (by_model and b'"rotax"' in start):
        raise UserError(f"{path} is a model or its weights, which rotax never writes over. Choose another name.")
