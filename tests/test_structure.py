"""The shape that docs/architecture.md describes, and the names that released programs import."""

import ast
import importlib
import re

import pytest

import rotax
from tests.manual import ROOT

PACKAGE = ROOT / "rotax"
RELEASED = {
    "rotax": """Detector TransformationEstimator audit evaluate load plugin register_method run_experiment
        tune_process two_sides __version__""",
    "rotax.two_sides": "Encoder Estimate estimate gumbel_pick mmd_squared pretrain xy_shuffle",
    "rotax.plugin": """HORIZONTAL_FLIP ROTATIONS VERTICAL_FLIP Example Extractor Head Method MethodSettings Moment Phase
        Scorer build_encoder classification contrastive_terms cross_entropy csi_views feature_scorer paired_contrast
        random_flip register_method rotated_pairs with_heads""",
    "rotax.cli": "main",
    "rotax.main": "main",
}


def layers():
    """The packages and modules of the manual's table, from the top."""
    section = (ROOT / "docs" / "architecture.md").read_text().split("## Packages")[1].split("\n## ")[0]
    first_cells = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    return [name for cell in first_cells for name in re.findall(r"`(\w+)(?:/|\.py)`", cell)]


def imported_from_rotax(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "rotax":
            yield from (f"{node.module}.{alias.name}".split(".")[1] for alias in node.names)


def test_packages_import_only_from_below():
    order = layers()
    upward = []
    for file in sorted(set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}):
        own = order.index(file.relative_to(PACKAGE).parts[0].removesuffix(".py"))
        upward += [(file.name, name) for name in imported_from_rotax(file) if order.index(name) < own]
    assert not upward


@pytest.mark.parametrize("module", RELEASED)
def test_released_names_import_from_where_they_did(module):
    imported = importlib.import_module(module)
    assert [name for name in RELEASED[module].split() if not hasattr(imported, name)] == []


def test_no_package_hides_a_public_function():
    assert not {path.stem for path in PACKAGE.iterdir()} & (set(rotax.__all__) - {"plugin", "two_sides"})
