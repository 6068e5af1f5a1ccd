"""Work is known by all that it reads, and by nothing else."""

import numpy as np
import pytest

import rotax
from rotax.config import keys
from rotax.config.files import configure
from rotax.config.planning import make_plan, with_precision
from rotax.methods import recipes
from rotax.training import loop
from rotax.training.journal import Journal
from rotax.transforms import negatives
from rotax.two_sides import stage_two
from rotax.workdir import identity
from rotax.workdir.identity import left_unfinished, method_departures

MASKED = {"method.name": "unicon", "method.rotation_aware": True, "budget": "cpu"}
SHORT = {"data.classes": "4", "system.devices": 1, "train.objective": "crops", "train.negative_weight": 1}


def identities(*choices):
    settings = dict(with_precision(make_plan(MASKED, *choices), "float32").settings)
    return [of(settings) for of in (identity.of_stage_one, identity.of_stage_two, identity.of_training)]


@pytest.mark.parametrize(
    ("choice", "changed"),
    [
        ({"stage1.train.steps": 7}, [True, True, True]),
        ({"stage2.pools": 16}, [False, True, True]),
        ({"train.crop_weight": 0}, [False, False, True]),
        ({"method.mask_negatives": False}, [False, False, True]),
        ({"score.detector": "own", "eval.by_rai": True, "eval.viewpoints": "fixed,random"}, [False] * 3),
        ({"system.devices": 2, "data.dir": "elsewhere"}, [False] * 3),
    ],
    ids=str,
)
def test_a_setting_names_the_stages_that_follow_from_it(choice, changed):
    assert [a != b for a, b in zip(identities(), identities(choice), strict=True)] == changed


def test_no_name_depends_on_a_default(monkeypatch):
    before = identities()
    monkeypatch.setitem(keys.KEYS, "stage2.pools", keys.Key(16))
    monkeypatch.setitem(keys.DEFAULTS, "stage2.pools", 16)
    assert identities()[1] != before[1] and identities({"stage2.pools": 256}) == before


def test_the_precision_that_was_used_names_every_stage():
    on_gpu = dict(with_precision(make_plan(MASKED), "bfloat16").settings)
    for of, on_cpu in zip(
        (identity.of_stage_one, identity.of_stage_two, identity.of_training), identities(), strict=True
    ):
        assert of(on_gpu) == on_cpu | {"system.precision": "bfloat16"}


def test_the_paper_s_stage_one_is_the_method_simclr():
    masked, simclr = (
        dict(make_plan(it).settings) for it in ({"method.rotation_aware": True}, {"method.name": "simclr"})
    )
    assert identity.of_stage_one(masked) == identity.of_training(simclr)


def stages_of(workdir, settings, monkeypatch):
    """The folders up to stage III, which is not trained."""
    real = loop.train

    def train(phase, *arguments, **options):
        if phase.name == "unicon":
            raise KeyboardInterrupt
        return real(phase, *arguments, **options)

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(loop, "train", train)
        rotax.run_experiment("digits_rai:smoke", workdir, settings, report=False)
    return sorted(stage.name for stage in (workdir / "stages").iterdir())


def test_a_machine_that_rounds_otherwise_gives_the_stages_the_same_names(tmp_path, monkeypatch):
    here = stages_of(tmp_path / "here", SHORT, monkeypatch)
    changed, estimated = negatives.changed_at_random, stage_two.Estimator.probabilities
    monkeypatch.setattr(negatives, "changed_at_random", lambda *given: changed(*given) ^ 1)
    monkeypatch.setattr(stage_two.Estimator, "probabilities", lambda *given: np.roll(estimated(*given), 1, axis=1))
    assert stages_of(tmp_path / "there", SHORT, monkeypatch) == here and len(here) == 4


def record_of(settings):
    return {"config": dict(make_plan(settings).settings), "overrides": {}}


def test_departures_are_the_difference_from_the_published_recipe():
    assert method_departures(record_of({"method.name": "csi"})) == []
    assert method_departures(record_of({"method.name": "csi", "method.rotation_aware": True})) == ["stage2.whiten=True"]
    short = method_departures(record_of({"method.name": "groc_cl", "budget": "cpu"}))
    assert {"network.latent=10", "network.name=equivariant", "train.objective=turned_crops"} <= set(short)


@pytest.mark.parametrize(("dataset", "has_shifts"), [("cifar10", True), ("svhn", False)])
def test_a_setting_that_the_run_never_read_is_no_departure(dataset, has_shifts):
    departures = method_departures(record_of({"method.name": "mgt", "data.name": dataset, "budget": "cpu"}))
    assert ("train.shift_weight=0.3" in departures) == has_shifts
    assert not [each for each in departures if each.startswith("stage")]


def test_a_record_holds_the_views_that_stage_two_could_afford(tmp_path, monkeypatch):
    monkeypatch.setattr(stage_two, "MOST_TABLE_BYTES", 1)
    settings = {"data.classes": "4", "system.devices": 1, "task": "transformations", "stage2.views": 3}
    (run,) = rotax.run_experiment("digits_rai:smoke", tmp_path, settings, report=False)
    assert (run["config"]["stage2.views"], run["asked"]) == (1, {"stage2.views": 3})
    assert rotax.run_experiment("digits_rai:smoke", tmp_path, settings, report=False) == [run]


def test_the_command_that_began_a_run_finishes_it_after_its_recipe_has_changed(tmp_path, monkeypatch, capsys):
    def run(**chosen):
        settings = {"data.classes": "4", "system.devices": 1, "method.name": "rot"} | chosen
        return rotax.run_experiment("digits_rai:smoke", tmp_path, settings, report=False)[0]

    def save_and_stop(*arguments, save=Journal.save):
        save(*arguments)
        raise KeyboardInterrupt

    def stopped():
        with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
            patched.setattr(Journal, "save", save_and_stop)
            run()

    stopped()
    monkeypatch.setitem(recipes.SHARED["smoke"], "train.snapshots", 1)
    assert run(**{"train.snapshots": 4})["config"]["train.snapshots"] == 4
    stopped()
    finished = run()
    assert (finished["config"]["train.snapshots"], finished["overrides"]) == (2, {})
    assert "Resuming" in capsys.readouterr().err
    assert run()["config"]["train.snapshots"] == 1


def test_a_stopped_run_with_other_viewpoints_is_of_another_command():
    _, asked = configure("digits_rai:smoke", {})
    record = {"seed": 0, "data_fingerprint": "", "weights": "", "labelled_fingerprint": "", "code": "", "overrides": {}}
    stored = [record | {"config": asked.settings | {"eval.viewpoints": name}} for name in ("random", "fixed")]
    assert left_unfinished(asked, record, stored) is stored[1]
