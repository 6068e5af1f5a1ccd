"""Running a pure function of rows on every device of this host, in chunks that fit."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

from rotax.system.chunks import map_chunks
from rotax.system.parallel import CORES
from rotax.system.progress import say
from rotax.training.devices import AXIS, is_out_of_memory, out_of_memory


def local_mesh(most_devices: int = 0) -> Mesh:
    """`most_devices` counts over all hosts, and 0 is no limit."""
    count = -(-most_devices // jax.process_count()) or None
    return Mesh(np.array(jax.local_devices()[:count]), (AXIS,))


def on_every_device(constants: Any, mesh: Mesh) -> Any:
    """Arrays that are there already are left as they are. `device_put` would take milliseconds over a network's."""
    everywhere = NamedSharding(mesh, jax.P())

    def placed(leaf: Any) -> jax.Array:
        return leaf if getattr(leaf, "sharding", None) == everywhere else jax.device_put(leaf, everywhere)

    return jax.tree.map(placed, constants)


@functools.lru_cache(maxsize=64)
def mapped(function: Callable[[Any, Any], Any], mesh: Mesh) -> Callable[[Any, Any], Any]:
    """(constants, rows) -> results. Each device takes its share of the rows, and none hears from another."""

    def in_float32(constants: Any, rows: Any) -> Any:
        # By default a TPU rounds float32 factors to bfloat16 and a GPU to TF32, which would move the threshold.
        with jax.default_matmul_precision("highest"):
            return function(constants, rows)

    specs = (jax.P(), jax.P(AXIS))
    return jax.jit(jax.shard_map(in_float32, mesh=mesh, in_specs=specs, out_specs=jax.P(AXIS), check_vma=False))


def map_over_devices(
    function: Callable[[Any, Any], Any], constants: Any, rows: Any, size: int, mesh: Mesh, description: str = ""
) -> Any:
    """`function(constants, rows)` as numpy arrays. A device takes `size` rows at once, or as many as fit."""
    constants, by_rows = on_every_device(constants, mesh), NamedSharding(mesh, jax.P(AXIS))

    def run(chunk: Any) -> Any:
        return mapped(function, mesh)(constants, jax.device_put(chunk, by_rows))

    if jax.default_backend() == "cpu":
        size = -(-size // mesh.size)  # The devices of a CPU share its cores and its cache.
    while True:
        try:
            # A second chunk fills the gaps of the first: copies on an accelerator, one-core operations on a CPU.
            return map_chunks(run, rows, size * mesh.size, description, min(CORES, 2))
        except (MemoryError, jax.errors.JaxRuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            if size == 1:
                raise out_of_memory("One image is too much: lower the image size, or score.views.") from error
        size //= 2
        say(f"Out of memory. Trying {size} at a time on each device.")
