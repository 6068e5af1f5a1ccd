"""The contents of a model file of an earlier format, as today's has them.

Format 1 has the weights, the scorer's arrays, the calibration scores and the gallery. Format 2 adds the training
record and a threshold set by hand. Format 3 adds the region, the folds' banks, digests and known defects. Format 4
adds `auto` and the layout, and keeps the whole calibration. Format 5 adds the lens, and where the worst patches lie.
Format 6 adds the aspect of a layout's frames.
"""

from typing import Any

import numpy as np

Contents = dict[str, Any]

BANKS = 11  # The one that scores, and one for each fold.
GROUP_QUANTILE = 0.1
TOO_LENIENT = "this model's threshold is from an earlier release, and lets defects pass. Fit it again"


def _to_format_3(description: Contents, tree: Contents) -> None:
    description["gallery"] = {"names": description.get("gallery")}
    if "gallery" in tree:
        tree["gallery"].setdefault("rows", np.arange(len(tree["gallery"]["thumbnails"])))
    if not (record := tree.get("record")):
        return
    count = len(record["groups"])
    record["worst_patches"] = record.pop("witnesses", None)
    record["is_false_alarm"], record["digests"] = np.zeros(count, bool), np.zeros(count, np.uint64)
    description["record"].pop("witnesses", None)
    description["record"]["drops_suspects"] = bool(record["left_out"].any())


def _banks(method: str, tree: Contents) -> Contents:
    bank, owners = tree["fitted"]["bank"], tree["fitted"]["owners"].ravel().astype(np.int32)
    # Format 2 kept only the bank that scores, which stands in for every fold's. At rank 0, no patch is ever dropped.
    ranks = np.zeros((len(owners), BANKS), np.int16)
    alone = {"vectors": bank.reshape(len(owners), -1)[:0], "owners": owners, "copies": 0 * owners, "ranks": ranks}
    banks = tree.get("fold_banks", alone)
    if method == "patch":
        return {"patches": banks}
    return {"images": banks | {"vectors": np.concatenate([bank[0], banks["vectors"]])}}


def _peaks(record: Contents) -> np.ndarray:
    """One for each group, as the calibration scores were chosen."""
    is_used = ~record["left_out"] & ~np.isnan(record["peaks"])
    peaks, groups = record["peaks"][is_used], record["groups"][is_used]
    return np.sort([np.quantile(peaks[groups == group], GROUP_QUANTILE, method="lower") for group in set(groups)])


def _to_format_4(description: Contents, tree: Contents) -> None:
    method = description["config"]["method.name"]
    description["calibration"] = {
        "rate": description["false_alarm_rate"],
        "own_threshold": description.get("threshold"),
    }
    tree["calibration"] = {"scores": tree["calibration"]} if "calibration" in tree else {}
    if not (record := tree.get("record")):
        return
    record["is_other_kind"] = np.zeros(len(record["groups"]), bool)
    tree["calibration"]["peaks"] = _peaks(record)
    if method in ("knn", "patch"):
        tree["banks"] = _banks(method, tree)
    # Format 2 held a fold out by deleting its patches, which left holes, and so too low a threshold.
    if method == "patch" and not record["digests"].all():
        description["calibration"]["caveat"] = TOO_LENIENT


def upgrade_model(description: Contents, tree: Contents) -> None:
    """Changes a file's JSON `description` and its `tree` of arrays in place."""
    if description["format"] < 3:
        _to_format_3(description, tree)
    if description["format"] < 4:
        _to_format_4(description, tree)
    if description["format"] < 5 and (worst := tree.get("record", {}).get("worst_patches")) is not None:
        # These models do not smooth their maps, so any places do.
        tree["record"]["worst_places"] = np.indices(worst.shape[:2], np.int16)[1]
    if layout := tree.get("variables", {}).get("layout"):
        layout.setdefault("aspect", np.array(1, np.float32))
