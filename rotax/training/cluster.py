"""How several hosts meet: by JAX's own detection of the cluster, or at an address that the settings give."""

import ipaddress
import socket

import jax

from rotax.errors import UserError
from rotax.system.progress import say
from rotax.training.settings import System


def join_hosts(system: System) -> None:
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM, which the loop handles.
    if system.detect_cluster:
        _join_detected(system)
    else:
        _join_named(system)


def _join_detected(system: System) -> None:
    try:
        jax.distributed.initialize(initialization_timeout=system.host_timeout)
    except (ValueError, RuntimeError) as error:
        raise UserError(
            f"system.detect_cluster is set, but JAX could not join one ({error}). Start under srun or on each worker "
            "of a TPU slice, or name the hosts with system.hosts."
        ) from error


def _join_named(system: System) -> None:
    if not system.coordinator or system.host_index >= system.hosts:
        raise UserError(
            f"system.hosts is {system.hosts}, so each process needs system.coordinator=HOST:PORT (host 0's address) "
            f"and a system.host_index of its own below {system.hosts}."
        )
    name, _, port = system.coordinator.rpartition(":")
    if not name or not port.isdecimal() or int(port) > 65535:
        raise UserError(f"system.coordinator must be HOST:PORT, not {system.coordinator!r}.")
    # JAX aborts the process when a host is missing, so the advice has to come first.
    say(
        f"Waiting for {system.hosts} hosts to meet at {system.coordinator}. If JAX stops with DEADLINE_EXCEEDED, "
        "check that address and that every host has started, or raise system.host_timeout."
    )
    try:
        listening = listening_address(name) if system.host_index == 0 else name
    except OSError as error:
        raise UserError(f"The name in system.coordinator={system.coordinator} is not known here ({error}).") from error
    jax.distributed.initialize(
        coordinator_address=system.coordinator,
        num_processes=system.hosts,
        process_id=system.host_index,
        cluster_detection_method="deactivate",
        coordinator_bind_address=f"{listening}:{port}",
        initialization_timeout=system.host_timeout,
    )


def listening_address(name: str) -> str:
    """Where host 0 listens: at its name alone, unless only host 0 itself could reach it there.

    Debian and Ubuntu resolve a machine's own name to 127.0.1.1, while the other hosts know its real address.
    """
    address = socket.gethostbyname(name)
    means_loopback = name in ("localhost", address)
    return "0.0.0.0" if ipaddress.ip_address(address).is_loopback and not means_loopback else name
