import sys

import pytest

from rotax.methods.registry import METHODS
from tests.manual import examples


@pytest.fixture(autouse=True)
def only_built_in_methods_afterwards(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    built_in = set(METHODS)
    yield
    for name in set(METHODS) - built_in:
        del METHODS[name]


@pytest.fixture
def write_plugin(tmp_path):
    """The manual's plug-in, with some of its text replaced."""

    def write(*edits, example=0):
        source = examples("adding-a-method.md")[example]
        for old, new in edits:
            assert old in source
            source = source.replace(old, new)
        (tmp_path / "upside_down.py").write_text(source)
        return tmp_path / "upside_down.py"

    return write
