"""Running a compiled function over any number of rows, in chunks of one shape and so in bounded memory."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np

from rotax.system.parallel import map_ahead
from rotax.system.progress import Progress


def row_count(rows: Any) -> int:
    return len(jax.tree.leaves(rows)[0])


def take_rows(rows: Any, index: np.ndarray | jax.Array | slice | int) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], rows)


def join_blocks(blocks: Iterable[Any], count: int) -> Any:
    """The first `count` rows of pytrees [n, ...], as numpy arrays. It holds them only once."""
    joined, filled = None, 0
    for block in blocks:
        if joined is None:
            joined = jax.tree.map(lambda leaf: np.empty((count, *leaf.shape[1:]), leaf.dtype), block)
        taken = min(row_count(block), count - filled)
        for whole, part in zip(jax.tree.leaves(joined), jax.tree.leaves(block), strict=True):
            whole[filled : filled + taken] = part[:taken]
        filled += taken
    return joined


def map_chunks(function: Callable[[Any], Any], rows: Any, size: int, description: str = "", at_once: int = 1) -> Any:
    """`function` of a pytree of arrays [N, ...], as numpy arrays [N, ...]. The last chunk repeats its last row.

    With `at_once` above 1, chunks run in threads, which do not see the caller's JAX context managers.
    """
    count = row_count(rows)

    def compute(start: int) -> Any:
        return jax.device_get(function(take_rows(rows, np.arange(start, start + size).clip(max=count - 1))))

    def chunks() -> Iterator[Any]:
        starts = range(0, count, size)
        results = map_ahead(compute, starts, at_once) if at_once > 1 and count > size else map(compute, starts)
        with Progress(description, count) as progress:
            for start, result in zip(starts, results, strict=True):
                yield result
                progress.advance(min(size, count - start))

    return join_blocks(chunks(), count)
