"""The notebooks run, and are kept with their outputs. To renew those:

ROTAX_PLATFORM=cpu jupyter execute --inplace notebooks/*.ipynb
"""

import importlib.metadata
import importlib.util
import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import nbclient
import nbformat
import pytest

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"


@pytest.fixture
def execute(tmp_path, monkeypatch):
    """Runs a notebook offline with `tmp_path / "work"` as its workdir, and returns what it printed and drew."""

    def execute(name, devices=1, **parameters):
        common = {"platform": "cpu", "dataset": "digits", "class": "4", "budget": "smoke", "workdir": tmp_path / "work"}
        for key, value in (common | parameters).items():
            monkeypatch.setenv(f"ROTAX_{key.upper()}", str(value))
        monkeypatch.setenv("JAX_NUM_CPU_DEVICES", str(devices))
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
        monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
        monkeypatch.delenv("MPLBACKEND", raising=False)
        notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", as_version=4)
        nbclient.execute(notebook, cwd=tmp_path, timeout=600)
        nbformat.write(notebook, tmp_path / "executed.ipynb")
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        return "".join(it.get("text", "") for it in outputs), sum("image/png" in it.get("data", {}) for it in outputs)

    return execute


def test_notebooks_can_be_read_with_their_figures_and_have_one_way_to_install():
    notebooks = [nbformat.read(path, as_version=4) for path in NOTEBOOKS.glob("*.ipynb")]
    code = [[cell for cell in notebook.cells if cell.cell_type == "code"] for notebook in notebooks]
    for cells in code:
        assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
        drawing = [cell for cell in cells if "plt.show()" in cell.source and "def show" not in cell.source]
        assert all(any("image/png" in output.get("data", {}) for output in cell.outputs) for cell in drawing)
    assert not any("rotax.cli" in cell.source for cells in code for cell in cells)
    assert len({cells[0].source for cells in code}) == 1


@pytest.fixture
def install(monkeypatch):
    """Runs the first cell on a machine that has these packages, and returns what it asked pip for."""

    def install(platform, packages, upgrades=None):
        asked, real_version = [], importlib.metadata.version

        def pip(command, **_):
            asked.extend(command[command.index("install") + 1 :])
            return SimpleNamespace(returncode=0)

        cell = next(it for it in nbformat.read(NOTEBOOKS / "your_own_images.ipynb", 4).cells if it.cell_type == "code")
        with monkeypatch.context() as patched:
            patched.setenv("ROTAX_PLATFORM", platform)
            patched.setattr(subprocess, "run", pip)
            patched.setattr(importlib.metadata, "distributions", lambda name: {name} & packages)
            patched.setattr(importlib.metadata, "version", lambda name: (upgrades or {}).get(name, real_version(name)))
            if "rotax" not in packages:
                patched.setattr(importlib.util, "find_spec", lambda name: None)
            if "google-colab" in packages:
                patched.setitem(sys.modules, "google.colab", SimpleNamespace())
            exec(cell.source.replace('SOURCE = ""', 'SOURCE = "clone"'), {})
        return asked

    return install


@pytest.mark.parametrize(
    ("platform", "packages", "asked"),
    [
        ("gpu", {"google-colab", "jax-cuda12-plugin"}, ["jax[cuda12]", "clone"]),
        ("tpu", {"google-colab", "libtpu"}, ["jax[tpu]", "clone"]),
        ("cpu", {"google-colab", "jax-cuda12-plugin"}, ["jax[cuda12]", "clone"]),
        ("gpu", {"google-colab", "jax-cuda12-plugin", "rotax"}, ["jax[cuda12]", "clone"]),
        ("gpu", {"jax-cuda13-plugin"}, ["jax[cuda13]", "clone"]),
        ("gpu", set(), ["jax[cuda12]", "clone"]),
        ("gpu", {"jax-cuda13-plugin", "rotax"}, []),
    ],
)
def test_jax_is_upgraded_together_with_its_plugin(install, platform, packages, asked):
    assert install(platform, packages) == asked


def test_a_loaded_package_that_was_upgraded_asks_for_a_restart(install):
    with pytest.raises(AssertionError, match=r"numpy was upgraded.*Restart"):
        install("cpu", set(), upgrades={"numpy": "99"})


@pytest.mark.slow
def test_two_stage_method_on_eight_devices(execute):
    printed, figures = execute("two_stage_method", devices=8)
    assert "on 8 device(s)" in printed
    assert [line.partition(":")[0] for line in printed.splitlines() if "source images" in line] == [
        "simclr",
        "stage II",
        "unicon",
        "unicon",
    ]
    assert printed.count("Squared MMD of picks") == 2 and figures == 5


def test_evaluate_checkpoint(execute):
    printed, figures = execute("evaluate_checkpoint")
    assert "found 1 x cpu" in printed and "/checkpoints/" in printed
    assert figures == 2


@pytest.mark.slow
def test_your_own_images(execute, tmp_path, resnet_weights):
    encoder = {"encoder": "resnet18", "image_size": 32, "weights": str(resnet_weights)}
    printed, figures = execute("your_own_images", encoder=json.dumps(encoder))
    assert "of 30 readable images are anomalous" in printed
    assert figures == 3
    assert (tmp_path / "work" / "detector.rotax").is_file()
