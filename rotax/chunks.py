"""Running a compiled function over any number of rows, in chunks of one shape and so in bounded memory."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from rotax.progress import Progress


def row_count(rows: Any) -> int:
    return len(jax.tree.leaves(rows)[0])


def take_rows(rows: Any, index: np.ndarray | slice | int) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], rows)


def map_chunks(function: Callable[[Any], Any], rows: Any, size: int, description: str = "") -> Any:
    """`function` of a pytree of arrays [N, ...], as numpy arrays [N, ...]. The last chunk repeats its last row."""
    count, results = row_count(rows), None
    with Progress(description, count) as progress:
        for start in range(0, count, size):
            chunk = function(take_rows(rows, np.arange(start, start + size).clip(max=count - 1)))
            if results is None:
                results = jax.tree.map(lambda leaf: np.empty((count, *leaf.shape[1:]), leaf.dtype), chunk)
            filled = min(size, count - start)
            for result, leaf in zip(jax.tree.leaves(results), jax.tree.leaves(chunk), strict=True):
                result[start : start + filled] = np.asarray(leaf)[:filled]
            progress.advance(filled)
    return results
