"""Stored training. A stage's folder is named by a digest of all that decides its result."""

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from rotax.networks.layers import Variables
from rotax.system.digests import digest
from rotax.system.files import holding, write_bytes
from rotax.system.progress import say, warn
from rotax.training import devices, loop
from rotax.training.journal import Journal
from rotax.training.phase import Examples, Phase
from rotax.training.settings import System
from rotax.workdir import provenance
from rotax.workdir.mirror import Mirror
from rotax.workdir.redo import SetAside

Arrays = dict[str, np.ndarray]

# A bucket may go on billing for each checkpoint that was replaced, so only some are copied while a stage trains.
CHECKPOINTS_PER_PUSH = 10


def exclusive(folder: Path | None) -> contextlib.AbstractContextManager[None]:
    """Waits for any other process at work in the folder."""
    return holding(folder / ".lock", folder.name) if folder else contextlib.nullcontext()


@contextlib.contextmanager
def _pushing(mirror: Mirror, seconds: float) -> Iterator[None]:
    """Pushes in the background while the block runs, and once more when it ends in any way."""
    ended = threading.Event()

    def keep_pushing() -> None:
        while not ended.wait(min(seconds, threading.TIMEOUT_MAX)):
            mirror.push_or_warn()

    pusher = threading.Thread(target=keep_pushing, daemon=True)
    pusher.start()
    try:
        yield
    finally:
        ended.set()
        pusher.join()
        mirror.push_or_warn()


@dataclasses.dataclass
class StageStore:
    """Trains the phases of one run under `workdir/stages`, or, with no workdir, in memory.

    It lists the stages in `used`, and calls `announce` as each begins. `stale` says that it found one stored
    by code that has changed since.
    """

    system: System
    seed: int
    workdir: Path | None = None
    set_aside: SetAside | None = None
    mirror: Mirror | None = None
    code: provenance.Code = dataclasses.field(default_factory=provenance.own_code)
    announce: Callable[[], None] = lambda: None
    used: list[dict[str, str]] = dataclasses.field(default_factory=list)
    stale: bool = False

    def _place(self, name: str, identity: Any) -> str:
        return f"stages/{name.replace(' ', '_')}-{digest(name, identity, self.seed)}"

    def _pull(self, place: str) -> None:
        if self.mirror:
            self.mirror.pull(lambda file: file.startswith(f"{place}/"))

    def holds(self, name: str, identity: Any) -> bool:
        """Whether that stage has begun, here or in the mirror."""
        place = self._place(name, identity)
        self._pull(place)
        return self.workdir is not None and (self.workdir / place).exists()

    @contextlib.contextmanager
    def stage(self, name: str, identity: Any, role: str = "") -> Iterator[Journal]:
        """Holds a stage's folder. `identity` is all that decides its result, besides the seed."""
        place = self._place(name, identity)
        self.used.append({"name": role or name, "dir": place})
        self.announce()
        folder = self.workdir and self.workdir / place
        with exclusive(folder):
            self._pull(place)
            if folder:
                self._check_code(folder)
            seconds = max(CHECKPOINTS_PER_PUSH * self.system.checkpoint_seconds, 1)
            with _pushing(self.mirror, seconds) if self.mirror else contextlib.nullcontext():
                yield Journal(folder, {"phase": name, "seed": self.seed, "identity": identity})

    def remembered(self, compute: Callable[[], Arrays], like: Arrays) -> Arrays:
        """Arrays that follow from the latest stage, shaped `like` those given. All hosts get the first one's.

        They are computed once and kept. Computed again they could differ by a bit, and a mask that differs by one
        entry names another training, which would start from nothing.
        """
        file = self.workdir and self.workdir / self.used[-1]["dir"] / "estimate.safetensors"
        if devices.as_on_first_host(np.array(file is not None and file.exists())):
            return devices.as_on_first_host(safetensors.numpy.load_file(file) if file else like)
        arrays = devices.as_on_first_host(compute())
        if file:
            contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
            write_bytes(file, safetensors.numpy.save(contiguous))
        return arrays

    def _check_code(self, folder: Path) -> None:
        if self.set_aside:
            self.set_aside.clear(folder)
        if not (folder / "checkpoints").exists():
            provenance.record(folder, self.code)
        elif not provenance.recorded(folder):
            say(f"Found the stored stage {folder.name}. {provenance.UNRECORDED}")
        elif changes := provenance.changes(folder, self.code):
            self.stale = True
            warn(f"The stored stage {folder.name} was trained by other code ({changes}). --redo trains it again.")

    def train(self, phases: Sequence[Phase], examples: Examples, identity: Any, role: str = "") -> Variables:
        """Runs or resumes each phase in turn, and returns the last one's variables."""
        variables: Variables = {}
        for phase in phases:
            with self.stage(phase.name, identity, role) as journal:
                variables = loop.train(phase, examples, self.seed, self.system, journal, variables)
        return variables
