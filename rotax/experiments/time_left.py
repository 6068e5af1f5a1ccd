"""Saying how much work an experiment holds, and how long the rest of it will take."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from statistics import fmean

import jax

from rotax.report.blocks import counted
from rotax.system.progress import duration, say

Span = tuple[float, float]  # A start and an end, in seconds.


class TimeLeft:
    """Counts an experiment's trainings, of which `to_do` are not yet finished."""

    def __init__(self, count: int, to_do: int) -> None:
        self._count, self._to_do = count, to_do
        self._seconds: list[float] = []

    def say_size(self, settings: int) -> None:
        in_settings = f" in {settings} settings" if settings > 1 else ""
        finished = f" Finished already: {self._count - self._to_do}." if self._to_do < self._count else ""
        say(f"This experiment holds {counted(self._count, 'training')}{in_settings}.{finished}")

    @contextlib.contextmanager
    def timing(self) -> Iterator[None]:
        """Times one training.

        The first compiles what the others reuse, which can take far longer than they do.
        """
        started = time.monotonic()
        with _noting_compilations() as compilations:
            yield
        seconds = time.monotonic() - started
        self._seconds.append(seconds if self._seconds else seconds - covered(compilations))
        if left := self._to_do - len(self._seconds):
            estimate = left * fmean(self._seconds[1:] or self._seconds)
            say(f"{counted(left, 'training')} left: about {duration(estimate)}.")


def covered(spans: Sequence[Span]) -> float:
    """The seconds that lie in any span. Spans overlap, since tracing one function traces those that it calls."""
    total, reached = 0.0, 0.0
    for start, end in sorted(spans):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total


@contextlib.contextmanager
def _noting_compilations() -> Iterator[list[Span]]:
    spans: list[Span] = []

    def note(event: str, start_time: float, end_time: float, **kwargs: str | int) -> None:
        if event.startswith("/jax/core/compile/"):
            spans.append((start_time, end_time))

    jax.monitoring.register_event_time_span_listener(note)
    try:
        yield spans
    finally:
        jax.monitoring.unregister_event_time_span_listener(note)
