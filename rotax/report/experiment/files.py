"""The optional files of a run or a stage. One that is missing or damaged is left out of the page."""

import csv
import functools
import json
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from sklearn.metrics import roc_auc_score

from rotax.workdir.results import Run

Content = TypeVar("Content")
TEXT_COLUMNS = ("id", "viewpoint", "split", "rai", "class", "outlier_set", "path")
NAMED_FILES = 8


@dataclass
class RunFiles:
    workdir: Path
    damaged: dict[str, str] = field(default_factory=dict)  # Path to reason.
    _contents: dict[tuple[str, object], Any] = field(default_factory=dict)

    def scores(self, run: Run) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """By viewpoint, the normality of the normal and of the anomalous test images."""
        return self._read(run, "test_scores.csv", _scores) or {}

    def hardest(self, run: Run) -> list[tuple[str, str, float]]:
        """The kind, path and normality of the test files that look most like the other kind."""
        return self._read(run, "test_scores.csv", _hardest) or []

    def auroc_by_class(self, run: Run) -> dict[str, float]:
        """Of each anomalous class against the normal images. Under all-but, the normal classes are told apart."""
        parse = _auroc_by_normal_class if "anomalous_class" in run else _auroc_by_anomalous_class
        return self._read(run, "test_scores.csv", parse) or {}

    def most_agnostic(self, run: Run) -> list[tuple[str, float]]:
        """The paths of the training files whose own pose is least likely, and its probability."""
        return self._read(run, "transformations.csv", _most_agnostic) or []

    def likeliest(self, run: Run) -> dict[str, dict[str, float]]:
        """By split and transformation, the share of the images for which that transformation is the likeliest."""
        return self._read(run, "transformations.csv", _likeliest) or {}

    def trajectory(self, run: Run) -> dict[str, np.ndarray]:
        columns = self._read(run, "trajectory.csv", _columns) or {}
        return columns if {"rotation_accuracy", "auroc"} <= columns.keys() else {}

    def examples(self, run: Run) -> dict[str, np.ndarray]:
        return self._read(run, "examples.npz", _arrays) or {}

    def losses(self, stage: dict[str, str]) -> dict[int, float]:
        return self._read(stage, "history.json", _losses) or {}

    def _read(self, owner: dict[str, Any], name: str, parse: Callable[[Path], Content]) -> Content | None:
        place = f"{owner.get('dir', '.')}/{name}"
        if (place, parse) not in self._contents:
            self._contents[place, parse] = None
            try:
                self._contents[place, parse] = parse(self.workdir / place)
            except FileNotFoundError:
                pass
            except (OSError, EOFError, ValueError, LookupError, TypeError, csv.Error, zipfile.BadZipFile) as error:
                self.damaged[place] = str(error)
        return self._contents[place, parse]


def _columns(path: Path) -> dict[str, np.ndarray]:
    with path.open(encoding="utf-8", newline="") as file:
        header, *rows = [row for row in csv.reader(file) if row] or [[]]
    if not rows:
        raise ValueError("it has no rows")
    columns = zip(header, zip(*rows, strict=True), strict=True)
    return {name: np.array(cells, str if name in TEXT_COLUMNS else float) for name, cells in columns}


def _first_viewpoint(path: Path) -> dict[str, np.ndarray]:
    """The least normal image comes first."""
    columns = _columns(path)
    ranked = np.argsort(columns["normality"], kind="stable")
    ranked = ranked[columns["viewpoint"][ranked] == columns["viewpoint"][0]]
    return {name: column[ranked] for name, column in columns.items()}


def _hardest(path: Path) -> list[tuple[str, str, float]]:
    columns = _first_viewpoint(path)
    images = zip(columns["is_normal"], columns.get("path", ()), columns["normality"], strict=False)
    # An outlier from a benchmark has no file.
    files = [("normal" if normal else "anomalous", str(file), float(score)) for normal, file, score in images if file]
    normal, anomalous = ([file for file in files if file[0] == kind] for kind in ("normal", "anomalous"))
    return normal[:NAMED_FILES] + anomalous[::-1][:NAMED_FILES]


def _auroc_by_class(path: Path, of_normal: bool) -> dict[str, float]:
    """With the lowest first."""
    columns = _first_viewpoint(path)
    if "class" not in columns:
        return {}
    divided, found = columns["is_normal"] == of_normal, {}
    for name in np.unique(columns["class"][divided]).tolist():
        rows = ~divided | (columns["class"] == name)
        found[name] = float(roc_auc_score(columns["is_normal"][rows], columns["normality"][rows]))
    return dict(sorted(found.items(), key=lambda item: item[1]))


_auroc_by_normal_class = functools.partial(_auroc_by_class, of_normal=True)
_auroc_by_anomalous_class = functools.partial(_auroc_by_class, of_normal=False)


def _most_agnostic(path: Path) -> list[tuple[str, float]]:
    columns = _columns(path)
    if "path" not in columns:
        return []
    of_identity = next(values for name, values in columns.items() if name.startswith("p_"))
    ranked = np.argsort(of_identity, kind="stable")
    training = ranked[columns["split"][ranked] == "train"]
    return [(str(columns["path"][row]), float(of_identity[row])) for row in training[:NAMED_FILES]]


def _scores(path: Path) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    columns = _columns(path)
    normality, normal = columns["normality"], columns["is_normal"] == 1
    rows = {name: columns["viewpoint"] == name for name in dict.fromkeys(columns["viewpoint"].tolist())}
    return {name: (normality[chosen & normal], normality[chosen & ~normal]) for name, chosen in rows.items()}


def _likeliest(path: Path) -> dict[str, dict[str, float]]:
    columns = _columns(path)
    names = [name.removeprefix("p_") for name in columns if name.startswith("p_")]
    winners = np.argmax([columns[f"p_{name}"] for name in names], axis=0)
    return {
        split: {name: float(np.mean(winners[columns["split"] == split] == place)) for place, name in enumerate(names)}
        for split in np.unique(columns["split"]).tolist()
    }


def _arrays(path: Path) -> dict[str, np.ndarray]:
    with path.open("rb") as file:
        return dict(np.load(file, allow_pickle=False))


def _losses(path: Path) -> dict[int, float]:
    return {int(entry["step"]): float(entry["loss"]) for entry in json.loads(path.read_bytes())}
