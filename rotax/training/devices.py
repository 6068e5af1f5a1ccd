"""The hardware of a run: platform, devices, and other hosts."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding

from rotax.errors import RunError, UserError
from rotax.system.machine import processor_name
from rotax.system.parallel import CORES
from rotax.system.process import check_not_forked
from rotax.system.progress import say
from rotax.training.cluster import join_hosts
from rotax.training.settings import System

AXIS = "devices"
FIRST_GPU_WITH_BFLOAT16 = 8  # NVIDIA's compute capability of the A100. A T4 or V100 would only emulate it.
LONGEST_JSON = 2**16  # In bytes.


def prepare(system: System) -> None:
    """Starts JAX as `system` says, and refuses hardware that is asked for and is not there."""
    check_not_forked()
    if system.platform == "cpu":
        jax.config.update("jax_platforms", "cpu")
    if (system.hosts > 1 or system.detect_cluster) and not jax.distributed.is_initialized():
        join_hosts(system)
    try:
        found = jax.default_backend()
    except RuntimeError as error:
        raise UserError(f"JAX could not start: {error}") from error
    if system.platform not in ("auto", found):
        raise UserError(
            f"system.platform is {system.platform}, but JAX is running on a {found}. Install JAX for that hardware "
            '(pip install "jax[cuda13]" or "jax[tpu]"), or leave the setting at auto.'
        )
    if jax.process_count() > 1:
        # Only host 0 stores compiled code. Once it found a step there, the others would wait for it in vain:
        # on GPUs for its share of the autotuning, and on CPUs in the step itself.
        jax.config.update("jax_enable_compilation_cache", False)
    if system.devices > jax.device_count():
        raise UserError(f"system.devices is {system.devices}, but JAX sees {jax.device_count()}. Lower it, or set 0.")


def trains_faster_in_bfloat16(device: jax.Device) -> bool:
    """No CPU does: where one has the instructions, a step was measured to be slower than in float32."""
    if device.platform == "cpu":
        return False
    generation = str(getattr(device, "compute_capability", "")).partition(".")[0]
    return not generation.isdecimal() or int(generation) >= FIRST_GPU_WITH_BFLOAT16


def as_on_first_host(tree: Any) -> Any:
    """Host 0's value, on every host. Host 0 alone reads and writes the workdir, and the others follow it."""
    return tree if jax.process_count() == 1 else multihost_utils.broadcast_one_to_all(tree)


def json_as_on_first_host(value: Any) -> Any:
    """For anything that JSON can hold. Hosts exchange arrays of a size that all know, so the text is padded."""
    padded = np.frombuffer(json.dumps(value).encode().ljust(LONGEST_JSON), np.uint8)
    return json.loads(bytes(as_on_first_host(padded).tolist()))


def on_any_host(happened: bool) -> bool:
    if jax.process_count() == 1:
        return happened
    return bool(multihost_utils.process_allgather(np.array(happened)).any())


def mesh_for(batch_size: int, system: System) -> Mesh:
    """Of the most devices that divide the batch, the same number on each host."""
    hosts = jax.process_count()
    if batch_size % hosts:
        raise UserError(f"{hosts} hosts cannot share a batch of {batch_size}. Make it a multiple of {hosts}.")
    most = min(jax.local_device_count(), (system.devices or jax.device_count()) // hosts)
    on_each = max(count for count in range(1, most + 1) if batch_size % (count * hosts) == 0)
    if on_each < most:
        say(f"Using {hosts * on_each} of {hosts * most} devices, the most that divide a batch of {batch_size}.")
    by_host = [jax.local_devices(process_index=host)[:on_each] for host in range(hosts)]
    return Mesh(np.array(by_host).ravel(), (AXIS,))


def replicate(tree: Any, mesh: Mesh) -> Any:
    def place(leaf: Any) -> jax.Array:
        array = np.asarray(leaf)  # A JAX array of the caller's would be used up when a step is given it.
        return jax.make_array_from_callback(array.shape, NamedSharding(mesh, jax.P()), lambda index: array[index])

    return jax.tree.map(place, tree)


def to_host(tree: Any) -> Any:
    """A numpy copy of replicated arrays, which stays valid when they are donated."""
    return jax.tree.map(lambda leaf: np.array(leaf.addressable_data(0)), tree)


def is_out_of_memory(error: Exception) -> bool:
    text = str(error)
    return isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in text or "out of memory" in text.lower()


def out_of_memory(remedy: str) -> RunError:
    if jax.default_backend() == "gpu":  # JAX takes three quarters of a GPU at once, however little it needs.
        remedy += " If another process uses this GPU, set XLA_PYTHON_CLIENT_PREALLOCATE=false for both instead."
    return RunError(f"Out of memory. {remedy}")


@contextlib.contextmanager
def explain_out_of_memory(remedy: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        if is_out_of_memory(error):
            raise out_of_memory(remedy) from error
        raise


def describe_hardware() -> str:
    if jax.default_backend() != "cpu":
        return f"{jax.device_count()} x {jax.devices()[0].device_kind}"
    return f"{processor_name()}, {CORES} {'core' if CORES == 1 else 'cores'}"
