import struct
import zlib

import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def noise():
    generator = np.random.default_rng(0)
    return lambda *shape: generator.integers(0, 256, shape, np.uint8)


@pytest.fixture
def save(tmp_path):
    """Writes bytes, an array, a PIL image, or a flat 8 x 8 image of a grey level, under tmp_path."""

    def write(name, content, **options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, int):
            content = np.full((8, 8, 3), content, np.uint8)
        if isinstance(content, bytes):
            path.write_bytes(content)
        else:
            (Image.fromarray(content) if isinstance(content, np.ndarray) else content).save(path, **options)
        return path

    return write


@pytest.fixture
def png():
    """The bytes of PNGs that Pillow cannot write. `rows` holds each row's packed samples."""

    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    def encode(rows, width, height, bits, colour_type, transparent=()):
        header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, bits, colour_type, 0, 0, 0))
        key = chunk(b"tRNS", np.array(transparent, ">u2").tobytes()) if transparent else b""
        pixels = chunk(b"IDAT", zlib.compress(b"".join(b"\0" + bytes(row) for row in rows)))
        return b"\x89PNG\r\n\x1a\n" + header + key + pixels + chunk(b"IEND", b"")

    return encode
