"""The hardware of a run: platform, devices, precision, and other hosts."""

import contextlib
import ctypes
import functools
import os
import platform
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import platformdirs
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding

from rotax.errors import RunError, UserError
from rotax.progress import say
from rotax.training.settings import System

AXIS = "devices"


def prepare(system: System) -> None:
    """Sets the process up for `system`, and refuses hardware that is asked for and is not there."""
    tune_process(training=True)
    if system.platform == "cpu":
        jax.config.update("jax_platforms", "cpu")
    if system.hosts > 1 and not jax.distributed.is_initialized():
        _join_hosts(system)
    try:
        found = jax.default_backend()
    except RuntimeError as error:
        raise UserError(f"JAX could not start: {error}") from error
    if system.platform not in ("auto", found):
        raise UserError(
            f"system.platform is {system.platform}, but JAX is running on a {found}. Install JAX for that hardware "
            '(pip install "jax[cuda13]" or "jax[tpu]"), or leave the setting at auto.'
        )
    if system.hosts > 1 and found == "cpu":
        # Only host 0 stores compiled code, and under jax 0.12 its stored step deadlocks with the others' fresh one.
        jax.config.update("jax_enable_compilation_cache", False)
    if system.devices > jax.device_count():
        raise UserError(f"system.devices is {system.devices}, but JAX sees {jax.device_count()}. Lower it, or set 0.")


@functools.cache
def tune_process(training: bool = False) -> None:
    """Turns on the persistent compilation cache, unless the user has placed it, and lets glibc keep freed memory."""
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined, unused-ignore]
        # Code compiled for one processor may not run on another, and clusters share home folders.
        folder = platformdirs.user_cache_path("rotax") / "compiled" / _processor().replace(" ", "-")
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    if platform.libc_ver()[0] == "glibc":
        # XLA allocates its scratch space afresh for every call. Fresh pages fault, which can cost a third of the time.
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        never = -1
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, never)
        mallopt(mmap_max, 0)
        # Only the main thread's arena keeps blocks above 64 MB. Sharing it among all threads takes the least memory,
        # but a step's many small operations would queue for its lock. So steps start on the main thread instead.
        if training:
            jax.config.update("jax_cpu_enable_async_dispatch", False)  # Has no effect once JAX has started.
        else:
            mallopt(arena_max, 1)


def release_freed_memory() -> None:
    """Hands back the holes that kept memory leaves in the heap, which would add up over a long stream of images."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _join_hosts(system: System) -> None:
    if not system.coordinator or system.host_index >= system.hosts:
        raise UserError(
            f"system.hosts is {system.hosts}, so each process needs system.coordinator=HOST:PORT (host 0's address) "
            f"and a system.host_index of its own below {system.hosts}."
        )
    from rotax.training.rendezvous import wait_for_hosts

    wait_for_hosts(system)
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM, which the loop handles.
    jax.distributed.initialize(
        system.coordinator,
        system.hosts,
        system.host_index,
        cluster_detection_method="deactivate",
        coordinator_bind_address=system.coordinator,
        initialization_timeout=system.host_timeout,
    )


def is_first_host() -> bool:
    return jax.process_index() == 0


def as_on_first_host(tree: Any) -> Any:
    """Host 0's value, on every host. Host 0 alone reads and writes the workdir, and the others follow it."""
    return tree if jax.process_count() == 1 else multihost_utils.broadcast_one_to_all(tree)


def on_any_host(happened: bool) -> bool:
    return happened if jax.process_count() == 1 else bool(multihost_utils.process_allgather(np.array(happened)).any())


def mesh_for(batch_size: int, system: System) -> Mesh:
    """The most devices that divide the batch, the same number on each host."""
    hosts = jax.process_count()
    most = min(jax.local_device_count(), (system.devices or jax.device_count()) // hosts)
    each = max((n for n in range(1, most + 1) if batch_size % (n * hosts) == 0), default=0)
    if not each:
        raise UserError(
            f"{hosts} hosts cannot share a batch of {batch_size}. Make train.batch_size a multiple of that."
        )
    devices = [device for host in range(hosts) for device in jax.local_devices(process_index=host)[:each]]
    if len(devices) < most * hosts:
        say(f"Using {len(devices)} of {most * hosts} devices, the most that divide a batch of {batch_size}.")
    return Mesh(np.array(devices), (AXIS,))


def replicate(tree: Any, mesh: Mesh) -> Any:
    def place(leaf: Any) -> jax.Array:
        array = np.asarray(leaf)
        return jax.make_array_from_callback(array.shape, NamedSharding(mesh, jax.P()), lambda index: array[index])

    return jax.tree.map(place, tree)


def to_host(tree: Any) -> Any:
    """A numpy copy of replicated arrays, which stays valid when they are donated."""
    return jax.tree.map(lambda leaf: np.array(leaf.addressable_data(0)), tree)


def precision(system: System) -> str:
    """What "auto" stands for on this hardware, or else the precision that was asked for."""
    automatic = "float32" if jax.default_backend() == "cpu" else "bfloat16"
    return automatic if system.precision == "auto" else system.precision


def compute_dtype(system: System) -> np.dtype:
    return jnp.dtype(precision(system))


@contextlib.contextmanager
def explain_out_of_memory(remedy: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        if (
            isinstance(error, MemoryError)
            or "RESOURCE_EXHAUSTED" in str(error)
            or "out of memory" in str(error).lower()
        ):
            raise RunError(f"Out of memory. {remedy}") from error
        raise


def _processor() -> str:
    with contextlib.suppress(OSError, KeyError):
        lines = Path("/proc/cpuinfo").read_text().split("\n\n")[0].splitlines()
        facts = {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
        return f"{facts['model name']} family {facts['cpu family']} model {facts['model']}"
    return platform.machine()


def describe_hardware() -> str:
    if jax.default_backend() != "cpu":
        return f"{jax.device_count()} x {jax.devices()[0].device_kind}"
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return f"{_processor()}, {cores} {'core' if cores == 1 else 'cores'}"
