import importlib.metadata
import os
import shutil
import struct
import tempfile
import urllib.parse
import zlib

import numpy as np
import pytest
import requests
import safetensors.numpy
from hypothesis import settings
from PIL import Image

# Every run tries the same examples, and none is timed, since the first one compiles.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

# Set before JAX is imported, and inherited by subprocesses. The tests are bound by compiling, not by running.
os.environ |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # The threads of several workers would only wait for each other.
if importlib.metadata.version("jaxlib").startswith("0.10."):
    os.environ["XLA_FLAGS"] = "--xla_cpu_use_fusion_emitters=false"  # The older emitters compile twice as fast.


def pytest_configure(config):
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        cache = os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp(prefix="rotax-tests-")
        config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.05"

    import jax

    from rotax.scoring import extraction

    jax.config.update("jax_numpy_rank_promotion", "raise")
    extraction.PIXELS_PER_CHUNK = 2**13  # Most tests score a few images, and a chunk is padded to its full size.


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """Every data set is downloaded by `requests.get`, so a reader that goes for a real address fails the test."""
    real_get = requests.get

    def get(url, **options):
        if urllib.parse.urlsplit(url).hostname != "127.0.0.1":
            pytest.fail(f"Tried to fetch {url}")
        return real_get(url, **options)

    monkeypatch.setattr(requests, "get", get)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def resnet_weights(tmp_path_factory):
    """A file laid out as timm's ResNet-18 is, with random weights: an encoder that needs no download."""
    generator, tensors = np.random.default_rng(0), {}

    def layer(conv, norm, inputs, outputs, size):
        tensors[f"{conv}.weight"] = generator.standard_normal((outputs, inputs, size, size), np.float32)
        tensors[f"{conv}.weight"] /= size * inputs**0.5
        for name, value in {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}.items():
            tensors[f"{norm}.{name}"] = (value + 0.05 * generator.standard_normal(outputs)).astype(np.float32)

    layer("conv1", "bn1", 3, 64, 7)
    for stage, width in enumerate((64, 128, 256, 512), 1):
        for block in (0, 1):
            name, inputs = f"layer{stage}.{block}", width // 2 if stage > 1 and not block else width
            layer(f"{name}.conv1", f"{name}.bn1", inputs, width, 3)
            layer(f"{name}.conv2", f"{name}.bn2", width, width, 3)
            if inputs != width:
                layer(f"{name}.downsample.0", f"{name}.downsample.1", inputs, width, 1)
    # The stem's first filters pass each colour on, so that the features are not mere noise.
    tensors["conv1.weight"][:6] = np.concatenate([np.eye(3), -np.eye(3)])[:, :, None, None] / 4
    path = tmp_path_factory.mktemp("weights") / "model.safetensors"
    safetensors.numpy.save_file(tensors, path)
    return path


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
