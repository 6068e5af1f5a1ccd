"""What the system says of its CPU. Only Linux says much."""

import functools
import platform
from pathlib import Path


@functools.cache
def _facts() -> dict[str, str]:
    listing = Path("/proc/cpuinfo")
    first_core = listing.read_text().split("\n\n")[0] if listing.exists() else ""
    pairs = (line.partition(":") for line in first_core.splitlines())
    return {name.strip(): value.strip() for name, _, value in pairs}


def processor_name() -> str:
    facts = _facts()
    if {"model name", "cpu family", "model"} <= facts.keys():
        return f"{facts['model name']} family {facts['cpu family']} model {facts['model']}"
    return platform.machine()


def multiplies_bfloat16() -> bool:
    """AMD's processors do from Zen 4 on, and Intel's Xeons from Sapphire Rapids on."""
    return "avx512_bf16" in _facts().get("flags", "").split()
