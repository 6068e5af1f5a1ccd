"""Mapping in threads, in order and in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from rotax.system.progress import Progress

Item = TypeVar("Item")
Result = TypeVar("Result")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
THREADS = min(os.cpu_count() or 1, 8)
LOOK_AHEAD = 64


def map_ahead(function: Callable[[Item], Result], items: Iterable[Item], ahead: int = LOOK_AHEAD) -> Iterator[Result]:
    """Like `map`, working at most `ahead` items ahead of the consumer."""
    pool = ThreadPoolExecutor(min(THREADS, ahead))
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def map_counting(function: Callable[[Item], Result], images: Collection[Item], description: str) -> Iterator[Result]:
    """`map_ahead`, showing its progress."""
    yield from Progress(description, len(images), of=map_ahead(function, images))
