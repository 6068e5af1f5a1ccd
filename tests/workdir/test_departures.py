import pytest

from rotax.workdir.departures import method_departures


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("estimator", ["equivariant stage I", "whitening in stage II"]),
        ("pnda", ["equivariant stage I"]),
        ("truth", []),
    ],
)
def test_only_the_stages_that_a_source_of_the_mask_runs_can_depart(source, expected):
    config = {"method.mask_source": source, "stage1.network.name": "equivariant", "stage2.whiten": True}
    assert method_departures({"task": "one_class", "rotation_aware": True, "config": config}) == expected
