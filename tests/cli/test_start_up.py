"""A command imports only what it needs: each of these libraries takes longer to import than an image to score."""

import os
import re
import subprocess
import sys

import pytest

from rotax.cli import main
from tests.manual import ROOT
from tests.pictures import landscapes, write_folder

SLOW = {"sklearn", "matplotlib", "orbax", "onnx", "scipy.stats", "scipy.linalg", "scipy.sparse", "huggingface_hub"}


def imported_by(*words, status=0, folder=None):
    command = [sys.executable, "-v", "-m", "rotax.cli", *map(str, words)]
    result = subprocess.run(
        command, capture_output=True, text=True, cwd=folder, env=os.environ | {"PYTHONPATH": str(ROOT)}
    )
    assert result.returncode == status
    return set(re.findall(r"^import '([\w.]+)'", result.stderr, re.MULTILINE))


def test_help_imports_no_numerical_library():
    assert imported_by("--help") & {"argparse", "numpy", "jax"} == {"argparse"}


@pytest.mark.parametrize(
    "words",
    [
        "fit nowhere --out m",
        "score nowhere .",
        "score . nowhere",
        "test . --normal . --anomalous nowhere",
        "update . --good nowhere --out m",
        "audit nowhere --out m",
        "export a.png --out m.onnx --int8",
        "export a.png --out a.png",
        "fit . --out a.png",
        "score a.png . --threshold nan",
        "test a.png --normal . --anomalous .",
        "update a.png --out m",
        "audit . --out a.png",
    ],
)
def test_a_wrong_input_flag_or_output_is_refused_before_jax_is_imported(words, save):
    assert "jax" not in imported_by(*words.split(), status=2, folder=save("a.png", 0).parent)


def test_scoring_an_image_imports_nothing_that_only_fits_or_draws(tmp_path, resnet_weights):
    good, model = write_folder(tmp_path / "good", landscapes(20)), tmp_path / "model"
    main(["fit", str(good), f"--out={model}", "--encoder=resnet18", f"--weights={resnet_weights}", "--image-size=32"])
    assert imported_by("score", model, good / "000.png") & (SLOW | {"jax"}) == {"jax"}
