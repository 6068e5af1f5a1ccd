"""Settings of the whole process. The commands make them; a library call leaves its host as it found it."""

import atexit
import contextlib
import ctypes
import functools
import gc
import os
import platform
import signal
import threading
from collections.abc import Iterator

import platformdirs

from rotax.errors import RunError


def collect_garbage_seldom() -> None:
    """For a command, before it imports JAX. Searching the libraries' objects takes a fifth of a short run."""
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)


@functools.cache
def tune_process(training: bool = False) -> None:
    """Speeds rotax up as its commands do, for as long as the process lives.

    Call it before anything else uses JAX. It keeps compiled code in the user's cache folder, unless JAX has
    been given another. On Linux it also tells the allocator to keep freed memory, the host program's too.
    `training` favours steps over encoding.
    """
    import jax

    from rotax.system import threefry
    from rotax.system.machine import processor_name

    threefry.use_on_cpus()
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined, unused-ignore]
        # Code compiled for one processor may not run on another, and clusters share home folders.
        folder = platformdirs.user_cache_path("rotax") / "compiled" / processor_name().replace(" ", "-")
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if platform.libc_ver()[0] == "glibc":
        # XLA allocates its scratch space afresh for every call. Fresh pages fault, which can cost a third of
        # the time.
        trim_threshold, top_pad, mmap_max, arena_max = -1, -2, -4, -8
        never = -1
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, never)
        mallopt(mmap_max, 0)
        mallopt(top_pad, 2**26)  # Or other threads' arenas would still give back each heap that they empty.
        # Only the main thread's arena keeps blocks above 64 MB. Sharing it among all threads takes the least
        # memory, but a step's many small operations would queue for its lock. So steps start on the main
        # thread instead.
        if training:
            jax.config.update("jax_cpu_enable_async_dispatch", False)  # Has no effect once JAX has started.
        else:
            mallopt(arena_max, 1)


@functools.cache
def _first_process() -> int:
    return os.getpid()


def check_not_forked() -> None:
    """A fork does not copy JAX's threads, so a child of a process that has used them would wait for ever."""
    if _first_process() != os.getpid():
        raise RunError(
            "rotax was used before this process was forked, and JAX cannot work in such a child. Start workers with "
            'multiprocessing.get_context("spawn"), or first use rotax after the fork.'
        )


def release_freed_memory() -> None:
    """Hands back the holes that kept memory leaves in the heap, which add up over a long stream."""
    if tune_process.cache_info().currsize and platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@contextlib.contextmanager
def deferring_signals() -> Iterator[list[int]]:
    """Lists SIGTERM and SIGINT as they come, and raises the first again on leaving. A repeat acts at once."""
    handlers = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGTERM, signal.SIGINT):
            # A handler of None was installed from C, and Python could not put it back.
            if (handler := signal.getsignal(number)) not in (signal.SIG_IGN, None):
                handlers[int(number)] = handler
    received: list[int] = []

    def note(number: int, _: object) -> None:
        received.append(number)
        signal.signal(number, handlers[number])

    for handled in handlers:
        signal.signal(handled, note)
    try:
        yield received
    finally:
        for handled, handler in handlers.items():
            signal.signal(handled, handler)
    if not received:
        return
    if signal.getsignal(received[0]) == signal.SIG_DFL:
        # The default would end the process before its callers have sent the checkpoint to the mirror.
        raise SystemExit(128 + received[0])
    signal.raise_signal(received[0])
