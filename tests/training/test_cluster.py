"""No test lets JAX look for a real cluster: its `initialize` is a stand-in here."""

import jax
import numpy as np
import pytest
from jax._src.clusters import ClusterEnv, SlurmCluster

from rotax.config.planning import make_plan, stored_plan
from rotax.errors import UserError
from rotax.training import devices
from rotax.workdir.identity import Identity
from rotax.workdir.stage_store import StageStore


@pytest.fixture
def meetings(monkeypatch):
    """The addresses at which JAX is told to meet and to listen. It can detect Slurm alone, by its variables."""
    found = []

    def initialize(address, *_, coordinator_bind_address, **options):
        found.append((address, coordinator_bind_address))

    monkeypatch.setattr(jax.distributed, "initialize", initialize)
    monkeypatch.setattr(ClusterEnv, "_cluster_types", [SlurmCluster])
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    return found


@pytest.mark.parametrize("address", ["127.0.0.1:29400", "localhost:29400"])
def test_host_0_listens_only_at_the_address_that_was_given(meetings, address):
    devices.prepare(stored_plan({"system.hosts": 2, "system.coordinator": address}).system)
    assert meetings == [(address, address)]


def test_a_cluster_is_joined_only_on_request_and_host_0_listens_only_at_its_address(meetings, monkeypatch):
    detecting = stored_plan({"system.detect_cluster": True}).system
    with pytest.raises(UserError, match="srun"):
        devices.prepare(detecting)
    for name, value in {"JOB_ID": 7, "STEP_NODELIST": "localhost", "NTASKS": 2, "PROCID": 0, "LOCALID": 0}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    monkeypatch.setenv("JAX_COORDINATOR_PORT", "29400")
    devices.prepare(stored_plan({}).system)
    assert not meetings
    devices.prepare(detecting)
    assert meetings == [("localhost:29400", "localhost:29400")]
    with pytest.raises(UserError, match="either it or"):
        make_plan({"system.detect_cluster": True, "system.coordinator": "127.0.0.1:1"})


def test_an_estimate_is_computed_once_and_reaches_a_host_without_a_workdir(tmp_path, monkeypatch):
    def remembered(workdir, compute):
        store = StageStore(stored_plan({}).system, 0, workdir)
        with store.stage("stage II", Identity(dict, {}, [])):
            return store.remembered(compute, {"p": np.zeros(2)})["p"].tolist()

    remembered(tmp_path, lambda: {"p": np.array([0.25, 0.75])})
    sent = []
    monkeypatch.setattr(devices, "as_on_first_host", lambda value: sent.append(value) or value)
    assert remembered(tmp_path, pytest.fail) == [0.25, 0.75]
    monkeypatch.setattr(devices, "as_on_first_host", lambda _: sent.pop(0))
    assert remembered(None, pytest.fail) == [0.25, 0.75]
