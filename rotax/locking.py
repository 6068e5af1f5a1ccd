"""Keeping two processes from doing one piece of work."""

import contextlib
import errno
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from rotax.progress import say, warn


@contextlib.contextmanager
def holding(lock_file: Path, work: str) -> Iterator[None]:
    """Waits for any other holder. The system frees the lock of one that is killed."""
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    # The marker file that filelock would fall back on outlives a killed task, whose successor then waits for ever.
    lock = FileLock(lock_file, fallback_to_soft=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        say(f"Waiting for another process, which is working on {work}.")
        lock.acquire()
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        warn(f"This file system has no locks. Make sure that no other process is working on {work}.")
    try:
        yield
    finally:
        lock.release()
