"""Finding and reading an experiment's config file, given as `PATH_OR_NAME[:BUDGET]`."""

import inspect
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from rotax.config.budgets import Layer
from rotax.config.catalogue import entry
from rotax.config.keys import BUDGETS, DEFAULTS, Role, Settings, flatten, role_of
from rotax.config.resolution import Resolution, resolve
from rotax.datasets.benchmarks import check_name
from rotax.errors import UserError, unknown
from rotax.system.files import local_path
from rotax.system.progress import say

_PACKAGE = Path(__file__).resolve().parents[1]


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


def configure(spec: str, overrides: Mapping[str, Any]) -> tuple[str, Resolution]:
    """The config's name and all its settings, for `PATH_OR_NAME[:BUDGET]` under overrides."""
    name, from_file = read_config(spec)
    flags = flatten(overrides)
    # The file's mask belongs to the file's method. One that is asked for by a flag is refused instead.
    is_maskless = "method.name" in flags and not entry(str(flags["method.name"])).takes_mask
    if is_maskless and "method.rotation_aware" not in flags and from_file.pop("method.rotation_aware", False):
        say(f"{flags['method.name']} has no use for the rotation mask of {name}, and runs without it.")
    check_name(str((DEFAULTS | from_file | flags)["data.name"]))
    layers = [Layer("config file", _with_absolute_paths(from_file)), Layer("flag", _with_absolute_paths(flags))]
    return name, resolve(layers)


def _with_absolute_paths(settings: Settings) -> Settings:
    paths = [key for key, value in settings.items() if value and role_of(key) is Role.LOCATES]
    return settings | {key: str(local_path(str(settings[key])).absolute()) for key in paths}
