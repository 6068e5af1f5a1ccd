import importlib.metadata
import os
import shutil
import tempfile
import urllib.parse

import numpy as np
import pytest
import requests
import safetensors.numpy
from hypothesis import settings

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

    from rotax import processor
    from rotax.scoring import extraction

    jax.config.update("jax_numpy_rank_promotion", "raise")
    processor.multiplies_bfloat16 = lambda: False  # So that "auto" means the same on every machine.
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
