"""A digest of each function that some values reach. Comments, layout and docstrings do not count."""

import bisect
import dataclasses
import dis
import enum
import functools
import inspect
import site
import sys
import sysconfig
import types
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from rotax.digests import digest, fingerprint
from rotax.methods.settings import Learning

Code = dict[str, str]  # From a function's qualified name to its digest.

PYTHON = sysconfig.get_python_version()  # Each minor version has a bytecode of its own.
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


def _label(module_name: str) -> str:
    """A user's file has one label, whether it was imported, run or given as --plugin."""
    file = getattr(sys.modules.get(module_name), "__file__", None)
    return Path(file).stem if file and not module_name.startswith("rotax.") else module_name


def _instructions(code: types.CodeType) -> Iterator[tuple[str, Any]]:
    """Of a function and of those defined within it, without what depends on the layout of the source."""
    kept = [each for each in dis.get_instructions(code) if each.opname not in ("NOP", "EXTENDED_ARG")]
    offsets = [instruction.offset for instruction in kept]
    for instruction in kept:
        if isinstance(instruction.argval, types.CodeType):
            yield from _instructions(instruction.argval)
        elif instruction.opcode in dis.hasjrel:
            yield instruction.opname, bisect.bisect_left(offsets, instruction.argval)
        else:
            yield instruction.opname, instruction.argval


class _Body(NamedTuple):
    digest: str  # Of the instructions and their constants.
    global_names: tuple[str, ...]
    words: tuple[str, ...]  # Every name and string in it, among them the attributes that it takes.


@functools.cache
def _body(code: types.CodeType) -> _Body:
    """Cached, since taking bytecode apart is slow, and every stage of every run asks for the same functions."""
    instructions = list(_instructions(code))
    global_names = dict.fromkeys(word for operation, word in instructions if operation == "LOAD_GLOBAL")
    words = dict.fromkeys(word for _, word in instructions if isinstance(word, str))
    return _Body(digest(_Walk().describe(instructions)), tuple(global_names), tuple(words))


def _held_by(value: Any) -> list[Any]:
    """What a function closes over, and the attributes of any object. Of the special ones, only what it wraps."""
    cells = [cell for cell in getattr(value, "__closure__", None) or () if cell != types.CellType()]
    attributes = getattr(value, "__dict__", {})
    kept = [held for name, held in attributes.items() if name == "__wrapped__" or not name.startswith("__")]
    return [cell.cell_contents for cell in cells] + kept


def _is_written_out(name: str, member: Any) -> bool:
    """Whether a class's member comes from its source, and not from the bookkeeping of Python, Flax or dataclasses."""
    if isinstance(member, types.FunctionType):
        return inspect.unwrap(member).__code__.co_filename != "<string>"
    return not name.startswith("_") or isinstance(member, classmethod | staticmethod) or hasattr(member, "fget")


class _Walk:
    """Follows values to the functions that they hold, and functions to the values that they name."""

    def __init__(self) -> None:
        self.functions: dict[str, list[Any]] = defaultdict(list)
        self._defined: dict[int, Any] = {}  # Holding each value keeps its id from being used again.
        self._inside: set[int] = set()

    def describe(self, value: Any) -> Any:
        """As JSON. A function or a class is described by its name, and its content goes into `functions`."""
        if value is None or isinstance(value, bool | int | float | complex | str | bytes | slice | range | enum.Enum):
            return repr(value)
        if id(value) in self._inside:
            return "itself"
        self._inside.add(id(value))
        try:
            return self._describe_parts(value)
        finally:
            self._inside.remove(id(value))

    def _describe_parts(self, value: Any) -> Any:
        if isinstance(value, Learning):
            return "settings"  # They are in the name already, and runs that share a stage differ in the rest of them.
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, types.FunctionType) and _is_ours(value.__globals__.get("__name__")):
            return self._function(value)
        if isinstance(value, frozenset | set):
            return sorted(str(self.describe(item)) for item in value)
        if isinstance(value, tuple | list):
            return [self._class(type(value)), *map(self.describe, value)]
        if isinstance(value, Mapping | ConfigDict):
            return [self.describe(pair) for pair in value.items()]
        if isinstance(value, functools.partial):
            return self.describe((value.func, value.args, value.keywords))
        if isinstance(value, types.MethodType):
            return self.describe((value.__func__, value.__self__))
        if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            return self.describe(jax.random.key_data(value))
        if isinstance(value, np.ndarray | np.generic | jax.Array):
            return self.describe(value.tolist()) if value.dtype == object else fingerprint(np.asarray(value))
        if dataclasses.is_dataclass(value):
            # A Flax module's parent is a scope of arrays, and no part of its definition.
            names = [field.name for field in dataclasses.fields(value) if field.name != "parent"]
            return self.describe((type(value), [getattr(value, name, None) for name in names]))
        if isinstance(value, types.SimpleNamespace) or _is_ours(type(value).__module__):
            return self.describe((type(value), _held_by(value)))
        if hasattr(value, "fget"):  # A property, or Flax's wrapper of one.
            return self.describe(value.fget)
        return [str(getattr(value, "__name__", type(value).__name__)), *self._within_library(value, set())]

    def _within_library(self, value: Any, visited: set[int]) -> Iterator[Any]:
        """The numbers and the functions of ours that a library's function was made from, as by jit or a schedule."""
        if id(value) in visited:
            return
        visited.add(id(value))
        if type(value) in (int, float):
            yield repr(value)
        elif isinstance(value, types.FunctionType) and _is_ours(value.__globals__.get("__name__")):
            yield self.describe(value)
        elif isinstance(value, tuple):
            for item in value:
                yield from self._within_library(item, visited)
        elif isinstance(value, classmethod | staticmethod):
            yield from self._within_library(value.__func__, visited)
        elif callable(value) and not isinstance(value, type):
            for held in _held_by(value):
                yield from self._within_library(held, visited)

    def _is_new(self, definition: type | types.FunctionType) -> bool:
        is_new = id(definition) not in self._defined
        self._defined[id(definition)] = definition
        return is_new

    def _class(self, kind: type) -> str:
        if _is_ours(kind.__module__) and self._is_new(kind):
            members = {name: member for name, member in vars(kind).items() if _is_written_out(name, member)}
            content = self.describe((kind.__bases__, members))
            self.functions[f"{_label(kind.__module__)}.{kind.__qualname__}"].append(content)
        return kind.__qualname__

    def _function(self, function: types.FunctionType) -> str:
        name = function.__code__.co_qualname
        if self._is_new(function):
            body, named = _body(function.__code__), []
            for value in map(function.__globals__.get, body.global_names):
                if not isinstance(value, types.ModuleType):
                    named.append(value)
                elif _is_ours(value.__name__):  # As in `losses.cross_entropy`.
                    named += [vars(value)[word] for word in body.words if word in vars(value)]
            defaults = function.__defaults__, function.__kwdefaults__
            content = self.describe((body.digest, named, _held_by(function), defaults))
            self.functions[f"{_label(function.__globals__['__name__'])}.{name}"].append(content)
        return name


def code_of(*roots: Any) -> Code:
    """The functions that `roots` reach, in rotax and in the user's own files. Libraries are not followed."""
    walk = _Walk()
    walk.functions["its parts"].append(walk.describe(roots))
    return {"Python": PYTHON} | {name: digest(content) for name, content in sorted(walk.functions.items())}
