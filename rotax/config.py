"""Every setting, with its shared default and the values it may take. docs/configuration.md describes them.

Stored work is named by how its settings differ from these defaults, so a default must never change. Change a
recipe instead.
"""

import dataclasses
import hashlib
import json
import math
from collections.abc import Mapping
from typing import Any, TypeAlias

from ml_collections import ConfigDict, FrozenConfigDict

from rotax.errors import UserError, unknown

Config: TypeAlias = FrozenConfigDict
Settings = dict[str, Any]  # Dotted keys, such as {"train.epochs": 10}.

ADDED_SCORES = ("layout", "margin")  # In neither paper.
BUDGETS = ("paper", "fast", "cpu", "smoke")
ENCODERS = ("dinov2-small", "resnet18", "vit-base")
INVARIANCES = ("none", "quarter-turns", "any-angle")
VIEWPOINTS = ("fixed", "anchor", "random", "quarter_turned", "brightness", "contrast", "sharpness", "temperature")
TRANSFORMATIONS = ("rotation", "hflip", "vflip", "shift", "rotation_vflip", "shift_rotation", "hflip_shift_rotation")


@dataclasses.dataclass(frozen=True)
class Key:
    default: bool | int | float | str
    low: float = 0
    high: float = math.inf
    choices: tuple[str, ...] = ()


def _one_of(*choices: str) -> Key:
    return Key(choices[0], choices=choices)


def _share(default: float) -> Key:
    return Key(default, high=1)


_LEARNING = {
    "network.name": _one_of("resnet", "wide_resnet", "lenet", "vit", "equivariant", *ENCODERS),
    "network.width": Key(64, low=1),
    "network.depth": Key(2, low=1),
    "network.stages": Key(4, low=1, high=6),
    "network.stem": _one_of("cifar", "imagenet", "strided", "twice_strided"),
    "network.grid": Key(16, low=1),
    "network.patch": Key(16, low=1),
    "network.initialiser": _one_of("uniform", "he_fan_in", "he_fan_out"),
    "network.dropout": Key(0.0, high=0.99),
    "network.head_layers": Key(1),
    "network.head_grid": Key(1, low=1, high=8),
    "network.latent": Key(0),
    "network.image_size": Key(0, high=1024),
    "network.weights": Key(""),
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
    "train.temperature": Key(0.5, low=1e-3),
    "train.contrast_weight": Key(1.0),
    "train.rotation_weight": Key(0.0),
    "train.shift_weight": Key(1.0),
    "train.likelihood_weight": Key(1e-4),
    "train.separation_weight": Key(0.0),
    "train.snapshots": Key(2, low=1, high=1000),
}

KEYS = {
    "task": _one_of("one_class", "transformations", "multi_class"),
    "budget": _one_of(*BUDGETS),
    "seeds": Key("0"),
    "data.name": Key("cifar10"),
    "data.dir": Key(""),
    "data.classes": Key("all"),
    "data.max_train": Key(0),
    "data.max_test": Key(0),
    "data.image_size": Key(0, high=1024),
    "data.holdout": Key(False),
    "data.no_up_class": Key(""),
    "data.no_up_share": _share(0.0),
    "data.rai_labels": Key(""),
    "method.name": Key("csi"),
    "method.rotation_aware": Key(False),
    "method.mask_source": _one_of("estimator", "pnda", "truth"),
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
    "stage1.method": _one_of("simclr", "supervised", "pretrained"),
    **{f"stage1.{name}": key for name, key in _LEARNING.items()},
    "stage2.transformations": _one_of(*TRANSFORMATIONS),
    "stage2.features": _one_of("pooled", "layout"),
    "stage2.views": Key(50),
    "stage2.crop_area": Key(0.54, low=0.01, high=1),
    "stage2.epochs": Key(50.0),
    "stage2.min_steps": Key(500, low=1),
    "stage2.pools": Key(256, low=8),
    "stage2.learning_rate": Key(0.1, low=1e-12),
    "stage2.shrinkage": _share(0.0),
    "stage2.temperature": Key(1.0, low=1e-3),
    "eval.viewpoints": Key("fixed"),
    "eval.by_rai": Key(False),
    "eval.trajectory": Key(False),
    "system.platform": _one_of("auto", "cpu", "gpu", "tpu"),
    "system.devices": Key(0),
    "system.precision": _one_of("auto", "float32", "bfloat16"),
    "system.checkpoint_seconds": Key(60.0),
    "system.hosts": Key(1, low=1),
    "system.host_index": Key(0),
    "system.coordinator": Key(""),
    "system.host_timeout": Key(300, low=1),
}
DEFAULTS: Settings = {name: key.default for name, key in KEYS.items()}
PATHS = ("data.dir", "data.rai_labels", "network.weights", "stage1.network.weights")
_LISTS = ("seeds", "data.classes", "eval.viewpoints")
_TRUTHS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


def checked(name: str, value: Any) -> Any:
    """The value in its key's type, from Python or from the text of a flag."""
    if name not in KEYS:
        section = [known for known in KEYS if known.rpartition(".")[0] == name.rpartition(".")[0]]
        raise unknown("config key", name, section or KEYS)
    key = KEYS[name]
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
        limits = f"from {key.low} to {key.high}" if math.isfinite(key.high) else f"of at least {key.low}"
        raise UserError(f"{name} must be {kind} {limits}, not {value!r}.")
    return number


def flatten(nested: Mapping[str, Any] | ConfigDict, prefix: str = "") -> Settings:
    flat: Settings = {}
    for name, value in nested.items():
        is_section = isinstance(value, Mapping | ConfigDict)
        flat |= flatten(value, f"{prefix}{name}.") if is_section else {f"{prefix}{name}": value}
    return flat


def freeze(*layers: Settings) -> Config:
    """The defaults under each of `layers` in turn, validated, immutable and hashable."""
    flat = dict(DEFAULTS)
    for layer in layers:
        for name, value in layer.items():
            flat[name] = checked(name, value)
            # The length of training has two spellings, and the one set last counts.
            for this, other in (("train.epochs", "train.steps"), ("train.steps", "train.epochs")):
                if name.endswith(this) and name.replace(this, other) not in layer:
                    flat[name.replace(this, other)] = DEFAULTS[other]
    nested: dict[str, Any] = {}
    for name, value in flat.items():
        *sections, leaf = name.split(".")
        place = nested
        for section in sections:
            place = place.setdefault(section, {})
        place[leaf] = value
    return FrozenConfigDict(nested)


def changed(config: Config, **settings: Any) -> Config:
    return freeze(flatten(config), flatten(settings))


def non_default(config: Config, *prefixes: str) -> Settings:
    """The settings under `prefixes` that differ from the defaults."""
    return {
        name: value for name, value in flatten(config).items() if name.startswith(prefixes) and value != DEFAULTS[name]
    }


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]


def split_list(text: str) -> list[str]:
    return list(dict.fromkeys(item.strip() for item in text.split(",") if item.strip()))


def parse_seeds(text: str) -> list[int]:
    items = split_list(text)
    if not items or not all(item.isdecimal() and int(item) < 2**31 for item in items):
        raise UserError(f"seeds must be whole numbers below 2**31, separated by commas, such as 0,1,2; not {text!r}.")
    return list(dict.fromkeys(map(int, items)))


def parse_viewpoints(text: str) -> list[str]:
    for name in split_list(text) or [text]:
        if name not in VIEWPOINTS:
            raise unknown("viewpoint", name, VIEWPOINTS)
    return split_list(text)
