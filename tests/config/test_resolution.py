import dataclasses

import pytest

from rotax.config import files
from rotax.config.files import shipped_configs
from rotax.config.keys import BUDGETS, KEYS
from rotax.config.planning import make_plan, plan_of, with_published_score
from rotax.config.resolution import Layer, overrides, resolve
from rotax.errors import UserError
from rotax.main import parse_overrides
from rotax.methods import unicon_ha
from rotax.methods.registry import METHODS, build_method


def configure(spec, flags):
    return plan_of(files.configure(spec, flags)[1].settings)


def test_a_method_brings_its_whole_recipe_under_the_flags():
    unicon = configure("cifar10_rai", {})
    csi = configure("configs/cifar10_rai.py", {"method.name": "csi", "train.batch_size": "64"})
    train = unicon.method.train
    assert (train.optimizer, train.epochs, train.learning_rate) == ("sgd", 2048, 0.01)
    train = csi.method.train
    assert (train.optimizer, train.epochs, train.learning_rate, train.batch_size) == ("lars", 1000, 1, 64)
    assert csi.use_mask and csi.estimation == unicon.estimation
    assert overrides(unicon.settings) == {} and overrides(csi.settings) == {"train.batch_size": 64}


def test_epochs_replace_a_budget_s_steps():
    train = make_plan({"budget": "cpu", "train.epochs": 3}).method.train
    assert (train.epochs, train.steps) == (3, 0)


def test_a_file_s_mask_gives_way_to_a_method_that_has_none():
    assert not configure("cifar10_rai", {"method.name": "ocsvm"}).use_mask


def test_the_cpu_budget_keeps_unicon_ha_s_three_levels():
    assert make_plan({"budget": "cpu", "method.name": "unicon_ha"}).method.network.stages == len(unicon_ha.LEVELS)


@pytest.mark.parametrize("name", METHODS)
def test_no_short_recipe_has_a_deeper_head_than_the_published_one(name):
    paper, *short = (make_plan({"method.name": name, "budget": it}).method.network.head_layers for it in BUDGETS)
    assert max(short) <= paper


@pytest.mark.parametrize(
    ("choice", "needed"),
    [
        ({"method.name": "mgt", "network.dropout": 0.3}, {"network.name": "wide_resnet"}),
        ({"eval.by_rai": True, "stage1.network.stem": "cifar"}, {"stage1.network.name": "resnet"}),
        ({"method.name": "unicon", "score.neighbours": 3}, {"score.detector": "own"}),
        ({"score.views": 2}, {"score.detector": "own"}),
        ({"patches.size": 16}, {"score.detector": "own"}),
        ({"eval.by_rai": True, "stage1.network.name": "resnet18"}, {"stage1.method": "pretrained"}),
    ],
)
def test_a_choice_that_needs_another_is_refused_with_its_name(choice, needed):
    ((key, value),) = needed.items()
    with pytest.raises(UserError, match=f"{key}={value}"):
        make_plan({"budget": "cpu"}, choice)
    assert (choice | needed).items() <= make_plan({"budget": "cpu"}, choice, needed).settings.items()


@pytest.mark.parametrize("weight", ["negative", "rotation", "contrast", "crop"])
def test_a_weight_of_zero_changes_that_weight_alone(weight):
    whole, ablated = (configure("cifar10_rai:cpu", flags) for flags in ({}, {f"train.{weight}_weight": 0}))
    assert ablated.settings == whole.settings | {f"train.{weight}_weight": 0}
    heads = [build_method(plan.method).phases[0].network.heads for plan in (whole, ablated)]
    assert heads[0] == heads[1]


def test_a_weight_without_its_objective_names_that_objective(capsys):
    assert make_plan({"train.negative_weight": 1}).method == make_plan({}).method
    assert "needs train.objective=crops" in capsys.readouterr().err


def test_the_paper_s_own_score_has_the_paper_s_neighbours_and_views():
    short, published = configure("cifar10_rai:cpu", {}), configure("cifar10_rai", {})
    own = with_published_score(short)
    assert own.method == dataclasses.replace(short.method, score=published.method.score)


def test_stage_one_s_recipe_has_the_last_word_on_stage_two():
    views = {
        budget: make_plan({"method.rotation_aware": True, "budget": budget}).estimation.stage_two.views
        for budget in BUDGETS
    }
    assert views == {"paper": 50, "fast": 0, "cpu": 0, "smoke": 1}


def test_only_a_short_stage_one_that_studies_rotation_gets_a_rotation_head_and_layouts():
    def departs(settings):
        estimation = make_plan({"task": "transformations"} | settings).estimation
        assert (estimation.stage_two.features == "layout") == (estimation.stage_one.loss.objective != "own")
        return estimation.stage_two.features == "layout"

    assert departs({"budget": "cpu"}) and departs({"budget": "fast"}) and not departs({"budget": "paper"})
    assert not departs({"budget": "cpu", "stage2.transformations": "vflip"})
    assert not departs({"budget": "cpu", "stage1.method": "pretrained"})


