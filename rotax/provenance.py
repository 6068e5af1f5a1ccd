"""Which code made a stored result, so that the figure of an edited method is never served in silence.

Settings name stored work, and code does not: a new release would otherwise orphan days of training. Each stage and
run keeps a digest of every function that it reached instead.
"""

import json
from pathlib import Path

from rotax.code_digests import PYTHON, Code
from rotax.storage import write_json

UNRECORDED = "It is from a release that kept no record of its code. If you have edited the method, add --redo."
_FILE = "code.json"
_NAMED_IN_A_MESSAGE = 3


def record(folder: Path, code: Code) -> None:
    write_json(folder / _FILE, code)


def is_recorded(folder: Path) -> bool:
    return (folder / _FILE).exists()


def changes(folder: Path, code: Code) -> str:
    """In words, how `code` differs from what made the folder's work; empty if it does not, or nothing was recorded."""
    if not is_recorded(folder):
        return ""
    earlier = json.loads((folder / _FILE).read_text())
    if earlier["Python"] != PYTHON:
        return f"or the same under Python {earlier['Python']}, which cannot be compared"
    edited = [name for name in earlier if name in code and earlier[name] != code[name]]
    names = edited + sorted(earlier.keys() ^ code.keys())
    more = f" and {len(names) - _NAMED_IN_A_MESSAGE} more" if len(names) > _NAMED_IN_A_MESSAGE else ""
    return ", ".join(names[:_NAMED_IN_A_MESSAGE]) + more
