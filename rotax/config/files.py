"""From a config file, given as `PATH_OR_NAME[:BUDGET]`, under flags and sweeps, to the settings of each run."""

import inspect
import itertools
import math
import numbers
import runpy
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from rotax.config.keys import BUDGETS, KEYS, Role, Settings, checked, flatten, role_of
from rotax.config.resolution import Layer, Resolution, resolve
from rotax.config.usage import unused
from rotax.datasets import benchmarks
from rotax.errors import UserError, unknown
from rotax.methods.registry import entry
from rotax.system.arguments import check_choice, split_list
from rotax.system.files import local_path
from rotax.system.progress import say, warn

_PACKAGE = Path(__file__).resolve().parents[1]


class GridPoint(NamedTuple):
    label: str  # Its swept values, as "key=a, other=b"; empty where nothing is swept.
    resolution: Resolution


def shipped_configs() -> dict[str, Path]:
    """Inside the package in a wheel, and beside it in a clone."""
    folder = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def _find(name: str) -> Path:
    if local_path(name).is_file():
        return local_path(name)
    shipped = shipped_configs()
    if (stem := name.removeprefix("configs/").removesuffix(".py")) not in shipped:
        raise UserError(f"There is no config file {name}. {unknown('shipped config', stem, shipped)}")
    return shipped[stem]


def read_config(spec: str) -> tuple[str, Settings]:
    """The config's name, and the settings that its `get_config(budget)` returns."""
    name, colon, budget = spec.rpartition(":")
    if not colon or local_path(spec).is_file():
        name, budget = spec, ""
    path = _find(name)
    check_choice("budget", budget or "paper", BUDGETS)
    try:
        get_config = runpy.run_path(str(path))["get_config"]
        chosen = get_config(budget) if budget and inspect.signature(get_config).parameters else get_config()
    except Exception as error:  # The file is the user's own code.
        raise UserError(f"{path} must define get_config(budget), and running it gave {error!r}.") from error
    if not isinstance(chosen, Mapping | ConfigDict):
        raise UserError(f"get_config in {path} must return a ConfigDict, not {type(chosen).__name__}.")
    return path.stem, flatten(chosen) | ({"budget": budget} if budget else {})


def configure(spec: str, overrides: Mapping[str, Any], scale: float = 1.0) -> tuple[str, Resolution]:
    """The config's name and all its settings, for `PATH_OR_NAME[:BUDGET]` under overrides.

    `scale` multiplies the length of every stage.
    """
    name, from_file = read_config(spec)
    flags = flatten(overrides)
    # The file's mask belongs to the file's method. One that is asked for by a flag is refused instead.
    is_maskless = "method.name" in flags and not entry(str(flags["method.name"])).takes_mask
    if is_maskless and "method.rotation_aware" not in flags and from_file.pop("method.rotation_aware", False):
        say(f"{flags['method.name']} has no use for the rotation mask of {name}, and runs without it.")
    layers = [Layer("config file", with_absolute_paths(from_file)), Layer("flag", with_absolute_paths(flags))]
    resolution = resolve(layers)
    benchmarks.check_name(resolution.settings["data.name"])
    if resolution.settings["data.normal"] == "all" and flags.get("data.classes", "all") != "all":
        warn("data.classes has no effect: under data.normal=all every class is normal.")
    if scale != 1:
        resolution = resolve([*layers, Layer("--scale", _scaled_lengths(resolution.settings, scale))])
    return name, resolution


def configure_grid(
    spec: str, overrides: Mapping[str, Any], sweep: Mapping[str, Any], scale: float
) -> tuple[str, list[GridPoint]]:
    """The config's name, and each combination. If one is refused, all are, so that nothing fails halfway."""
    values = {key: _swept_values(key, given) for key, given in flatten(sweep).items()}
    for key in values.keys() & flatten(overrides).keys():
        warn(f"{key} is both set and swept. The sweep wins.")
    points = []
    for combination in itertools.product(*values.values()):
        swept = dict(zip(values, combination, strict=True))
        name, resolution = configure(spec, flatten(overrides) | swept, scale)
        points.append(GridPoint(", ".join(f"{key}={value}" for key, value in swept.items()), resolution))
    for warning in dict.fromkeys(text for point in points for text in point.resolution.ignored.values()):
        warn(warning)
    return name, points


def _swept_values(key: str, given: Any) -> list[Any]:
    if role_of(key) is Role.HARDWARE:
        raise UserError(f"{key} changes no result, so it cannot be swept. Set it with --config.{key}.")
    is_list = isinstance(given, Iterable) and not isinstance(given, str)
    if not (values := list(given) if is_list else split_list(str(given))):
        raise UserError(f"The sweep of {key} has no values. Give them as --sweep {key}=a,b.")
    return values


def with_absolute_paths(settings: Settings) -> Settings:
    paths = [key for key, value in settings.items() if value and role_of(key) is Role.LOCATES]
    located = {key: str(local_path(str(settings[key])).absolute()) for key in paths}
    if "data.outliers" in settings:
        items = split_list(checked("data.outliers", settings["data.outliers"]))
        located["data.outliers"] = ",".join(map(_located_outliers, items))
    return settings | located


def _located_outliers(item: str) -> str:
    """A data set's name wins over a folder's."""
    if item == benchmarks.FOLDER:
        raise UserError("In data.outliers a folder is given by its path, such as ./photos.")
    if benchmarks.is_name(item):
        return item
    if not (folder := local_path(item).resolve()).is_dir():
        raise UserError(f"{unknown('outlier set', item, benchmarks.PUBLISHED)} No folder has that path either.")
    if "," in str(folder):
        raise UserError(f"data.outliers is a list with commas, so it cannot hold {folder}. Move the folder.")
    return str(folder)


def _scaled_lengths(settings: Settings, scale: float) -> Settings:
    if not (isinstance(scale, numbers.Real) and 0 < scale < math.inf):
        raise UserError(f"The scale must be a number above 0, such as 0.25; not {scale!r}.")
    scaled: Settings = {}
    for key in KEYS.keys() - unused(settings).keys():
        if key.endswith(("epochs", "steps")) and settings[key]:
            length = scale * settings[key]
            # Six digits keep 0.1 x 3 epochs from naming a run 0.30000000000000004.
            scaled[key] = max(round(length), 1) if isinstance(settings[key], int) else float(f"{length:.6g}")
    if not scaled:
        warn("The scale has no effect: this run trains nothing.")
    return scaled
