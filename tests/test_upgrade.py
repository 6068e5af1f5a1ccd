import json
import shutil

import numpy as np
import pytest

import rotax
from rotax.config.keys import DEFAULTS, Role, without
from rotax.config.planning import make_plan, with_precision
from rotax.errors import UserError
from rotax.report.tables.series import into_series
from rotax.training import loop
from rotax.upgrade.runs import upgrade_run
from rotax.upgrade.settings import ADDED, SETTINGS_VERSION, stored_settings
from rotax.workdir import provenance
from rotax.workdir.identity import of_training, same_code
from rotax.workdir.results import read_runs
from tests.experiments.made_up_runs import made_up_run, store
from tests.test_frozen import FORMAT_1, FORMAT_2, FORMAT_3


def test_every_key_has_a_value_for_work_from_before_it_existed():
    assert stored_settings({}).keys() == without(DEFAULTS, Role.HARDWARE).keys()


@pytest.mark.parametrize("dataset", ["cifar10", "digits"])
@pytest.mark.parametrize("method", ["csi", "unicon"])
def test_a_short_run_of_version_1_is_the_same_training_as_today_s(method, dataset):
    chosen = {"method.name": method, "data.name": dataset, "budget": "cpu", "method.rotation_aware": True}
    today = dict(with_precision(make_plan(chosen), "float32").settings)
    then = {key: value for key, value in today.items() if not key.endswith(("objective", "own_score"))}
    then |= dict.fromkeys(("network.grid", "stage1.network.grid"), 8 if dataset == "digits" else 16)
    if dataset == "digits":
        then |= {"train.negative_weight": 0.0, "train.rotation_weight": 0.0}
    assert of_training(stored_settings({"config": then})) == of_training(today)


def test_work_from_a_newer_release_is_refused():
    with pytest.raises(UserError, match="newer rotax"):
        stored_settings({"config": {}, "settings_version": SETTINGS_VERSION + 1})


def test_upgrading_twice_changes_nothing_and_the_first_mask_is_other_code():
    for path in (path for sample in (FORMAT_1, FORMAT_2, FORMAT_3) for path in sample.glob("*/runs/*/*.json")):
        upgraded = upgrade_run(json.loads(path.read_text()))
        assert upgrade_run(upgraded) == upgraded
        has_first_mask = upgraded["rotation_aware"] and FORMAT_1 in path.parents
        assert same_code(upgraded, {"code": ""}) != has_first_mask


def test_an_old_run_of_a_plug_in_is_known_by_its_recorded_files(tmp_path):
    shutil.copytree(FORMAT_1.with_name("code2"), tmp_path / "stages" / "mine")
    files = json.loads((tmp_path / "stages/mine/code.json").read_text())["files"]
    old = {"task": "one_class", "method": "mine", "plugin": "mine.py", "stages": [{"dir": "stages/mine"}]}
    upgraded = upgrade_run(old, tmp_path)
    assert same_code(upgraded, {"plugin_code": {"mine.py": files["mine.py"]}})
    assert not same_code(upgraded, {"plugin_code": {"mine.py": "edited"}})


@pytest.mark.parametrize(
    ("budget", "folders"),
    [("paper", ["simclr-bc1a073cfed9"]), ("cpu", ["simclr_rotation-35f5eab90933", "simclr_rotation-6f189700868f"])],
)
def test_pretrain_finds_the_folders_of_release_0_2(budget, folders, tmp_path, monkeypatch):
    for folder in folders:
        (tmp_path / "stages" / folder).mkdir(parents=True)
    trained_in = []
    monkeypatch.setattr(loop, "train", lambda *given: trained_in.append(given[4].folder.name))
    images = (np.arange(64 * 8 * 8 * 3) % 251).astype(np.uint8).reshape(64, 8, 8, 3)
    rotax.two_sides.pretrain(images, budget, workdir=tmp_path)
    assert sorted(trained_in) == folders


def test_old_seeds_are_not_averaged_across_an_edit_to_rotax(tmp_path):
    for seed, source in enumerate(("first", "first", "edited")):
        folder = store(tmp_path, made_up_run(seed=seed, format=1))
        provenance.record(folder, {"rotax/methods/csi.py": source})
    assert sorted(len(series.runs) for series in into_series(read_runs(tmp_path))) == [1, 2]


def test_no_later_key_makes_a_plug_in_train_again():
    today = dict(with_precision(make_plan({"method.name": "rot"}), "float32").settings) | {"method.name": "mine"}
    then = {key: value for key, value in today.items() if key not in ADDED}
    assert of_training(stored_settings({"config": then})) == of_training(today)
