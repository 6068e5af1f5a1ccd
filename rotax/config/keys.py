"""Every setting, with its shared default and the values it may take. docs/configuration.md describes them.

Stored work records all its settings, so a default is free to change. A new key needs a line in `rotax.upgrade`.
"""

import dataclasses
import enum
import math
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from rotax.errors import UserError, unknown
from rotax.networks.encoders import ENCODERS
from rotax.system.arguments import split_list
from rotax.transforms.sets import SETS

Settings = dict[str, Any]  # By dotted key, such as {"train.epochs": 10}.

SHORT_RECIPE_SCORES = ("windows", "robust", "adaptive")
LAYOUT_SCORES = ("layout", *SHORT_RECIPE_SCORES)
ADDED_SCORES = (*LAYOUT_SCORES, "margin")  # In neither paper.
BUDGETS = ("paper", "fast", "cpu", "smoke")
INVARIANCES = ("none", "quarter-turns", "any-angle")
VIEWPOINTS = ("fixed", "anchor", "random", "quarter_turned", "brightness", "contrast", "sharpness", "temperature")
TRANSFORMATIONS = tuple(SETS)


class Role(enum.Enum):
    """What a key does, which decides whether it names a run, divides a table's rows, or goes into a model file."""

    TUNES = "changes a figure, and is shown where it departs from the recipe"
    DEFINES = "says which experiment this is"
    MEASURES = "adds figures to a run, and changes none"
    SELECTS = "chooses which runs there are"
    LOCATES = "is a path, of which only the content counts"
    HARDWARE = "changes a result by rounding at most"


NAMELESS = (Role.SELECTS, Role.LOCATES, Role.HARDWARE)  # No stored work is named by such keys.


@dataclasses.dataclass(frozen=True)
class Key:
    default: bool | int | float | str
    low: float = 0
    high: float = math.inf
    choices: tuple[str, ...] = ()
    role: Role = Role.TUNES


def _one_of(*choices: str, role: Role = Role.TUNES) -> Key:
    return Key(choices[0], choices=choices, role=role)


def _share(default: float) -> Key:
    return Key(default, high=1)


_LEARNING = {
    "network.name": _one_of(*ENCODERS),
    "network.width": Key(64, low=1),
    "network.depth": Key(2, low=1),
    "network.stages": Key(4, low=1, high=6),
    "network.stem": _one_of("cifar", "imagenet", "strided", "twice_strided"),
    "network.grid": Key(0),
    "network.patch": Key(16, low=1),
    "network.initialiser": _one_of("uniform", "he_fan_in", "he_fan_out"),
    "network.dropout": Key(0.0, high=0.99),
    "network.head_layers": Key(1),
    "network.head_grid": Key(1, low=1, high=8),
    "network.latent": Key(0),
    "network.image_size": Key(0, high=1024),
    "network.weights": Key("", role=Role.LOCATES),
    "network.precision": _one_of("float32", "bfloat16"),
    "augment.flip": Key(True),
    "augment.shifts": Key(True),
    "augment.min_area": Key(0.08, low=0.01, high=1),
    "augment.jitter": _share(0.4),
    "augment.grey": _share(0.2),
    "augment.before_rotation": Key(False),
    "augment.tilt": Key(0.0, high=45),
    "train.epochs": Key(0.0),
    "train.steps": Key(0, high=2**31 - 1),
    "train.batch_size": Key(128, low=2),
    "train.optimizer": _one_of("sgd", "nesterov", "lars", "adam", "adamw", "muon", "normalised_muon"),
    "train.learning_rate": Key(0.1, low=1e-12),
    "train.schedule": _one_of("cosine", "linear", "constant", "step", "late_step", "three_steps"),
    "train.warmup": Key(0.0, high=0.99),
    "train.momentum": Key(0.9, high=0.999),
    "train.weight_decay": Key(0.0),
    "train.objective": _one_of("own", "rotation_head", "crops"),
    "train.temperature": Key(0.5, low=1e-3),
    "train.contrast_weight": Key(1.0),
    "train.contrast_crops": Key(4, low=1, high=4),
    "train.mask_head": Key(True),
    "train.rotation_weight": Key(0.0),
    "train.negative_weight": Key(0.0),
    "train.crop_weight": Key(0.5),
    "train.instance_weight": Key(0.0),
    "train.shift_weight": Key(1.0),
    "train.likelihood_weight": Key(1e-4),
    "train.separation_weight": Key(0.0),
    "train.snapshots": Key(2, low=1, high=1000),
}

