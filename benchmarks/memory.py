"""Prints the estimated memory of each shipped config at the paper budget, on one device. It needs no data.

python benchmarks/memory.py
"""

from typing import NamedTuple

from rotax.config.files import configure, shipped_configs
from rotax.config.planning import plan_of, with_precision
from rotax.two_sides.memory import PROCESS_BYTES, needs


class Size(NamedTuple):
    largest_class: int  # The most images that one run trains on.
    side: int
    images: int  # Of the whole set, which the host holds.


SIZES = {
    "digits": Size(122, 16, 1797),
    "cifar10": Size(5000, 32, 60_000),
    "cifar100": Size(2500, 32, 60_000),
    "svhn": Size(13_861, 32, 99_289),
    "cats_vs_dogs": Size(10_000, 64, 25_000),
    "tiny_imagenet": Size(100_000, 64, 110_000),
    "mvtec": Size(391, 256, 5354),
}


def gigabytes(config: str) -> list[float]:
    """On the device in bfloat16, in float32, and in float32 rematerialised; and on the host."""
    plan = plan_of(configure(f"{config}:paper", {"system.devices": 1})[1].settings)
    size = SIZES[plan.data.name]
    narrow, wide = (needs(with_precision(plan, it), size.largest_class, size.side) for it in ("bfloat16", "float32"))
    plain = [max(max(need.device, need.device_unrematerialised) for need in each) for each in (narrow, wide)]
    host = max(need.host for need in wide) + size.images * size.side**2 * 3 + PROCESS_BYTES
    return [count / 1e9 for count in (*plain, max(need.device for need in wide), host)]


if __name__ == "__main__":
    print("| Config | bfloat16 | float32 | float32, rematerialised | Host |\n|---|---:|---:|---:|---:|")
    for name in shipped_configs():
        print(f"| `{name}` | " + " | ".join(f"{figure:.1f}" for figure in gigabytes(name)) + " |", flush=True)
