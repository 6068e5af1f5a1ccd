import pytest

from rotax.config.files import configure, configure_grid
from rotax.errors import UserError
from rotax.main import parse_overrides


def test_the_grid_has_every_combination_and_each_value_is_one_item():
    sweep = {"data.outliers": "svhn,cifar100", "train": {"steps": [10, 20]}}
    _, grid = configure_grid("cifar10_rai:cpu", {"seeds": "0,1"}, sweep, scale=1)
    chosen = [[point.resolution.settings[key] for key in ("data.outliers", "train.steps", "seeds")] for point in grid]
    assert chosen == [[name, steps, "0,1"] for name in ("svhn", "cifar100") for steps in (10, 20)]
    assert grid[1].label == "data.outliers=svhn, train.steps=20"


@pytest.mark.parametrize(
    ("sweep", "scale", "message"),
    [
        ({"train.step": "1,2"}, 1, "Did you mean 'train.steps'"),
        ({"data.contamination": "0,5"}, 1, "from 0 to 1"),
        ({"train.steps": ""}, 1, "no values"),
        ({"system.devices": "1,2"}, 1, "changes no result"),
        ({}, 0, "above 0"),
        ({}, float("nan"), "above 0"),
    ],
)
def test_one_bad_value_refuses_the_whole_grid(sweep, scale, message):
    with pytest.raises(UserError, match=message):
        configure_grid("cifar10_rai:cpu", {}, sweep, scale)


@pytest.mark.parametrize("budget", ["paper", "cpu"])
def test_the_scale_shortens_every_stage_and_changes_nothing_else(budget):
    whole, quarter = (configure(f"cifar10_rai:{budget}", {}, scale)[1].settings for scale in (1, 0.25))
    lengths = {key for key, value in whole.items() if value and key.endswith(("epochs", "steps"))}
    assert {key.partition(".")[0] for key in lengths} == {"stage1", "stage2", "train"}
    assert {key for key in whole if whole[key] != quarter[key]} == lengths
    assert all(quarter[key] == pytest.approx(whole[key] / 4, abs=0.5) for key in lengths)


def test_the_scale_applies_to_a_chosen_length_and_spares_stages_that_do_not_run():
    baseline = {"method.rotation_aware": False, "train.steps": 2}
    whole, scaled = (configure("cifar10_rai:cpu", baseline, scale)[1] for scale in (1, 0.1))
    assert scaled.settings == whole.settings | {"train.steps": 1} and not scaled.ignored


def test_the_last_flag_for_a_key_wins_with_a_warning_if_they_differ(capsys):
    assert parse_overrides(["--config.seeds=1", "--sweep", "a=x,y", "--config.seeds=1"]) == {
        "seeds": "1",
        "a": ["x", "y"],
    }
    assert not capsys.readouterr().err
    words = ["--config.a=1", "--config.a=2", "--config.b=1", "--sweep=b=2,3", "--sweep", "c=1,2", "--config.c=3"]
    assert parse_overrides(words) == {"a": "2", "b": ["2", "3"], "c": "3"}
    assert capsys.readouterr().err.count("is given twice") == 3


@pytest.mark.parametrize("words", [["--sweep"], ["--sweep", "train.steps"], ["--sweep", "--config.seeds=1"]])
def test_a_sweep_needs_a_key_and_values(words):
    with pytest.raises(UserError, match="--sweep takes a key"):
        parse_overrides(words)