KEYS = {
    "task": _one_of("one_class", "transformations", "multi_class", role=Role.DEFINES),
    "budget": _one_of(*BUDGETS, role=Role.DEFINES),
    "seeds": Key("0", role=Role.SELECTS),
    "data.name": Key("cifar10", role=Role.DEFINES),
    "data.dir": Key("", role=Role.LOCATES),
    "data.classes": Key("all", role=Role.SELECTS),
    "data.normal": _one_of("one", "all-but", "all", role=Role.DEFINES),
    "data.outliers": Key("", role=Role.DEFINES),
    "data.contamination": _share(0.0),
    "data.max_train": Key(0),
    "data.max_test": Key(0),
    "data.image_size": Key(0, high=1024),
    "data.holdout": Key(False),
    "data.no_up_class": Key(""),
    "data.no_up_share": _share(0.0),
    "data.rai_labels": Key("", role=Role.LOCATES),
    "method.name": Key("csi", role=Role.DEFINES),
    "method.rotation_aware": Key(False, role=Role.DEFINES),
    "method.mask_source": _one_of("estimator", "pnda", "truth"),
    "method.mask_negatives": Key(True),
    **_LEARNING,
    "patches.size": Key(0),
    "patches.count": Key(50_000, low=16),
    "patches.stride": Key(4, low=1),
    "score.detector": _one_of("own", "knn", "kde", "gaussian", "ocsvm", *ADDED_SCORES),
    "score.neighbours": Key(1, low=1, high=1000),
    "score.views": Key(10),
    "score.crop_area": Key(0.54, low=0.01, high=1),
    "score.max_fit": Key(0),
    "score.search": _one_of(*INVARIANCES),
    "score.angles": Key(12, low=8, high=360),
    "score.depth": _one_of("last", "middle", "early"),
    "stage1.method": _one_of("simclr", "supervised", "pretrained"),
    **{f"stage1.{name}": key for name, key in _LEARNING.items()},
    "stage2.transformations": _one_of(*TRANSFORMATIONS, role=Role.DEFINES),
    "stage2.features": _one_of("pooled", "layout"),
    "stage2.views": Key(50),
    "stage2.crop_area": Key(0.54, low=0.01, high=1),
    "stage2.epochs": Key(50.0),
    "stage2.min_steps": Key(500, low=1),
    "stage2.pools": Key(256, low=8),
    "stage2.learning_rate": Key(0.1, low=1e-12),
    "stage2.whiten": Key(True),
    "stage2.shrinkage": _share(0.0),
    "stage2.cross_fit_below": Key(0),
    "stage2.temperature": Key(1.0, low=1e-3),
    "eval.viewpoints": Key("fixed", role=Role.MEASURES),
    "eval.own_score": Key(True, role=Role.MEASURES),
    "eval.by_rai": Key(False, role=Role.DEFINES),
    "eval.trajectory": Key(False, role=Role.DEFINES),
    "system.platform": _one_of("auto", "cpu", "gpu", "tpu", role=Role.HARDWARE),
    "system.devices": Key(0, role=Role.HARDWARE),
    "system.precision": _one_of("auto", "float32", "bfloat16", role=Role.DEFINES),
    "system.checkpoint_seconds": Key(60.0, role=Role.HARDWARE),
    "system.hosts": Key(1, low=1, role=Role.HARDWARE),
    "system.host_index": Key(0, role=Role.HARDWARE),
    "system.coordinator": Key("", role=Role.HARDWARE),
    "system.host_timeout": Key(300, low=1, role=Role.HARDWARE),
    "system.detect_cluster": Key(False, role=Role.HARDWARE),
    "system.mirror": Key("", role=Role.HARDWARE),
    "system.rematerialise": Key(False, role=Role.HARDWARE),
    "system.profile": Key(False, role=Role.HARDWARE),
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
        if key.choices and text not in key.choices:
            raise unknown(name, value, key.choices)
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
        if name not in VIEWPOINTS:
            raise unknown("viewpoint", name, VIEWPOINTS)
    return split_list(text)
