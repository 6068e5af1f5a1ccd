"""A roll call of the hosts. JAX aborts the whole process when one is missing, so we look before it does."""

import contextlib
import socket
import time

from rotax.errors import UserError
from rotax.progress import say
from rotax.training.settings import System


def wait_for_hosts(system: System) -> None:
    """Returns once every host has reached host 0 on the coordinator's port, and that port is free again."""
    name, _, port = system.coordinator.rpartition(":")
    if not name or not port.isdecimal() or int(port) > 65535:
        raise UserError(f"system.coordinator must be HOST:PORT, not {system.coordinator!r}.")
    say(f"Waiting for {system.hosts} hosts to meet at {system.coordinator}.")
    address, deadline = (name, int(port)), time.monotonic() + system.host_timeout
    try:
        _call_roll(address, system.hosts, deadline) if system.host_index == 0 else _answer(address, deadline)
    except OSError as error:
        raise UserError(
            f"The {system.hosts} hosts did not all meet at {system.coordinator} ({error}). Start one process on each, "
            "check the address, or raise system.host_timeout."
        ) from error


def _left(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0.01)


def _call_roll(address: tuple[str, int], hosts: int, deadline: float) -> None:
    with contextlib.ExitStack() as stack:
        present = []
        with socket.create_server(address, backlog=hosts) as server:
            for _ in range(hosts - 1):
                server.settimeout(_left(deadline))
                present.append(stack.enter_context(server.accept()[0]))
        for connection in present:
            connection.sendall(b"!")


def _answer(address: tuple[str, int], deadline: float) -> None:
    while time.monotonic() < deadline:
        with contextlib.suppress(ConnectionRefusedError), socket.create_connection(address, _left(deadline)) as link:
            if link.recv(1) == b"!":
                return
        time.sleep(0.2)
    raise TimeoutError("timed out")
