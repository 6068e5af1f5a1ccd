import json
from pathlib import Path

import pytest

from rotax.system.source_digests import source_digest
from rotax.workdir import provenance

FROZEN = Path(__file__).parents[1] / "frozen"
SOURCE = '''
def loss(x):
    """Some words."""
    if x:
        x += 1
    x += 2
    return x.clip(min=0), "name", None
'''


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("min=", "max="),
        ("=0", "=0.0"),
        ("=0", "=False"),
        ("    x += 2", "        x += 2"),
        ("name", "x"),
        ("None", "0"),
    ],
)
def test_an_edit_changes_the_digest(old, new):
    assert source_digest(SOURCE.replace(old, new)) != source_digest(SOURCE)


def test_comments_layout_and_docstrings_do_not_count():
    reworded = SOURCE.replace("Some words.", "Others.").replace("    x += 2", "\n    # Why.\n    x += (\n2)")
    assert source_digest(reworded) == source_digest(SOURCE)


def test_the_files_that_compute_figures_are_recorded():
    files = {"model.py", "scoring/search.py", "scoring/patch_maps.py", "transforms/viewpoints.py", "methods/csi.py"}
    assert {f"rotax/{name}" for name in files} <= provenance.code_of("csi").keys()


def test_a_frozen_record_is_compared_alike_under_every_python():
    folder = FROZEN / "code2"
    assert provenance.changes(folder, {"mine.py": source_digest(SOURCE)}) == ""
    assert provenance.changes(folder, {"mine.py": source_digest(SOURCE + "x = 1")}) == "mine.py"


def test_a_record_of_bytecode_counts_as_none(tmp_path):
    (tmp_path / "code.json").write_text(json.dumps({"Python": "3.11", "csi.loss": "0123"}))
    assert not provenance.recorded(tmp_path) and provenance.changes(tmp_path, provenance.own_code()) == ""
