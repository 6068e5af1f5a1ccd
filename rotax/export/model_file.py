"""A fitted model as one safetensors file with JSON metadata. It holds no pickle, and needs no network."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from flax import traverse_util
from safetensors import SafetensorError, safe_open

from rotax.config.keys import Role, without
from rotax.config.planning import stored_plan
from rotax.errors import UserError
from rotax.images.depth import PixelRule
from rotax.images.framing import Region
from rotax.methods.registry import METHODS, check_plugin_loaded
from rotax.model import Model
from rotax.scoring.conformal import Calibration
from rotax.scoring.training_record import Gallery, History, KnownDefects, TrainingRecord
from rotax.system.files import local_path, write_bytes
from rotax.upgrade.models import upgrade_model
from rotax.upgrade.settings import SETTINGS_VERSION, stored_settings
from rotax.version import __version__

FORMAT = 6


def _checksum(description: dict[str, Any], arrays: dict[str, np.ndarray]) -> str:
    """safetensors itself would load a flipped byte without a word."""
    content = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        content.update(f"{name} {array.dtype} {array.shape}".encode())
        content.update(array.data)
    return content.hexdigest()


def _arrays_and_rest(fields: dict[str, Any]) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    arrays = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
    return arrays, {name: value for name, value in fields.items() if name not in arrays}


def _sample_scores(model: Model) -> np.ndarray:
    """Of a few training images and their negatives. By these, an edit that changes a plug-in's scores is noticed."""
    assert model.history.gallery
    images = model.history.gallery.thumbnails[:4]
    return model.score(np.concatenate([images, 255 - images])).normality


def save_model(model: Model, path: Path) -> None:
    tree: dict[str, Any] = {"variables": model.variables, "fitted": model.fitted}
    tree["banks"] = model.history.banks or {}
    tree["calibration"], promise = _arrays_and_rest(model.calibration._asdict())
    preprocessing = {"image_size": model.image_size, **model.pixel_rule._asdict()}
    if region := model.pixel_rule.region:
        tree["region"], preprocessing["region"] = np.packbits(region.mask), region.mask.shape
    description = {
        "format": FORMAT,
        "rotax": __version__,
        "settings_version": SETTINGS_VERSION,
        "config": without(model.plan.settings, Role.HARDWARE, Role.LOCATES),
        "seed": model.seed,
        "preprocessing": preprocessing,
        "calibration": promise,
    }
    record = model.record if model.record.names else None
    for name, part in {"gallery": model.history.gallery, "record": record, "defects": model.history.defects}.items():
        if part:
            tree[name], description[name] = _arrays_and_rest(part._asdict())
    if plugin := METHODS[model.plan.method.name].plugin:
        description["plugin"] = plugin
        if model.history.gallery:
            description["plugin_code"], tree["plugin_scores"] = model.plan.method.code, _sample_scores(model)
    # safetensors would write the wrong values for an array that is not contiguous.
    leaves = traverse_util.flatten_dict(tree, sep="/")
    arrays = {name: np.asarray(leaf, order="C") for name, leaf in leaves.items()}
    metadata = json.dumps(description | {"checksum": _checksum(description, arrays)})
    write_bytes(path, safetensors.numpy.save(arrays, {"rotax": metadata}))


def _pixel_rule(preprocessing: dict[str, Any], packed_region: np.ndarray | None) -> PixelRule:
    fields = {name: value for name, value in preprocessing.items() if name in PixelRule._fields}
    fields = {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
    if packed_region is not None:
        height, width = fields["region"]
        fields["region"] = Region(np.unpackbits(packed_region, count=height * width).reshape(height, width) > 0)
    return PixelRule(**fields)


def _why_unreadable(path: Path) -> str:
    with path.open("rb") as file:
        if b'"rotax"' in file.read(72):
            return "is truncated or was altered. Copy it again, or fit the model again."
    return "is not a rotax model. Give a file that `rotax fit` or an experiment wrote."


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
        raise UserError(f"{path} is from a newer rotax (format {description['format']}). Upgrade rotax.")
    if description.pop("checksum", None) != _checksum(description, arrays):
        raise UserError(f"{path} was altered or damaged: its checksum is wrong. Copy it again, or fit it again.")
    plugin = description.get("plugin", "")
    check_plugin_loaded(description["config"]["method.name"], plugin, path)
    try:
        plan = stored_plan(stored_settings(description))
    except UserError as error:
        if plugin:
            raise UserError(f"{path} was made with another version of the plug-in {plugin}. {error}") from error
        raise UserError(f"{path} is from a newer rotax ({description['rotax']}). Upgrade rotax.") from error
    tree = traverse_util.unflatten_dict(arrays, sep="/")
    upgrade_model(description, tree)

    def part(kind: Callable[..., Any], name: str) -> Any:
        return kind(**description[name], **tree[name]) if name in tree else None

    record = part(TrainingRecord, "record") or History().record
    record = record._replace(skipped=[(name, reason) for name, reason in record.skipped])
    model = Model(
        plan=plan,
        seed=description["seed"],
        image_size=description["preprocessing"]["image_size"],
        variables=tree.get("variables", {}),
        fitted=tree.get("fitted", {}),
        pixel_rule=_pixel_rule(description["preprocessing"], tree.get("region")),
        calibration=part(Calibration, "calibration"),
        history=History(record, part(Gallery, "gallery"), part(KnownDefects, "defects"), tree.get("banks")),
    )
    is_edited = description.get("plugin_code", plan.method.code) != plan.method.code
    if is_edited and not np.allclose(_sample_scores(model), tree["plugin_scores"], rtol=1e-5):
        raise UserError(
            f"The plug-in {plugin} was edited after {path} was fitted, and its scores no longer fit the model's "
            "threshold. Undo the edit, or fit again."
        )
    return model
