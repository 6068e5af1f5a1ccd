"""Every setting by its dotted key. Most are the fields of a dataclass, which gives their defaults and their limits.

Stored work records all its settings, so a default is free to change. A new key needs a line in `rotax.upgrade`.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from rotax.errors import UserError, unknown
from rotax.methods.method import LossSettings
from rotax.networks.encoders import ENCODERS, NetworkSettings
from rotax.plan import DataSettings, Evaluation, StageTwoSettings
from rotax.scoring.patch_maps import Patches
from rotax.scoring.scorer import ScoreSettings
from rotax.system.arguments import check_choice, split_list
from rotax.system.keys import Key, Role
from rotax.training.settings import Optimisation, System
from rotax.transforms.views import Augmentation

Settings = dict[str, Any]  # By dotted key, such as {"train.epochs": 10}.

BUDGETS = ("paper", "fast", "cpu", "smoke")
VIEWPOINTS = ("fixed", "anchor", "random", "quarter_turned", "brightness", "contrast", "sharpness", "temperature")
NAMELESS = (Role.SELECTS, Role.LOCATES, Role.HARDWARE)  # No stored work is named by such keys.


def keys_of(prefix: str, kind: type) -> dict[str, Key]:
    return {f"{prefix}.{field.name}": Key(field.default, **field.metadata) for field in dataclasses.fields(kind)}


_LEARNING = {
    **keys_of("network", NetworkSettings),
    "network.name": Key(NetworkSettings.name, choices=tuple(ENCODERS)),
    **keys_of("augment", Augmentation),
    **keys_of("train", Optimisation),
    **keys_of("train", LossSettings),
}
KEYS = {
    "task": Key("one_class", choices=("one_class", "transformations", "multi_class"), role=Role.DEFINES),
    "budget": Key("paper", choices=BUDGETS, role=Role.DEFINES),
    "seeds": Key("0", role=Role.SELECTS),
    **keys_of("data", DataSettings),
    "method.name": Key("csi", role=Role.DEFINES),
    "method.rotation_aware": Key(False, role=Role.DEFINES),
    "method.mask_source": Key("estimator", choices=("estimator", "pnda", "truth")),
    "method.mask_negatives": Key(True),
    **_LEARNING,
    **keys_of("patches", Patches),
    **keys_of("score", ScoreSettings),
    "stage1.method": Key("simclr", choices=("simclr", "supervised", "pretrained")),
    **{f"stage1.{name}": key for name, key in _LEARNING.items()},
    **keys_of("stage2", StageTwoSettings),
    **keys_of("eval", Evaluation),
    **keys_of("system", System),
}
DEFAULTS: Settings = {name: key.default for name, key in KEYS.items()}
LEARNING_SECTIONS = ("network.", "augment.", "train.")  # The keys under these decide a trained network.
ESTIMATION_SECTIONS = ("method.mask_source", "method.mask_negatives", "stage1.", "stage2.")
_LISTS = ("seeds", "data.classes", "data.outliers", "eval.viewpoints")
_TRUTHS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


def role_of(name: str) -> Role:
    """A plug-in's hyperparameters are not in the table, and they tune."""
    return KEYS[name].role if name in KEYS else Role.TUNES


def without(settings: Mapping[str, Any], *roles: Role) -> Settings:
    return {name: value for name, value in settings.items() if role_of(name) not in roles}


def deciding(settings: Mapping[str, Any]) -> Settings:
    """Those that can change a figure."""
    return without(settings, *NAMELESS, Role.MEASURES)


def section(settings: Mapping[str, Any], prefix: str) -> Settings:
    """The settings under a prefix such as "stage1.", without it."""
    return {name.removeprefix(prefix): value for name, value in settings.items() if name.startswith(prefix)}


def checked(name: str, value: Any, keys: Mapping[str, Key] = KEYS) -> Any:
    """The value in its key's type, from Python or from the text of a flag."""
    if name not in keys:
        neighbours = [known for known in keys if known.rpartition(".")[0] == name.rpartition(".")[0]]
        raise unknown("config key", name, neighbours or keys)
    key = keys[name]
    if name in _LISTS and isinstance(value, list | tuple | range):
        value = ",".join(map(str, value))
    text = str(value)
    if isinstance(key.default, bool):
        if text.lower() not in _TRUTHS:
            raise UserError(f"{name} must be True or False, not {value!r}.")
        return _TRUTHS[text.lower()]
    if isinstance(key.default, str):
        if key.choices:
            check_choice(name, text, key.choices)
        return text
    try:
        number = type(key.default)(text)
    except ValueError:
        number = math.nan
    if not (math.isfinite(number) and key.low <= number <= key.high):
        kind = "a whole number" if isinstance(key.default, int) else "a number"
        if math.isfinite(key.low):
            kind += f" from {key.low} to {key.high}" if math.isfinite(key.high) else f" of at least {key.low}"
        raise UserError(f"{name} must be {kind}, not {value!r}.")
    return number


def flatten(nested: Mapping[str, Any] | ConfigDict, prefix: str = "") -> Settings:
    flat: Settings = {}
    for name, value in nested.items():
        is_section = isinstance(value, Mapping | ConfigDict)
        flat |= flatten(value, f"{prefix}{name}.") if is_section else {f"{prefix}{name}": value}
    return flat


def parse_seeds(text: str) -> list[int]:
    items = split_list(text)
    if not items or not all(item.isdecimal() and int(item) < 2**31 for item in items):
        raise UserError(f"seeds must be whole numbers below 2**31, such as 0,1,2; not {text!r}.")
    return list(dict.fromkeys(map(int, items)))


def parse_viewpoints(text: str) -> list[str]:
    for name in split_list(text) or [text]:
        check_choice("viewpoint", name, VIEWPOINTS)
    return split_list(text)
