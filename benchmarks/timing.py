"""How the benchmarks measure: each side in a process of its own, taking turns, so that noise falls on all alike."""

import argparse
import contextlib
import functools
import importlib.util
import json
import multiprocessing
import os
import resource
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from rotax.errors import UserError
from rotax.system.process import tune_process
from rotax.system.progress import say
from rotax.training.devices import describe_hardware, trains_faster_in_bfloat16

Figures = dict[str, Any]
SECONDS_PER_TURN = 2.0

# The workers inherit these. They may share a GPU, and a cache on disk would hide the time that compiling takes.
_WORKER_ENVIRONMENT = {
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "JAX_ENABLE_COMPILATION_CACHE": "false",
    "TORCHINDUCTOR_FORCE_DISABLE_CACHES": "1",
}


def jax_device_peak() -> int:
    return (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0)


class Workload(NamedTuple):
    repeat: Callable[[int], Any]  # Does the work that many times, waits for the device, and returns the last result.
    device_peak: Callable[[], int] = jax_device_peak  # Bytes on an accelerator; 0 on a CPU.


class Timing(NamedTuple):
    seconds: list[float]  # Of one repetition, in each round.
    compile_seconds: float  # How much longer the first repetition took.
    peak_megabytes: float  # On the accelerator, or else what the process grew by after its imports, compiling included.
    result: Any

    def figures(self, name: str, unit: str, amount: float) -> Figures:
        return {
            f"{name}_{unit}_per_second": amount / statistics.median(self.seconds),
            f"{name}_slowest_and_fastest": [amount / max(self.seconds), amount / min(self.seconds)],
            f"{name}_compile_seconds": self.compile_seconds,
            f"{name}_peak_megabytes": self.peak_megabytes,
        }


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"must be a whole number above 0, not {text!r}")
    return int(text)


def parser_for(description: str | None, rounds: int = 0, pytorch: bool = False) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    if rounds:
        parser.add_argument("--rounds", type=positive, default=rounds, help=f"timed turns (default {rounds})")
    if pytorch:
        parser.add_argument("--no-pytorch", dest="pytorch", action="store_false", help="measure rotax alone")
        parser.add_argument("--no-compiled", dest="compiled", action="store_false", help="leave out torch.compile")
    return parser


def report(figures: Figures, as_json: bool) -> None:
    def shown(value: Any) -> str:
        if isinstance(value, dict):
            return "; ".join(f"{name}: {shown(each)}" for name, each in value.items())
        if isinstance(value, list):
            return ", ".join(map(shown, value))
        return format(value, ",.0f" if value >= 100 else ".3g") if isinstance(value, float) else str(value)

    width = max(map(len, figures))
    lines = (f"{name.replace('_', ' '):{width}}  {shown(value)}" for name, value in figures.items())
    print(json.dumps(figures, indent=1) if as_json else "\n".join(lines))


def require(*packages: str) -> None:
    if missing := [name for name in packages if importlib.util.find_spec(name) is None]:
        raise UserError(
            f"The comparison needs {' and '.join(missing)}. "
            'Run pip install ".[torch]" in the clone, or pass --no-pytorch.'
        )


def seconds_of(function: Callable[..., Any], *arguments: Any) -> float:
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def relative_error(found: Any, reference: Any) -> float:
    if np.shape(found) != np.shape(reference):
        raise ValueError(f"Cannot compare the shapes {np.shape(found)} and {np.shape(reference)}.")
    return float(np.linalg.norm(np.subtract(found, reference)) / np.linalg.norm(reference))


def process_peak() -> int:
    """Bytes. On Linux `ru_maxrss` starts from the parent's peak, and would hide a smaller child's."""
    if (status := Path("/proc/self/status")).exists():
        return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _worker(training: bool = False) -> ProcessPoolExecutor:
    os.environ.update(_WORKER_ENVIRONMENT | dict(os.environ))
    # PyTorch gets rotax's allocator settings too, since on a CPU they help any library.
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), tune_process, (training,))


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """A TPU serves one process at a time, so the parent leaves all work on a device to its children."""
    with _worker() as worker:
        return worker.submit(function, *arguments).result()


def multiplies_bfloat16() -> bool:
    """AMD's processors do from Zen 4 on, and Intel's Xeons from Sapphire Rapids on."""
    return (listing := Path("/proc/cpuinfo")).exists() and "avx512_bf16" in listing.read_text()


