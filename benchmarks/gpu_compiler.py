"""XLA's compiler for an NVIDIA GPU that this machine does not have. It needs three wheels and no driver:

    pip install --no-deps jax-cuda12-plugin==V jax-cuda12-pjrt==V nvidia-cuda-nvcc-cu12    # V is jax's version

Nothing can be run, and so nothing is autotuned. On a real device XLA may choose other kernels, and cuDNN takes
scratch memory besides what is counted here.
"""

import dataclasses
import functools
import re

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import Mesh

from rotax.training.devices import AXIS

KIB, MIB, GIB = 2**10, 2**20, 2**30
OPTIONS = {
    "xla_gpu_autotune_level": 0,
    # Fusions and buffers are settled before LLVM and ptxas see the kernels, so their polishing is time lost.
    "xla_backend_optimization_level": 0,
    "xla_gpu_disable_gpuasm_optimizations": True,
}
_LAUNCHING = ("fusion", "custom-call", "copy", "sort")


@dataclasses.dataclass(frozen=True)
class Gpu:
    """From NVIDIA's data sheets. A core is a streaming multiprocessor."""

    platform = "gpu"

    name: str
    compute_capability: str
    memory: int
    bandwidth: float
    l2_cache: int
    gigahertz: float
    cores: int
    units_per_core: int
    threads_per_core: int
    shared_per_core: int
    shared_per_block: int

    def target(self) -> str:
        """As XLA's `GpuTargetConfigProto`."""
        major, minor = self.compute_capability.split(".")
        fields = {
            "cuda_compute_capability": f"{{ major: {major} minor: {minor} }}",
            "device_memory_size": self.memory,
            "memory_bandwidth": int(self.bandwidth),
            "l2_cache_size": self.l2_cache,
            "clock_rate_ghz": self.gigahertz,
            "core_count": self.cores,
            "fpus_per_core": self.units_per_core,
            "threads_per_core_limit": self.threads_per_core,
            "shared_memory_per_core": self.shared_per_core,
            "shared_memory_per_block_optin": self.shared_per_block,
            # CUDA's limits, which are the same on every GPU that JAX supports.
            "shared_memory_per_block": 48 * KIB,
            "threads_per_warp": 32,
            "threads_per_block_limit": 1024,
            "registers_per_block_limit": 2**16,
            "registers_per_core_limit": 2**16,
            "block_dim_limit_x": 2**31 - 1,
            "block_dim_limit_y": 2**16 - 1,
            "block_dim_limit_z": 2**16 - 1,
        }
        device = " ".join(f"{name}: {value}" for name, value in fields.items())
        libraries = 'platform_name: "CUDA" dnn_version_info { major: 9 minor: 10 }'
        return f'gpu_device_info {{ {device} }} device_description_str: "{self.name}" {libraries}'

    @functools.cached_property
    def mesh(self) -> Mesh:
        topology = topologies.get_topology_desc(self.name, "cuda", target_config=self.target(), topology="1x1x1")
        return Mesh(np.array(topology.devices), (AXIS,))


T4 = Gpu(
    name="Tesla T4",
    compute_capability="7.5",
    memory=15 * GIB,
    bandwidth=320e9,
    l2_cache=4 * MIB,
    gigahertz=1.59,
    cores=40,
    units_per_core=64,
    threads_per_core=1024,
    shared_per_core=64 * KIB,
    shared_per_block=64 * KIB,
)
H100 = Gpu(
    name="NVIDIA H100 80GB HBM3",
    compute_capability="9.0",
    memory=79 * GIB,
    bandwidth=3.35e12,
    l2_cache=50 * MIB,
    gigahertz=1.98,
    cores=132,
    units_per_core=128,
    threads_per_core=2048,
    shared_per_core=228 * KIB,
    shared_per_block=227 * KIB,
)


def launches(compiled: jax.stages.Compiled) -> list[str]:
    """The instructions that start a kernel or a library call, in one turn of the program's longest loop.

    In a program with no loop, they are those of the whole program. A train step's views are left out: they are made
    for up to 32 steps at once.
    """
    text = compiled.as_text() or ""
    bodies = dict(re.findall(r"^(?:ENTRY )?(%[\w.-]+) \(.*?\{\n(.*?)^\}", text, re.MULTILINE | re.DOTALL))
    names = re.findall(r"body=(%[\w.-]+)", text) or re.findall(r"^ENTRY (%[\w.-]+)", text, re.MULTILINE)
    longest = max((bodies[name] for name in names), key=len)
    return [line for line in longest.splitlines() if any(f" {kind}(" in line for kind in _LAUNCHING)]
