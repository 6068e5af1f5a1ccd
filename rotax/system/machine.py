"""What the system says of its processor and its memory. Only Linux says much."""

import contextlib
import platform
import re
from pathlib import Path

import jax
import psutil

PROCESS_BYTES = 10**9  # Python, JAX and the compiler.
# By the controller that /proc/self/cgroup names: none for version 2 of cgroups, and "memory" for version 1.
_MEMORY_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}

# Within `with traced_for("cuda")`, code is traced for that platform, whatever this process runs on.
traced_for = jax.make_user_context(default_value="")


def platform_traced_for() -> str:
    """What the code that is being traced will run on: cpu, gpu or tpu."""
    return str(traced_for.value or jax.default_backend()).replace("cuda", "gpu")


def processor_name() -> str:
    listing = Path("/proc/cpuinfo")
    facts = dict(re.findall(r"(.+?)\s*: (.*)", listing.read_text().split("\n\n")[0])) if listing.exists() else {}
    if {"model name", "cpu family", "model"} <= facts.keys():
        return f"{facts['model name'].strip()} family {facts['cpu family']} model {facts['model']}"
    return platform.machine()


def _cgroup_limits(system: Path) -> list[int]:
    """Of this process's cgroup and of each one above it: Slurm puts `--mem` on the job's, several levels up."""
    limits = []
    for line in (system / "proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers not in _MEMORY_LIMIT_FILES:
            continue
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            file = system / "sys/fs/cgroup" / controllers / group / _MEMORY_LIMIT_FILES[controllers]
            with contextlib.suppress(OSError, ValueError):  # The file holds "max" where there is no limit.
                limits.append(int(file.read_text()))
    return limits


def host_bytes(system: Path = Path("/")) -> int:
    """The machine's memory, or less where a container, Slurm or `ulimit -v` says so."""
    limits = [psutil.virtual_memory().total]
    with contextlib.suppress(OSError):  # Only Linux has cgroups.
        limits += _cgroup_limits(system)
    if psutil.LINUX:
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0)


def device_bytes() -> int | None:
    """Of one accelerator; None on a CPU, whose devices use the host's."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
