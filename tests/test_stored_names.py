"""Stored work is found by name, so the settings and names of every config and method are pinned.

A pin of the `paper` budget must never change. Change another only together with the short recipe that it pins.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from rotax.config import BUDGETS, DEFAULTS, digest, non_default
from rotax.data.splits import Dataset, Split
from rotax.estimation.estimator import Estimator
from rotax.experiments import records
from rotax.experiments.config_files import shipped_configs
from rotax.experiments.problems import Problem
from rotax.experiments.runner import configure
from rotax.methods.registry import METHODS
from rotax.pipeline import fitting, frozen, masks, stages

PINS = json.loads((Path(__file__).parent / "stored_names.json").read_text())
CASES = {
    **{name: (name, {}) for name in shipped_configs()},
    **{name: ("cifar10_rai", {"method.name": name}) for name in METHODS},
    "supervised stage I": ("cifar10_rai", {"stage1.method": "supervised"}),
    "pretrained stage I": ("cifar10_rai", {"stage1.method": "pretrained"}),
}
IMAGES = (np.arange(8 * 8 * 8 * 3) % 251).astype(np.uint8).reshape(8, 8, 8, 3)
SPLIT = Split.whole(IMAGES, [0] * 4 + [1] * 4)
PROBLEM = Problem(Dataset("made up", ("a", "b"), SPLIT, SPLIT, True), 0, 0, SPLIT, SPLIT, SPLIT.labels == 0, False)


@pytest.fixture(autouse=True)
def no_work(monkeypatch):
    """Only the names matter here, so nothing is trained, encoded or downloaded."""
    monkeypatch.setattr(stages, "train", lambda *_: {})
    monkeypatch.setattr(frozen, "_version", lambda *_: (None, 0))
    monkeypatch.setattr(frozen, "_load", lambda *_: {})
    monkeypatch.setattr(frozen, "_checksum", lambda *_: "weights")
    monkeypatch.setattr(masks, "stage_two_table", lambda *_: np.zeros((8, 4, 1, 1)))
    monkeypatch.setattr(masks, "fit_estimator", lambda *_: Estimator(np.zeros(1)))


def names(spec, overrides):
    _, config = configure(spec, overrides)
    store, mask = stages.Stages(config.system, 0), None
    if records.estimates(config):
        mask = masks.estimate_transformations(config, IMAGES, store, PROBLEM.labelled(config))[0].preserving
    if config.task != "transformations":
        fitting.train_network(config, IMAGES, store, mask)
    folders = [records.run_dir(config, PROBLEM), *(stage["dir"] for stage in store.used)]
    return " ".join([digest(non_default(config, "")), *(folder.rpartition("-")[2] for folder in folders)])


def test_no_default_changes():
    assert PINS["defaults"].items() <= DEFAULTS.items()


@pytest.mark.parametrize("case", CASES)
def test_the_settings_and_the_names_of_the_run_and_its_stages(case):
    config, overrides = CASES[case]
    assert {budget: names(f"{config}:{budget}", overrides) for budget in BUDGETS} == PINS[case]
