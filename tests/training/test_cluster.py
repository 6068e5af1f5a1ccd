"""No test lets JAX look for a real cluster: its `initialize` is a stand-in here."""

import jax
import numpy as np
import pytest

from rotax.config.planning import make_plan, stored_plan
from rotax.errors import UserError
from rotax.training import cluster, devices
from rotax.workdir.stage_store import StageStore


@pytest.mark.parametrize(
    ("name", "resolved", "expected"),
    [
        ("node1", "127.0.1.1", "0.0.0.0"),
        ("node1", "192.0.2.7", "node1"),
        ("localhost", "127.0.0.1", "localhost"),
        ("127.0.0.1", "127.0.0.1", "127.0.0.1"),
    ],
)
def test_host_0_listens_where_the_others_can_reach_it_and_no_wider(monkeypatch, name, resolved, expected):
    monkeypatch.setattr(cluster.socket, "gethostbyname", lambda _: resolved)
    assert cluster.listening_address(name) == expected


def test_a_cluster_is_looked_for_only_on_request(monkeypatch):
    calls = []

    def finds_none(*arguments, **options):
        calls.append((arguments, options))
        raise ValueError("coordinator_address should be defined.")

    monkeypatch.setattr(jax.distributed, "initialize", finds_none)
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    devices.prepare(stored_plan({}).system)
    assert not calls
    with pytest.raises(UserError, match=r"could not join.*srun"):
        devices.prepare(stored_plan({"system.detect_cluster": True}).system)
    assert calls == [((), {"initialization_timeout": 300})]
    with pytest.raises(UserError, match="either it or"):
        make_plan({"system.detect_cluster": True, "system.coordinator": "127.0.0.1:1"})


def test_an_estimate_is_computed_once_and_reaches_a_host_without_a_workdir(tmp_path, monkeypatch):
    def remembered(workdir, compute):
        store = StageStore(stored_plan({}).system, 0, workdir)
        with store.stage("stage II", (), None):
            return store.remembered(compute, {"p": np.zeros(2)})["p"].tolist()

    remembered(tmp_path, lambda: {"p": np.array([0.25, 0.75])})
    sent = []
    monkeypatch.setattr(devices, "as_on_first_host", lambda value: sent.append(value) or value)
    assert remembered(tmp_path, pytest.fail) == [0.25, 0.75]
    monkeypatch.setattr(devices, "as_on_first_host", lambda _: sent.pop(0))
    assert remembered(None, pytest.fail) == [0.25, 0.75]
