"""Mapping in threads, in order and in bounded memory."""

import contextlib
import os
import threading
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


class Allowance:
    """Bytes that threads share. One that asks for more than there are waits until it is alone."""

    def __init__(self, total: int) -> None:
        self.total, self._taken, self._changed = total, 0, threading.Condition()

    @contextlib.contextmanager
    def taking(self, count: int) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._taken or self._taken + count <= self.total)
            self._taken += count
        try:
            yield
        finally:
            with self._changed:
                self._taken -= count
                self._changed.notify_all()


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
    with Progress(description, len(images)) as progress:
        for result in map_ahead(function, images):
            yield result
            progress.advance()
