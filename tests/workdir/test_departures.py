import pytest

from rotax.config.planning import make_plan
from rotax.workdir.departures import method_departures

STAGE_ONE, WHITENING = "equivariant stage I", "whitening in stage II"


def record_of(settings, **fields):
    config = dict(make_plan({"budget": "cpu"}, settings).settings)
    return {"task": config["task"], "method": config["method.name"], "config": config, **fields}


@pytest.mark.parametrize("fields", [{}, {"plugin": "mine.py"}], ids=["built in", "plug-in"])
@pytest.mark.parametrize(
    ("masked", "source", "expected"),
    [
        (True, "estimator", {STAGE_ONE, WHITENING}),
        (True, "pnda", {STAGE_ONE}),
        (True, "truth", set()),
        (False, "estimator", set()),
    ],
)
def test_only_the_stages_that_ran_can_depart(masked, source, expected, fields):
    run = record_of({"method.name": "csi", "method.rotation_aware": True}, **fields)
    run["config"] |= {"method.rotation_aware": masked, "method.mask_source": source}
    if fields:
        run["config"]["method.name"] = "not_loaded"
    assert set(method_departures(run)) & {STAGE_ONE, WHITENING} == expected


@pytest.mark.parametrize(("dataset", "has_shifts"), [("cifar10", True), ("svhn", False)])
def test_a_setting_that_the_run_never_read_is_no_departure(dataset, has_shifts):
    run = record_of({"method.name": "mgt", "data.name": dataset})
    assert run["config"]["train.shift_weight"] == 0.3
    assert ("shift loss x 0.3" in method_departures(run)) == has_shifts


def test_a_record_from_before_the_whitening_had_a_key_names_it():
    run = record_of({"method.name": "csi", "method.rotation_aware": True})
    del run["config"]["stage2.whiten"]
    assert WHITENING in method_departures(run)
