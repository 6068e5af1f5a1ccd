"""Finding and reading an experiment's config file, given as `PATH_OR_NAME[:BUDGET]`."""

import inspect
import runpy
from collections.abc import Mapping
from pathlib import Path

from ml_collections import ConfigDict

from rotax.config import BUDGETS, Settings, checked, flatten
from rotax.errors import UserError, unknown

_PACKAGE = Path(__file__).resolve().parents[1]


def shipped_configs() -> dict[str, Path]:
    """Inside the package in a wheel, and beside it in a clone."""
    folder = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def _find(name: str) -> Path:
    if Path(name).is_file():
        return Path(name)
    shipped = shipped_configs()
    if (stem := name.removeprefix("configs/").removesuffix(".py")) not in shipped:
        raise UserError(f"There is no config file {name}. {unknown('shipped config', stem, shipped)}")
    return shipped[stem]


def read_config(spec: str) -> tuple[str, Settings]:
    """The config's name, and the settings that its `get_config(budget)` returns."""
    name, colon, budget = spec.rpartition(":")
    if not colon or Path(spec).is_file():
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
    settings = flatten(chosen) | ({"budget": budget} if budget else {})
    return path.stem, {key: checked(key, value) for key, value in settings.items()}
