"""Which code made a stored result, so that the figure of an edited method is never served in silence.

Settings name stored work, and code does not: a new release would otherwise orphan days of training. Each stage and
run keeps a digest of every function that it reached instead. Comments, layout and docstrings do not count.
"""

import dataclasses
import dis
import functools
import inspect
import json
import site
import sys
import sysconfig
import types
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rotax.digests import digest, fingerprint
from rotax.methods.settings import Learning
from rotax.storage import write_json

Code = dict[str, str]  # From a function's qualified name to its digest.

_FILE = "code.json"
_PYTHON = sysconfig.get_python_version()  # Each minor version has a bytecode of its own.
_NAMED_IN_A_MESSAGE = 3
_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
# Packages that are followed even where they are installed. That of a plug-in joins them when it registers.
FOLLOWED_PACKAGES = {"rotax"}


def _is_ours(module_name: str | None) -> bool:
    """Whether a module is rotax's or the user's. A notebook's has no file, and a built-in one has none either."""
    package = str(module_name).partition(".")[0]
    if package in FOLLOWED_PACKAGES or package == "__main__":
        return True
    file = getattr(sys.modules.get(package), "__file__", None)
    return bool(file) and not str(file).startswith(_LIBRARY_FOLDERS)


def _instructions(code: types.CodeType) -> Iterator[tuple[str, Any]]:
    """Of a function and of those defined within it, without what depends on the layout of the source."""
    for instruction in dis.get_instructions(code):
        if isinstance(instruction.argval, types.CodeType):
            yield from _instructions(instruction.argval)
        elif instruction.opname not in ("NOP", "EXTENDED_ARG"):
            yield instruction.opname, None if instruction.opcode in dis.hasjrel else instruction.argval


def _closed_over(function: types.FunctionType) -> list[Any]:
    filled = [cell for cell in function.__closure__ or () if cell != types.CellType()]
    return [cell.cell_contents for cell in filled]


class _Walk:
    """Follows values to the functions that they hold, and functions to the values that they name."""

    def __init__(self) -> None:
        self.functions: dict[str, list[Any]] = defaultdict(list)
        self._seen: dict[int, Any] = {}  # Holding each value keeps its id from being used again.

    def describe(self, value: Any) -> Any:
        """As JSON. A function is described by its name, and its content goes into `functions`."""
        if value is None or isinstance(value, bool | int | float | str | bytes | slice):
            return repr(value)
        if isinstance(value, Learning):
            return "settings"  # They are in the name already, and runs that share a stage differ in the rest of them.
        if isinstance(value, frozenset | set):
            return sorted(str(self.describe(item)) for item in value)
        if isinstance(value, tuple | list):
            return [self.describe(item) for item in value]
        if isinstance(value, Mapping):
            return [self.describe(pair) for pair in value.items()]
        if isinstance(value, functools.partial):
            return self.describe((value.func, value.args, value.keywords))
        if isinstance(value, types.MethodType):
            return self.describe((value.__func__, value.__self__))
        if isinstance(value, type):
            return self._class(value)
        if dataclasses.is_dataclass(value):
            # A Flax module's parent is a scope of arrays, and no part of its definition.
            fields = [getattr(value, field.name) for field in dataclasses.fields(value) if field.name != "parent"]
            return self.describe((type(value), fields))
        if hasattr(value, "__array__"):
            return fingerprint(np.asarray(value))
        # Flax, jit and the caches all wrap a function, and a custom gradient or a property holds one.
        inner = inspect.unwrap(getattr(value, "fget", value))
        return self._function(inner) if isinstance(inner, types.FunctionType) else self._class(type(inner))

    def _is_new_and_ours(self, value: type | types.FunctionType) -> bool:
        if id(value) in self._seen:
            return False
        self._seen[id(value)] = value
        return _is_ours(value.__module__)

    def _class(self, kind: type) -> str:
        if self._is_new_and_ours(kind):
            members = {name: member for name, member in vars(kind).items() if name == "__call__" or "__" not in name}
            defined = {name: member for name, member in members.items() if callable(member) or hasattr(member, "fget")}
            self.functions[f"{kind.__module__}.{kind.__qualname__}"].append(self.describe((kind.__bases__, defined)))
        return kind.__qualname__

    def _function(self, function: types.FunctionType) -> str:
        if self._is_new_and_ours(function):
            instructions = list(_instructions(function.__code__))
            words = dict.fromkeys(word for _, word in instructions if isinstance(word, str))
            loaded = dict.fromkeys(word for operation, word in instructions if operation == "LOAD_GLOBAL")
            named = []
            for value in (function.__globals__.get(name) for name in loaded):
                if not isinstance(value, types.ModuleType):
                    named.append(value)
                elif _is_ours(value.__name__):  # As in `losses.cross_entropy`.
                    named += [vars(value)[word] for word in words if word in vars(value)]
            content = (instructions, named, _closed_over(function), function.__defaults__, function.__kwdefaults__)
            self.functions[f"{function.__module__}.{function.__qualname__}"].append(self.describe(content))
        return function.__qualname__


def code_of(*roots: Any) -> Code:
    """The functions that `roots` reach, in rotax and in the user's own files. Libraries are not followed."""
    walk = _Walk()
    walk.functions["its parts"].append(walk.describe(roots))
    return {"Python": _PYTHON} | {name: digest(content) for name, content in sorted(walk.functions.items())}


def record(folder: Path, code: Code) -> None:
    write_json(folder / _FILE, code)


def is_recorded(folder: Path) -> bool:
    return (folder / _FILE).exists()


def changes(folder: Path, code: Code) -> str:
    """In words, how `code` differs from what made the folder's work; empty if it does not, or nothing was recorded."""
    if not is_recorded(folder):
        return ""
    earlier = json.loads((folder / _FILE).read_text())
    if earlier["Python"] != _PYTHON:
        return f"or the same under Python {earlier['Python']}, which cannot be compared"
    edited = [name for name in earlier if name in code and earlier[name] != code[name]]
    names = edited + sorted(earlier.keys() ^ code.keys())
    more = f" and {len(names) - _NAMED_IN_A_MESSAGE} more" if len(names) > _NAMED_IN_A_MESSAGE else ""
    return ", ".join(names[:_NAMED_IN_A_MESSAGE]) + more
