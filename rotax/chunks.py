"""Running a compiled function over any number of rows, in chunks of one shape and so in bounded memory."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from rotax.parallel import map_ahead
from rotax.progress import Progress


def row_count(rows: Any) -> int:
    return len(jax.tree.leaves(rows)[0])


def take_rows(rows: Any, index: np.ndarray | slice | int) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], rows)


def map_chunks(function: Callable[[Any], Any], rows: Any, size: int, description: str = "", at_once: int = 1) -> Any:
    """`function` of a pytree of arrays [N, ...], as numpy arrays [N, ...]. The last chunk repeats its last row.

    With `at_once` above 1, chunks run in threads, which do not see the caller's JAX context managers.
    """
    count, results = row_count(rows), None

    def compute(start: int) -> Any:
        return jax.device_get(function(take_rows(rows, np.arange(start, start + size).clip(max=count - 1))))

    starts = range(0, count, size)
    chunks = map_ahead(compute, starts, at_once) if at_once > 1 else map(compute, starts)
    with Progress(description, count) as progress:
        for start, chunk in zip(starts, chunks, strict=True):
            if results is None:
                results = jax.tree.map(lambda leaf: np.empty((count, *leaf.shape[1:]), leaf.dtype), chunk)
            filled = min(size, count - start)
            for result, leaf in zip(jax.tree.leaves(results), jax.tree.leaves(chunk), strict=True):
                result[start : start + filled] = leaf[:filled]
            progress.advance(filled)
    return results
