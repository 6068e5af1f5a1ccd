"""A fitted model as one safetensors file with JSON metadata. It holds no pickle, and needs no network."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from flax import traverse_util
from safetensors import SafetensorError, safe_open

from rotax.config.catalogue import METHODS, check_plugin_loaded
from rotax.config.keys import Role, without
from rotax.config.planning import stored_plan
from rotax.errors import UserError
from rotax.images.depth import PixelRule
from rotax.model import Model
from rotax.scoring.training_record import Exemplars, TrainingRecord
from rotax.system.files import local_path, write_bytes
from rotax.version import __version__

FORMAT = 2  # It adds the training record, a threshold of the user's own, and colour profiles.


def _checksum(description: dict[str, Any], arrays: dict[str, np.ndarray]) -> str:
    """safetensors itself would load a flipped byte without a word."""
    content = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        content.update(f"{name} {array.dtype} {array.shape}".encode())
        content.update(array.tobytes())
    return content.hexdigest()


def _arrays_and_rest(fields: dict[str, Any]) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    arrays = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
    return arrays, {name: value for name, value in fields.items() if name not in arrays}


def save_model(model: Model, path: Path) -> None:
    tree: dict[str, Any] = {"variables": model.variables, "fitted": model.fitted}
    if model.calibration is not None:
        tree["calibration"] = model.calibration
    if model.exemplars:
        tree["gallery"], _ = _arrays_and_rest(model.exemplars._asdict())
    record = None
    if model.record:
        tree["record"], record = _arrays_and_rest(model.record._asdict())
    # safetensors would write the wrong values for an array that is not contiguous.
    arrays = {name: np.asarray(leaf, order="C") for name, leaf in traverse_util.flatten_dict(tree, sep="/").items()}
    description = {
        "format": FORMAT,
        "rotax": __version__,
        "config": without(model.plan.settings, Role.HARDWARE, Role.LOCATES),
        "seed": model.seed,
        "preprocessing": {"image_size": model.image_size, "resize": "stretch", **model.pixel_rule._asdict()},
        "false_alarm_rate": model.false_alarm_rate,
        "threshold": model.own_threshold,
        "record": record,
        "gallery": model.exemplars.names if model.exemplars else [],
    }
    if plugin := METHODS[model.plan.method.name].plugin:
        description["plugin"] = plugin
    metadata = json.dumps(description | {"checksum": _checksum(description, arrays)})
    write_bytes(path, safetensors.numpy.save(arrays, {"rotax": metadata}))


def _why_unreadable(path: Path) -> str:
    with path.open("rb") as file:
        header_length, start = int.from_bytes(file.read(8), "little"), file.read(64)
        if b'"rotax"' not in start:
            return "is not a rotax model. Give a file that `rotax fit` or an experiment wrote."
        size = path.stat().st_size
        try:
            header = json.loads(start + file.read(min(header_length, size) - len(start)))
            length = 8 + header_length + max(entry.get("data_offsets", [0])[-1] for entry in header.values())
        except (ValueError, AttributeError, TypeError):
            length = 8 + header_length
    return f"{'is truncated' if size < length else 'was altered or damaged'}. Copy it again, or fit the model again."


def load_model(path: Path) -> Model:
    path = local_path(path)
    if not path.is_file():
        raise UserError(f"There is no model file {path}. Check the path, or make one with `rotax fit`.")
    try:
        with safe_open(path, "np") as file:
            description = json.loads(file.metadata()["rotax"])
            is_newer = description["format"] > FORMAT
            arrays = {} if is_newer else {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path} {_why_unreadable(path)}") from error
    if is_newer:
        raise UserError(f"{path} is from a newer rotax (format {description['format']}). Upgrade rotax to read it.")
    if description.pop("checksum", None) != _checksum(description, arrays):
        raise UserError(f"{path} was altered or damaged: its checksum does not match. Copy it again, or fit it again.")
    plugin = description.get("plugin", "")
    check_plugin_loaded(description["config"]["method.name"], plugin, path)
    try:
        plan = stored_plan(description["config"])
    except UserError as error:
        if plugin:
            raise UserError(f"{path} was made with another version of the plug-in {plugin}. {error}") from error
        raise UserError(f"{path} is from a newer rotax ({description['rotax']}). Upgrade rotax to read it.") from error
    tree, preprocessing = traverse_util.unflatten_dict(arrays, sep="/"), description["preprocessing"]
    rule = PixelRule(**{name: preprocessing[name] for name in PixelRule._fields if name in preprocessing})
    rule = rule._replace(stray_shares=tuple(rule.stray_shares))
    record = description.get("record") and TrainingRecord(**description["record"], **tree["record"])
    return Model(
        plan,
        description["seed"],
        preprocessing["image_size"],
        tree.get("variables", {}),
        tree.get("fitted", {}),
        rule._replace(value_range=rule.value_range and (rule.value_range[0], rule.value_range[1])),
        tree.get("calibration"),
        description["false_alarm_rate"],
        Exemplars(description["gallery"], **tree["gallery"]) if "gallery" in tree else None,
        record and record._replace(skipped=[(name, reason) for name, reason in record.skipped]),
        description.get("threshold"),
    )
