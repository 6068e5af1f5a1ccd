"""Messages and progress on stderr: a bar on a terminal, plain lines anywhere else.

Both go through the logger "rotax", so a host program can silence or redirect them.
"""

import io
import logging
import sys
from collections.abc import Iterable

from tqdm import tqdm

SECONDS_BETWEEN_BARS, SECONDS_BETWEEN_LINES = 0.3, 30.0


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


class Progress(tqdm):
    """Counts work towards `total`, with tqdm's estimate of the time left. Quick or unnamed work is silent."""

    def __init__(self, description: str, total: int, unit: str = "images", done: int = 0, of: Iterable = ()) -> None:
        self._draws_bar = sys.stderr.isatty()
        pause = SECONDS_BETWEEN_BARS if self._draws_bar else SECONDS_BETWEEN_LINES
        super().__init__(
            of,
            desc=description,
            total=total,
            initial=done,
            unit=f" {unit}",
            bar_format=None if self._draws_bar else "{desc}: {n}/{total}{unit}, {remaining} left{postfix}",
            file=sys.stderr if self._draws_bar else io.StringIO(),
            delay=pause,
            mininterval=pause,
            miniters=1,
            leave=False,
            disable=not (description and _logger.isEnabledFor(logging.INFO)),
        )

    def advance(self, count: int = 1, note: str = "") -> None:
        self.set_postfix_str(note, refresh=False)
        self.update(count)

    def update(self, n: int = 1) -> None:
        is_due = super().update(n)
        if is_due and not self._draws_bar:
            say(str(self))