def machine() -> Figures:
    return {
        "platform": jax.default_backend(),
        "hardware": describe_hardware(),
        "has_bfloat16": multiplies_bfloat16() or trains_faster_in_bfloat16(jax.local_devices()[0]),
        "jax_version": jax.__version__,
    }


def settings_to_try(
    ours: Callable[..., Workload], theirs: Callable[..., Workload] | None, compiled: bool, figures: Figures
) -> dict[str, Callable[[], Workload]]:
    """Each library in the precisions that the hardware has, and PyTorch also compiled in the narrowest."""
    precisions = ["float32", "bfloat16"] if figures["has_bfloat16"] else ["float32"]
    sides = {f"rotax {precision}": functools.partial(ours, precision) for precision in precisions}
    if theirs:
        sides |= {f"pytorch {precision}": functools.partial(theirs, precision) for precision in precisions}
    if theirs and compiled:
        sides[f"pytorch {precisions[-1]} compiled"] = functools.partial(theirs, precisions[-1], compiled=True)
    return dict(sides)


_workload: Workload  # A worker's own, like the next.
_idle_bytes: int


def _start(build: Callable[[], Workload]) -> None:
    global _workload, _idle_bytes
    _idle_bytes = process_peak()
    _workload = build()


def _turn(count: int) -> float:
    return seconds_of(_workload.repeat, count) / count


def _first_turn() -> tuple[float, Any]:
    started = time.perf_counter()
    result = _workload.repeat(1)
    return time.perf_counter() - started, result


def _peak_megabytes() -> float:
    return (_workload.device_peak() or process_peak() - _idle_bytes) / 1e6


def alternate(
    sides: dict[str, Callable[[], Workload]], rounds: int, platform: str, training: bool = False
) -> dict[str, Timing]:
    """Times each side's workload. Only one works at any moment."""
    if platform == "tpu" and len(sides) > 1:  # It serves one process, so each must end before the next starts.
        return {name: alternate({name: side}, rounds, platform, training)[name] for name, side in sides.items()}
    with contextlib.ExitStack() as stack:
        workers = {name: stack.enter_context(_worker(training)) for name in sides}

        def ask(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
            return workers[name].submit(function, *arguments).result()

        first: dict[str, tuple[float, Any]] = {}
        counts = {}
        for name, build in sides.items():
            say(f"Warming up {name}.")
            ask(name, _start, build)
            first[name] = ask(name, _first_turn)
            counts[name] = max(round(SECONDS_PER_TURN / ask(name, _turn, 1)), 1)
        seconds: dict[str, list[float]] = {name: [] for name in first}
        for index in range(rounds):
            say(f"Round {index + 1} of {rounds}.")
            for name in first:
                seconds[name].append(ask(name, _turn, counts[name]))
        timings = {}
        for name, (took, result) in first.items():
            compiling = max(took - statistics.median(seconds[name]), 0.0)
            timings[name] = Timing(seconds[name], compiling, ask(name, _peak_megabytes), result)
        return timings


def compared(timings: dict[str, Timing], unit: str, amount: float) -> Figures:
    """Each library's figures at its fastest setting, for `amount` units a repetition, and their ratio round by round.

    A side's name is its library, its precision, and "compiled" if it is.
    """
    speeds = {name: amount / statistics.median(timing.seconds) for name, timing in timings.items()}
    figures: Figures = {f"{unit}_per_second": speeds}
    fastest = {}
    for library in dict.fromkeys(name.split()[0] for name in timings):
        tried = [name for name in timings if name.startswith(library)]
        fastest[library] = max(tried, key=speeds.__getitem__)
        figures[f"{library}_precisions"] = list(dict.fromkeys(name.split()[1] for name in tried))
        figures[f"{library}_fastest_setting"] = fastest[library].partition(" ")[2]
        figures |= timings[fastest[library]].figures(library, unit, amount)

    def ratio_to(name: str) -> float:
        return float(np.median(np.divide(timings[name].seconds, timings[fastest["rotax"]].seconds)))

    if "pytorch" in fastest:
        eager = [name for name in timings if name.startswith("pytorch") and "compiled" not in name]
        figures["rotax_over_pytorch"] = ratio_to(fastest["pytorch"])
        figures["rotax_over_pytorch_eager"] = ratio_to(max(eager, key=speeds.__getitem__))
    return figures
