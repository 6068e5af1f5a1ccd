"""Finding and reading an experiment's config file, given as `PATH_OR_NAME[:BUDGET]`."""

import inspect
import math
import numbers
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from rotax.config.keys import BUDGETS, DEFAULTS, Role, Settings, flatten, role_of
from rotax.config.protocols import check_protocol, located_outliers
from rotax.config.resolution import Layer, Resolution, resolve
from rotax.config.usage import unused
from rotax.datasets.benchmarks import check_name
from rotax.errors import UserError, unknown
from rotax.methods.registry import entry
from rotax.system.files import local_path
from rotax.system.progress import say, warn

_PACKAGE = Path(__file__).resolve().parents[1]
_LENGTHS = (
    *("stage1.train.epochs", "stage1.train.steps"),
    *("stage2.epochs", "stage2.min_steps"),
    *("train.epochs", "train.steps"),
)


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
    if budget and budget not in BUDGETS:
        raise unknown("budget", budget, BUDGETS)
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
    check_name(str((DEFAULTS | from_file | flags)["data.name"]))
    layers = [Layer("config file", _with_absolute_paths(from_file)), Layer("flag", _with_absolute_paths(flags))]
    resolution = resolve(layers)
    check_protocol(resolution.settings)
    if resolution.settings["data.normal"] == "all" and flags.get("data.classes", "all") != "all":
        warn("data.classes has no effect: under data.normal=all every class is normal.")
    if scale != 1:
        resolution = resolve([*layers, Layer("--scale", _scaled_lengths(resolution.settings, scale))])
    return name, resolution


def _with_absolute_paths(settings: Settings) -> Settings:
    paths = [key for key, value in settings.items() if value and role_of(key) is Role.LOCATES]
    located = {key: str(local_path(str(settings[key])).absolute()) for key in paths}
    if "data.outliers" in settings:
        located["data.outliers"] = located_outliers(settings["data.outliers"])
    return settings | located


def _scaled_lengths(settings: Settings, scale: float) -> Settings:
    if not (isinstance(scale, numbers.Real) and 0 < scale < math.inf):
        raise UserError(f"The scale must be a number above 0, such as 0.25; not {scale!r}.")
    scaled: Settings = {}
    never_read = unused(settings)
    for key in _LENGTHS:
        if settings[key] and key not in never_read:
            length = scale * settings[key]
            # Six digits keep 0.1 x 3 epochs from naming a run 0.30000000000000004.
            scaled[key] = max(round(length), 1) if isinstance(settings[key], int) else float(f"{length:.6g}")
    if not scaled:
        warn("The scale has no effect: this run trains nothing.")
    return scaled
