"""How a field of the settings' dataclasses states its config key: the default, the values it may take, and its role."""

import dataclasses
import enum
import math
from typing import Any, NamedTuple


class Role(enum.Enum):
    """What a key does, which decides whether it names a run, divides a table's rows, or goes into a model file."""

    TUNES = "changes a figure, and is shown where it departs from the recipe"
    DEFINES = "says which experiment this is"
    MEASURES = "adds figures to a run, and changes none"
    SELECTS = "chooses which runs there are"
    LOCATES = "is a path, of which only the content counts"
    HARDWARE = "changes a result by rounding at most"


class Key(NamedTuple):
    default: Any  # A bool, int, float or str, which gives the key its type.
    low: float = 0
    high: float = math.inf
    choices: tuple[str, ...] = ()
    role: Role = Role.TUNES


def key(default: Any, **rest: Any) -> Any:
    """A field with those other parts of a `Key`. One that needs none of them has a plain default."""
    return dataclasses.field(default=default, metadata=rest)


def one_of(*choices: str, role: Role = Role.TUNES) -> Any:
    """The first is the default."""
    return key(choices[0], choices=choices, role=role)
