"""What rotax never writes over."""

from pathlib import Path

from rotax.errors import UserError
from rotax.images.folders import IMAGE_SUFFIXES
from rotax.system.files import check_writable, local_path


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(72)


def is_picture(path: Path) -> bool:
    """By its suffix, or by the signature of JPEG, PNG or TIFF."""
    signatures = (b"\xff\xd8\xff", b"\x89PNG", b"II*\0", b"MM\0*")
    return path.is_file() and (path.suffix.lower() in IMAGE_SUFFIXES or _start_of(path).startswith(signatures))


def check_replaceable(path: Path, by_model: bool = False) -> None:
    """Refuses an unwritable file, a picture, an encoder's weights, and a model unless one replaces it."""
    check_writable(path)
    path = local_path(path)
    if not path.is_file():
        return
    if is_picture(path):
        raise UserError(f"{path} is a picture, and rotax never writes over one. Choose another name.")
    start = _start_of(path)
    header_length, header = int.from_bytes(start[:8], "little"), start[8:]
    is_safetensors = header.startswith(b'{"') and header_length < path.stat().st_size
    if is_safetensors and not (by_model and b'"rotax"' in header):
        raise UserError(f"{path} is a model or its weights, which rotax never writes over. Choose another name.")
