"""Which of rotax's own code made a stored result, so that an edit to it is never passed over in silence.

A plug-in's code names its work, and rotax's own does not: a new release would otherwise orphan days of training.
Each stage and run keeps a digest of the source files that compute figures instead.
"""

import functools
import json
from pathlib import Path

from rotax.methods.registry import METHODS
from rotax.system.files import write_json
from rotax.system.source_digests import source_digest

Code = dict[str, str]  # The digest of each source file, by its name.

FORMAT = 2
_FILE = "code.json"
_NAMED_IN_A_MESSAGE = 3
_PACKAGE = Path(__file__).parents[1]
_COMPUTING_FIGURES = (
    "methods/*.py",
    "networks/*.py",
    "scoring/*.py",
    "training/*.py",
    "transforms/*.py",
    "two_sides/*.py",
    "model.py",
)
_METHODS_OF_STAGE_ONE = ("losses", "mgt", "pnda", "pretraining", "rotated_views", "simclr", "supervised")


@functools.cache
def own_code() -> Code:
    files = sorted(file for pattern in _COMPUTING_FIGURES for file in _PACKAGE.glob(pattern))
    return {file.relative_to(_PACKAGE.parent).as_posix(): source_digest(file.read_bytes()) for file in files}


def code_of_stages() -> Code:
    """That which stages I and II run."""
    others = {name for name in own_code() if name.startswith("rotax/methods/")}
    others -= {f"rotax/methods/{name}.py" for name in _METHODS_OF_STAGE_ONE}
    return {name: source for name, source in own_code().items() if name not in others}


def code_of(method: str) -> Code:
    """rotax's own, and the files of the method's plug-in if it has one."""
    return own_code() | METHODS[method].plugin_code


def record(folder: Path, code: Code) -> None:
    write_json(folder / _FILE, {"format": FORMAT, "files": code})


def recorded(folder: Path) -> Code:
    file = folder / _FILE
    return json.loads(file.read_text()).get("files", {}) if file.exists() else {}


def changes(folder: Path, code: Code) -> str:
    """The files that were edited since they made the folder's work, in words; empty if there are none."""
    earlier = recorded(folder)
    edited = [name for name in earlier if name in code and earlier[name] != code[name]]
    named, others = edited[:_NAMED_IN_A_MESSAGE], edited[_NAMED_IN_A_MESSAGE:]
    return ", ".join(named) + (f" and {len(others)} more" if others else "")
