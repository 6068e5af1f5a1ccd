"""Messages and progress on stderr: a bar on a terminal, plain lines anywhere else.

Both go through the logger "rotax", so a host program can silence or redirect them.
"""

import logging
import sys
import time
from types import TracebackType
from typing import Self

from tqdm import tqdm

SECONDS_BETWEEN_LINES = 30.0


class _BesideTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + self.format(record), file=sys.stderr)


_logger = logging.getLogger("rotax")
if not _logger.handlers:
    _logger.addHandler(_BesideTheBar())
    _logger.propagate = False
if not _logger.level:
    _logger.setLevel(logging.INFO)


def _as_text(message: str) -> str:
    """A file's name need not be valid text, and any handler must be able to write the message."""
    return message.encode(errors="backslashreplace").decode()


def say(message: str) -> None:
    _logger.info(_as_text(message))


def warn(message: str) -> None:
    _logger.warning(_as_text(message))


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.0f} s"


class Progress:
    """Counts work towards `total`, with a time estimate. Quick or unnamed work is silent."""

    def __init__(self, description: str, total: int, unit: str = "images", done: int = 0) -> None:
        self._description, self._total, self._unit = description, total, unit
        self._done = self._done_at_start = done
        self._start = self._last_line = time.monotonic()
        hidden = not (description and sys.stderr.isatty() and _logger.isEnabledFor(logging.INFO))
        self._bar = tqdm(
            desc=description, total=total, initial=done, unit=f" {unit}", disable=hidden, leave=False, delay=0.5
        )

    def restart_clock(self) -> None:
        """Leaves the time so far, such as that of compiling, out of the estimate."""
        self._start = self._last_line = time.monotonic()

    def advance(self, count: int = 1, note: str = "") -> None:
        self._done += count
        self._bar.set_postfix_str(note, refresh=False)
        self._bar.update(count)
        now = time.monotonic()
        if self._description and self._bar.disable and now - self._last_line >= SECONDS_BETWEEN_LINES:
            self._last_line = now
            left = (now - self._start) * (self._total - self._done) / max(self._done - self._done_at_start, 1)
            line = f"{self._description}: {self._done}/{self._total} {self._unit}, {duration(left)} left"
            say(f"{line}, {note}" if note else line)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._bar.close()
