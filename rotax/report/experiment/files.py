"""The optional files of a run or a stage. One that is missing or damaged is left out of the page."""

import contextlib
import csv
import json
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rotax.report.blocks import Note
from rotax.workdir.results import Run

Columns = dict[str, np.ndarray]

TEXT_COLUMNS = ("viewpoint", "split", "class", "outlier_set", "path")


@dataclass
class RunFiles:
    workdir: Path
    damaged: dict[str, Note] = field(default_factory=dict)  # By path.

    def scores(self, run: Run) -> dict[str, Columns]:
        """By viewpoint, the normality of the `normal` test images and of the `anomalous` ones."""
        scores = {}
        with self._optional(run, "test_scores.csv") as path:
            for viewpoint, columns in _divided(_columns(path), by="viewpoint").items():
                normality, is_normal = columns["normality"], columns["is_normal"] == 1
                scores[viewpoint] = {"normal": normality[is_normal], "anomalous": normality[~is_normal]}
        return scores

    def likeliest(self, run: Run) -> dict[str, dict[str, float]]:
        """By split and transformation, the share of the images for which that transformation is the likeliest."""
        shares = {}
        with self._optional(run, "transformations.csv") as path:
            for split, columns in _divided(_columns(path), by="split").items():
                names = [name.removeprefix("p_") for name in columns if name.startswith("p_")]
                winners = np.argmax([columns[f"p_{name}"] for name in names], axis=0)
                shares[split] = {name: float(np.mean(winners == place)) for place, name in enumerate(names)}
        return shares

    def trajectory(self, run: Run) -> list[np.ndarray]:
        """The rotation accuracy and the AUROC at each checkpoint, in per cent."""
        with self._optional(run, "trajectory.csv") as path:
            return [100 * _columns(path)[name] for name in ("rotation_accuracy", "auroc")]
        return []

    def examples(self, run: Run) -> dict[str, np.ndarray]:
        with self._optional(run, "examples.npz") as path, path.open("rb") as file:
            return dict(np.load(file, allow_pickle=False))
        return {}

    def losses(self, stage: dict[str, str]) -> list[np.ndarray]:
        """The steps, and the loss at each."""
        with self._optional(stage, "history.json") as path:
            return list(np.array([(entry["step"], entry["loss"]) for entry in json.loads(path.read_bytes())], float).T)
        return []

    @contextlib.contextmanager
    def _optional(self, owner: dict[str, Any], name: str) -> Iterator[Path]:
        """Leaves its block if the file cannot be read."""
        place = f"{owner['dir']}/{name}"
        try:
            yield self.workdir / place
        except FileNotFoundError:
            pass
        except (OSError, EOFError, ValueError, LookupError, TypeError, csv.Error, zipfile.BadZipFile) as error:
            self.damaged[place] = Note(f"{place} is damaged and was left out: {error}", "bad")


def _columns(path: Path) -> Columns:
    with path.open(encoding="utf-8", newline="") as file:
        header, *rows = filter(None, csv.reader(file))
    columns = zip(header, zip(*rows, strict=True), strict=True)
    return {name: np.array(cells, str if name in TEXT_COLUMNS else float) for name, cells in columns}


def _divided(columns: Columns, by: str) -> dict[str, Columns]:
    values = dict.fromkeys(columns[by].tolist())
    return {value: {name: column[columns[by] == value] for name, column in columns.items()} for value in values}
