"""A grid of settings: one config under every combination of some keys' values."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from rotax.config.files import configure
from rotax.config.keys import Role, flatten, role_of
from rotax.config.resolution import Resolution
from rotax.errors import UserError
from rotax.system.arguments import split_list
from rotax.system.progress import warn


class GridPoint(NamedTuple):
    label: str  # Its swept values, as "key=a, other=b"; empty where nothing is swept.
    resolution: Resolution


def configure_grid(
    spec: str, overrides: Mapping[str, Any], sweep: Mapping[str, Any], scale: float
) -> tuple[str, list[GridPoint]]:
    """The config's name, and each combination. If one is refused, all are, so that nothing fails halfway."""
    overrides = flatten(overrides)
    values = {key: _values(key, given) for key, given in flatten(sweep).items()}
    for key in values.keys() & overrides.keys():
        warn(f"{key} is both set and swept. The sweep wins.")
    grid = [dict(zip(values, combination, strict=True)) for combination in itertools.product(*values.values())]
    points = []
    for swept in grid:
        name, resolution = configure(spec, overrides | swept, scale)
        points.append(GridPoint(", ".join(f"{key}={value}" for key, value in swept.items()), resolution))
    for warning in dict.fromkeys(text for point in points for text in point.resolution.ignored.values()):
        warn(warning)
    return name, points


def _values(key: str, given: Any) -> list[Any]:
    if role_of(key) is Role.HARDWARE:
        raise UserError(f"{key} changes no result, so it cannot be swept. Set it with --config.{key}.")
    is_list = isinstance(given, Iterable) and not isinstance(given, str)
    values = list(given) if is_list else split_list(str(given))
    if not values:
        raise UserError(f"The sweep of {key} has no values. Give them as --sweep {key}=a,b.")
    return values
