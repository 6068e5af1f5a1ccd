"""Checkpoints of earlier formats."""

from collections.abc import Iterable
from typing import Any


def stored_optimizer(saved: dict[str, Any], stored_format: int, paths: Iterable[str]) -> dict[str, Any]:
    """The optimiser's arrays under their `paths`. Format 1 numbered them in that order."""
    if stored_format > 1:
        return saved
    return dict(zip(paths, (saved[number] for number in sorted(saved)), strict=False))
