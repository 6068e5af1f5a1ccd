"""The optional files of a run or a stage. One that is missing or damaged is left out of the page."""

import csv
import json
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from rotax.experiments.results import Run

Content = TypeVar("Content")


@dataclass
class RunFiles:
    workdir: Path
    damaged: dict[str, str] = field(default_factory=dict)  # Path to reason.
    _contents: dict[str, Any] = field(default_factory=dict)

    def scores(self, run: Run) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """By viewpoint, the normality of the normal and of the anomalous test images."""
        return self._read(run, "test_scores.csv", _scores) or {}

    def likeliest(self, run: Run) -> dict[str, dict[str, float]]:
        """By split and transformation, the share of the images for which that transformation is the likeliest."""
        return self._read(run, "transformations.csv", _likeliest) or {}

    def trajectory(self, run: Run) -> dict[str, np.ndarray]:
        return self._read(run, "trajectory.csv", _trajectory) or {}

    def examples(self, run: Run) -> dict[str, np.ndarray]:
        return self._read(run, "examples.npz", _arrays) or {}

    def losses(self, stage: dict[str, str]) -> dict[int, float]:
        return self._read(stage, "history.json", _losses) or {}

    def _read(self, owner: dict[str, Any], name: str, parse: Callable[[Path], Content]) -> Content | None:
        place = f"{owner.get('dir', '.')}/{name}"
        if place not in self._contents:
            self._contents[place] = None
            try:
                self._contents[place] = parse(self.workdir / place)
            except FileNotFoundError:
                pass
            except (OSError, EOFError, ValueError, LookupError, TypeError, csv.Error, zipfile.BadZipFile) as error:
                self.damaged[place] = str(error)
        return self._contents[place]


def _columns(path: Path) -> dict[str, np.ndarray]:
    with path.open(encoding="utf-8", newline="") as file:
        header = next(csv.reader(file), [])
        lines = file.readlines()
    if not lines:
        raise ValueError("it has no rows")
    kinds = [(name, "U32" if name in ("id", "viewpoint", "split", "rai") else float) for name in header]
    rows = np.loadtxt(lines, dtype=kinds, delimiter=",", quotechar='"', ndmin=1)
    return {name: rows[name] for name in header}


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


def _trajectory(path: Path) -> dict[str, np.ndarray]:
    columns = _columns(path)
    return {name: columns[name] for name in ("rotation_accuracy", "auroc")}


def _arrays(path: Path) -> dict[str, np.ndarray]:
    with path.open("rb") as file:
        return dict(np.load(file, allow_pickle=False))


def _losses(path: Path) -> dict[int, float]:
    return {int(entry["step"]): float(entry["loss"]) for entry in json.loads(path.read_bytes())}
