"""A grid of settings: one config under every combination of some keys' values."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from rotax.config.files import configure
from rotax.config.keys import Role, Settings, flatten, role_of
from rotax.config.planning import warn_of_ignored
from rotax.config.resolution import BROUGHT_BY, Resolution
from rotax.errors import UserError
from rotax.system.arguments import split_list
from rotax.system.progress import say, warn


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
    overrides = _brought_anywhere(spec, overrides, grid) | overrides
    points, warned = [], []
    for swept in grid:
        name, resolution = configure(spec, overrides | swept, scale)
        points.append(GridPoint(", ".join(f"{key}={value}" for key, value in swept.items()), resolution))
        remarks = ({key: resolution.as_chosen[key] for key in resolution.ignored}, resolution.brought)
        if remarks not in warned:
            warned.append(remarks)
            warn_of_ignored(resolution)
    return name, points


def _brought_anywhere(spec: str, overrides: Settings, grid: list[Settings]) -> Settings:
    """The network or the score that a swept key calls for.

    Every point takes it, or the sweep would compare those.
    """
    shared = {}
    for swept in grid if len(grid) > 1 else ():
        _, resolution = configure(spec, overrides | swept)
        for key, origin in resolution.brought.items():
            if origin.removeprefix(BROUGHT_BY) in swept and key.endswith(("network.name", "score.detector")):
                shared[key] = resolution.settings[key]
    for key, value in shared.items():
        say(f"Every run of this sweep has {key}={value}, which a swept key needs.")
    return shared


def _values(key: str, given: Any) -> list[Any]:
    if role_of(key) is Role.HARDWARE:
        raise UserError(f"{key} changes no result, so it cannot be swept. Set it with --config.{key}.")
    is_list = isinstance(given, Iterable) and not isinstance(given, str)
    values = list(given) if is_list else split_list(str(given))
    if not values:
        raise UserError(f"The sweep of {key} has no values. Give them as --sweep {key}=a,b.")
    return values
