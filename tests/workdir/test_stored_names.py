"""Stored work is found by name, so the settings and names of every config and method are pinned.

A pin of a published recipe must never change. Change another only together with the recipe that it pins.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from rotax.config.catalogue import METHODS
from rotax.config.files import configure, shipped_configs
from rotax.config.keys import BUDGETS, DEFAULTS
from rotax.config.planning import plan_of, with_precision
from rotax.datasets.splits import Dataset, Split
from rotax.experiments import records
from rotax.experiments.problems import Problem
from rotax.networks import weights
from rotax.system.digests import digest
from rotax.training import loop
from rotax.training.phase import Examples
from rotax.two_sides import encoders, sources, stage_two, stages
from rotax.workdir.stage_store import StageStore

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
    monkeypatch.setattr(loop, "train", lambda *_: {})
    monkeypatch.setattr(weights, "_file_version", lambda *_: (None, 0))
    monkeypatch.setattr(weights, "_load", lambda *_: {})
    monkeypatch.setattr(weights, "_checksum", lambda *_: "weights")
    monkeypatch.setattr(encoders.NetworkEncoder, "width", lambda *_: 1)
    monkeypatch.setattr(stage_two, "feature_table", lambda _, __, images: np.zeros((len(images), 4, 1, 1)))
    monkeypatch.setattr(stage_two, "fit_estimator", lambda *_: stage_two.Estimator(np.zeros(1)))


def names(spec, overrides):
    settings = configure(spec, overrides)[1].settings
    plan = with_precision(plan_of(settings), "float32")
    store, mask = StageStore(plan.system, 0), None
    if plan.estimation:
        mask = sources.estimate_transformations(plan.estimation, IMAGES, store, PROBLEM.given(plan)).preserving
    if plan.task != "transformations":
        stages.stage_three(plan, Examples.of(IMAGES, mask if plan.use_mask else None), store)
    changed = {key: value for key, value in settings.items() if value != DEFAULTS[key]}
    folders = [records.run_dir(plan, PROBLEM), *(stage["dir"] for stage in store.used)]
    return " ".join([digest(changed), *(folder.rpartition("-")[2] for folder in folders)])


def test_no_default_changes():
    assert PINS["defaults"].items() <= DEFAULTS.items()


@pytest.mark.parametrize("case", CASES)
def test_the_settings_and_the_names_of_the_run_and_its_stages(case):
    config, overrides = CASES[case]
    assert {budget: names(f"{config}:{budget}", overrides) for budget in BUDGETS} == PINS[case]