def test_a_flip_under_study_is_left_out_of_the_augmentations():
    assert not make_plan(
        {"task": "transformations", "stage2.transformations": "hflip"}
    ).estimation.stage_one.augment.flip


@pytest.mark.parametrize("name", shipped_configs())
def test_no_shipped_config_holds_a_setting_without_effect(name):
    assert [files.configure(f"{name}:{budget}", {})[1].ignored for budget in BUDGETS] == [{}] * len(BUDGETS)


@pytest.mark.parametrize("name", shipped_configs())
@pytest.mark.parametrize("budget", BUDGETS)
def test_a_key_set_to_the_value_that_it_has_changes_nothing(name, budget):
    _, from_file = files.read_config(f"{name}:{budget}")
    settings = resolve([Layer("file", from_file)]).settings
    for key, value in settings.items():
        again = resolve([Layer("file", from_file), Layer("flag", {key: value})])
        assert (again.settings, again.ignored) == (settings, {}), key


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train.epoch": 3}, "Did you mean 'train.epochs'"),
        ({"method.name": "cis"}, "Unknown method"),
        ({"data.name": "cifar"}, "Unknown data set"),
        ({"train.batch_size": "0"}, "at least 2"),
        ({"train.batch_size": "2.5"}, "whole number"),
        ({"train.epochs": "nan"}, "must be a number"),
        ({"train.epochs": 0}, "above 0"),
        ({"train.epochs": 1, "train.steps": 1}, "Set one"),
        ({"seeds": "0,x"}, "seeds must be"),
        ({"eval.viewpoints": "fixed,side"}, "Unknown viewpoint"),
        ({"method.rotation_aware": "maybe"}, "True or False"),
        ({"method.name": "ocsvm", "method.rotation_aware": True}, "no loss that could use"),
        ({"method.name": "mgt", "score.detector": "kde"}, "score of its own"),
        ({"method.name": "simclr", "score.detector": "layout"}, "does not learn to tell rotations apart"),
        ({"score.detector": "margin"}, "is for groc_ip, groc_cl"),
        ({"score.detector": "layout", "score.max_fit": 2}, "score.max_fit at least 8"),
        ({"method.name": "knn", "network.name": "resnet"}, "cannot use the network"),
        ({"stage2.transformations": "vflip", "method.name": "upright"}, "only the four rotations"),
        ({"stage2.transformations": "vflip", "method.mask_source": "pnda"}, "about rotations"),
        ({"score.detector": "adaptive"}, "train.objective=crops"),
        ({"method.name": "mgt", "train.objective": "crops"}, "has no train.objective"),
        ({"stage1.network.weights": "some.safetensors"}, "for a pretrained stage I"),
        ({"data.no_up_class": "dog", "patches.size": 16}, "whole images"),
        ({"task": "multi_class", "method.name": "idecode"}, "pairs of images"),
        ({"method.mask_source": "truth"}, "known labels"),
        ({"stage1.network.image_size": 64}, "set data.image_size"),
        ({"task": "multi_class", "network.image_size": 64}, "set data.image_size"),
        ({"system.hosts": 2, "system.devices": 1}, "system.devices counts the devices of all 2 hosts"),
        ({"system.hosts": 3}, "Make stage1.train.batch_size a multiple of 3"),
        ({"system.hosts": 3, "stage1.method": "pretrained"}, "Make stage2.pools"),
        ({"system.hosts": 3, "method.rotation_aware": False}, "Make train.batch_size"),
        ({"system.hosts": 3, "task": "multi_class", "method.name": "ocsvm"}, "probe's batch"),
    ],
)
def test_bad_settings_are_refused_with_the_reason(settings, message):
    with pytest.raises(UserError, match=message):
        configure("cifar10_rai", settings)


def test_a_typo_in_a_config_file_is_refused(tmp_path):
    (tmp_path / "mine.py").write_text("def get_config():\n    return {'train': {'epocs': 3}}")
    with pytest.raises(UserError, match="epocs"):
        configure(f"{tmp_path}/mine.py:cpu", {})


def test_flags_keep_the_syntax_of_ml_collections():
    words = ["--config.seeds=0,1", "--config.a.b", "3", "--config.c", "--noconfig.d"]
    assert parse_overrides(words) == {"seeds": "0,1", "a.b": "3", "c": "True", "d": "False"}


def test_the_manual_names_every_key(request):
    page = (request.config.rootpath / "docs" / "configuration.md").read_text()
    assert [name for name in KEYS if f"`{name.removeprefix('stage1.')}`" not in page and f"`{name}`" not in page] == []
