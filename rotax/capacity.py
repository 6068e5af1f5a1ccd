"""How much memory this process may have, and the refusal of work that needs more."""

import contextlib
from pathlib import Path

import jax
import psutil

from rotax.errors import UserError


def host_bytes() -> int:
    """The machine's memory, or less where a container or `ulimit -v` says so."""
    limits = [psutil.virtual_memory().total]
    with contextlib.suppress(OSError, ValueError):  # The file holds "max" where there is no limit.
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    if psutil.LINUX:
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0)


def device_bytes() -> int | None:
    """Of one accelerator; None on a CPU, whose devices use the host's."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")


def gigabytes(count: float) -> str:
    return f"{count / 1e9:.1f} GB"


def check_fits(work: str, needed: int, available: int, place: str, remedy: str) -> None:
    if needed > available:
        raise UserError(f"{work} needs about {gigabytes(needed)}, and {place} has {gigabytes(available)}. {remedy}")
