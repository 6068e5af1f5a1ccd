"""How several hosts meet: at an address that the settings give, or that JAX finds in the cluster's environment.

The coordinator has no authentication, so host 0 listens at that address alone. Left to itself, JAX would listen on
every interface.
"""

import os
from collections.abc import Sequence

import jax

from rotax.errors import UserError
from rotax.system.progress import say
from rotax.training.settings import System

# The coordinator's address, the number of hosts, this host's index, and its devices if it has only some.
Meeting = tuple[str, int, int, Sequence[int] | None]


def join_hosts(system: System) -> None:
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM, which the loop handles.
    address, hosts, index, own_devices = _detected(system) if system.detect_cluster else _named(system)
    # JAX aborts the process when a host is missing, so the advice has to come first.
    say(
        f"Waiting for {hosts} hosts to meet at {address}. If JAX stops with DEADLINE_EXCEEDED, check that every host "
        "has started and reaches host 0 there (its numeric address is safest), or raise system.host_timeout."
    )
    jax.distributed.initialize(
        address,
        hosts,
        index,
        own_devices,
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
        initialization_timeout=system.host_timeout,
    )


def _detected(system: System) -> Meeting:
    from jax._src.clusters import ClusterEnv  # No public function tells the address before listening at it.

    given = os.environ.get("JAX_COORDINATOR_ADDRESS")
    found = ClusterEnv.auto_detect_unset_distributed_params(given, None, None, None, None, system.host_timeout)
    address, hosts, index, own_devices = found
    if address is None or hosts is None or index is None:
        raise UserError(
            "system.detect_cluster is set, but JAX finds no cluster. Start under srun or on each worker of a TPU "
            "slice, or name the hosts with system.hosts."
        )
    return address, hosts, index, own_devices


def _named(system: System) -> Meeting:
    if not system.coordinator or system.host_index >= system.hosts:
        raise UserError(
            f"system.hosts is {system.hosts}, so each process needs system.coordinator=HOST:PORT (host 0's address) "
            f"and a system.host_index of its own below {system.hosts}."
        )
    name, _, port = system.coordinator.rpartition(":")
    if not name or not port.isdecimal() or int(port) > 65535:
        raise UserError(f"system.coordinator must be HOST:PORT, not {system.coordinator!r}.")
    return system.coordinator, system.hosts, system.host_index, None
