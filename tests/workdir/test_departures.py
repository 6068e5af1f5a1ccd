import pytest

from rotax.config.planning import make_plan
from rotax.workdir.departures import method_departures


def record_of(settings):
    config = dict(make_plan({"budget": "cpu"}, settings).settings)
    return {"task": config["task"], "method": config["method.name"], "config": config}


@pytest.mark.parametrize("fields", [{"method": "csi"}, {"method": "mine", "plugin": "mine.py"}], ids=str)
@pytest.mark.parametrize(
    ("masked", "source", "expected"),
    [
        (True, "estimator", ["equivariant stage I", "whitening in stage II"]),
        (True, "pnda", ["equivariant stage I"]),
        (True, "truth", []),
        (False, "estimator", []),
    ],
)
def test_only_the_stages_that_ran_can_depart(masked, source, expected, fields):
    config = {"method.mask_source": source, "stage1.network.name": "equivariant", "stage2.whiten": True}
    run = {"task": "one_class", "config": config | {"method.rotation_aware": masked}, **fields}
    assert method_departures(run) == expected


@pytest.mark.parametrize(("dataset", "has_shifts"), [("cifar10", True), ("svhn", False)])
def test_a_setting_that_the_run_never_read_is_no_departure(dataset, has_shifts):
    run = record_of({"method.name": "mgt", "data.name": dataset})
    assert run["config"]["train.shift_weight"] == 0.3
    assert ("shift loss x 0.3" in method_departures(run)) == has_shifts


@pytest.mark.parametrize(
    ("network", "expected"),
    [("resnet", ["small strided network"]), ("equivariant", ["equivariant network"]), ("vit", [])],
)
def test_a_plug_in_has_a_strided_stem_only_on_an_encoder_with_stems(network, expected):
    config = {"network.name": network, "network.stem": "strided"}
    run = {"task": "one_class", "method": "mine", "plugin": "mine.py", "config": config}
    assert method_departures(run) == expected


def test_a_record_from_before_the_whitening_had_a_key_names_it():
    run = record_of({"method.name": "csi", "method.rotation_aware": True})
    del run["config"]["stage2.whiten"]
    assert "whitening in stage II" in method_departures(run)
