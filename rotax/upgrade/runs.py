"""The records of runs, and the names of stages, as releases up to 0.2.0 wrote them."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rotax.system.digests import digest, fingerprint
from rotax.upgrade.settings import LEARNING_SECTIONS, SETTINGS_VERSION, VERSION_1, stored_settings

Run = dict[str, Any]

_UNKNOWN_IN_FORMAT_1 = ("test_fingerprint", "train_set", "test_set", "labelled_fingerprint")
# Release 0.2.0 named a recipe of `rotax reproduce` by how it left the defaults. These have other digests now.
_RECIPES: dict[str, str] = json.loads(Path(__file__).with_name("recipes_of_0_2_0.json").read_text())


def _recorded_code(run: Run, workdir: Path | None) -> dict[str, str]:
    """From the code.json of the run or, while it was under way, of its last stage. Empty if there is none."""
    for place in (run.get("dir", ""), *(stage["dir"] for stage in run.get("stages", [])[-1:])):
        if workdir and (file := workdir / place / "code.json").exists():
            return json.loads(file.read_text()).get("files", {})
    return {}


def _from_format_1(run: Run, workdir: Path | None) -> Run:
    config = {"task": run["task"], "method.name": run["method"]} | run.get("config", {})
    if config.get("system.precision", "auto") == "auto":  # The hardware tells which it was.
        on_accelerator = re.match(r"\d+ x ", run.get("hardware", ""))
        config["system.precision"] = "bfloat16" if on_accelerator else "float32"
    upgraded = dict.fromkeys(_UNKNOWN_IN_FORMAT_1) | {"code": "", "left_out": 0} | run | {"format": 2, "config": config}
    recorded = _recorded_code(run, workdir)
    if own := {name: source for name, source in recorded.items() if name.startswith("rotax/")}:
        upgraded["rotax_code"] = digest(own)
    elif "changed_code" in run:  # Nothing else tells it from the runs of later code.
        upgraded["earlier_code"] = True
    if "plugin" in run and "code" not in run:
        files = {name: source for name, source in recorded.items() if name not in own}
        upgraded |= {"plugin_code": files, "code": digest(files) if files else None}
    if config.get("score.views") == 0 and run["method"] in ("csi", "unicon") and "metrics" in run:
        # What was measured beside the short recipes' score lacked the paper's test views.
        upgraded["metrics"] = {re.sub("^auroc_own_", "auroc_plain_", name): x for name, x in run["metrics"].items()}
    # Release 0.1.0 let a rotation preserve an image only if it preserved the mirrored copy too.
    if upgraded.pop("mask_revision", 1) == 1 and run.get("rotation_aware"):
        upgraded |= {"plugin_code": {}, "code": "0.1.0"}
    return upgraded


def upgrade_run(run: Run, workdir: Path | None = None) -> Run:
    """A record as this release writes it. What an earlier one did not keep is None."""
    if run.get("format", 1) == 1:
        run = _from_format_1(run, workdir)
    return run | {"config": stored_settings(run), "settings_version": SETTINGS_VERSION}


def upgrade_measurement(cells: dict[str, str]) -> dict[str, str]:
    """A line of a CSV file of `rotax reproduce`."""
    if "release" in cells:
        return cells
    if cells["row"].removesuffix("+mask") in ("csi", "unicon") and cells["budget"] != "paper":
        cells = {re.sub("^auroc_own_", "auroc_plain_", name): cell for name, cell in cells.items()}
    return cells | {"release": "0.2.0", "recipe": _RECIPES.get(cells["recipe"], cells["recipe"])}


def earlier_stage_one(phase: str, settings: Mapping[str, Any], images: np.ndarray, halved: bool, seed: int) -> str:
    """The folder in which `two_sides.pretrain`, which leaves no record, kept this training up to release 0.2.0."""
    defaults = {key: value for key, value in VERSION_1.items() if key.startswith(LEARNING_SECTIONS)}
    own = {key: settings[f"stage1.{key}"] for key in defaults}
    has_grid = own["network.name"] == "equivariant" or "strided" in own["network.stem"]
    own["network.grid"] = own["network.grid"] or (images.shape[1] // 2 if has_grid else defaults["network.grid"])
    changed = {key: value for key, value in own.items() if value != defaults[key]}
    if settings["system.precision"] == "bfloat16":
        changed["system.precision"] = "bfloat16"
    if halved:
        changed["halved"] = True
    no_mask, no_labels = np.tile(np.arange(4) == 0, (len(images), 1)), np.zeros(len(images), np.int32)
    return f"stages/{phase}-{digest(phase, [changed, fingerprint(images, no_mask, no_labels)], seed)}"
