"""Stored training: each stage has a folder, which every run that would train the same shares."""

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy

from rotax.networks.layers import Variables
from rotax.system.digests import digest
from rotax.system.files import holding, write_bytes, write_json
from rotax.system.progress import warn
from rotax.training import devices, loop
from rotax.training.journal import Journal
from rotax.training.phase import Examples, Phase
from rotax.training.settings import System
from rotax.workdir import provenance, redo
from rotax.workdir.identity import Identity, Run, as_asked, same_code
from rotax.workdir.mirror import Mirror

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

    `run` is the run's record, and `kin` are the stored records with the same images and seed. It lists the stages
    in `used`, and in the run's plan.json as each begins.
    """

    system: System
    seed: int
    workdir: Path | None = None
    mirror: Mirror | None = None
    run: Run = dataclasses.field(default_factory=dict)
    kin: Sequence[Run] = ()
    set_aside: Path | None = None  # In a redo, it takes the stages whose code has changed.
    used: list[dict[str, str]] = dataclasses.field(default_factory=list)
    stale: bool = False  # It has used a stage whose code has changed.
    lowered: dict[str, int] = dataclasses.field(default_factory=dict)  # The settings that a stage could not afford.

    def _has_same_code(self, stored: Run, stage: dict[str, str], identity: Identity) -> bool:
        is_same_program = bool(identity.program) and stage.get("program") == identity.program
        return identity.is_of_the_estimate or is_same_program or same_code(stored, self.run)

    def place(self, phase: str, identity: Identity, role: str = "") -> str:
        """The folder that a kindred run had for this stage, or else one that is named by its identity."""
        prefix, role = f"stages/{phase.replace(' ', '_')}-", role or phase
        wanted = identity.reads(dict(identity.settings))
        turn = sum(stage["name"] == role for stage in self.used)  # A role such as stage II may come several times.
        for stored in self.kin:
            for stage in [stage for stage in stored["stages"] if stage["name"] == role][turn : turn + 1]:
                is_alike = stage["dir"].startswith(prefix) and identity.reads(as_asked(stored)) == wanted
                if is_alike and self._has_same_code(stored, stage, identity):
                    return stage["dir"]
        return prefix + digest(phase, wanted, identity.inputs, identity.code, self.seed)

    def _pull(self, place: str) -> None:
        if self.mirror:
            self.mirror.pull(lambda file: file.startswith(f"{place}/"))

    def holds(self, place: str) -> bool:
        """Whether that stage has begun, here or in the mirror."""
        self._pull(place)
        return self.workdir is not None and (self.workdir / place).exists()

    @contextlib.contextmanager
    def stage(self, phase: str, identity: Identity, role: str = "", place: str = "") -> Iterator[Journal]:
        """Holds a stage's folder."""
        place = place or self.place(phase, identity, role)
        program = {"program": identity.program} if identity.program else {}
        self.used.append({"name": role or phase, "dir": place} | program)
        notes = {"phase": phase, "seed": self.seed, "identity": identity.reads(dict(identity.settings))}
        if self.run and self.workdir:
            notes["run"] = self.run | {"stages": self.used}
            write_json(self.workdir / self.run["dir"] / "plan.json", notes["run"])
        folder = self.workdir and self.workdir / place
        with exclusive(folder):
            self._pull(place)
            if folder:
                code = provenance.code_of_stages() if identity.is_of_the_estimate else provenance.own_code()
                self._check_code(folder, code)
            seconds = max(CHECKPOINTS_PER_PUSH * self.system.checkpoint_seconds, 1)
            with _pushing(self.mirror, seconds) if self.mirror else contextlib.nullcontext():
                yield Journal(folder, notes)

    def remembered(self, compute: Callable[[], Arrays], like: Arrays) -> Arrays:
        """Arrays that follow from the latest stage, shaped `like` those given. All hosts get the first one's.

        They are computed once and kept. Computed again they could differ by a bit, and a resumed training would
        then go on under another mask.
        """
        file = self.workdir and self.workdir / self.used[-1]["dir"] / "estimate.safetensors"
        if devices.as_on_first_host(np.array(file is not None and file.exists())):
            return devices.as_on_first_host(safetensors.numpy.load_file(file) if file else like)
        arrays = devices.as_on_first_host(compute())
        if file:
            contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
            write_bytes(file, safetensors.numpy.save(contiguous))
        return arrays

    def _check_code(self, folder: Path, code: provenance.Code) -> None:
        if self.set_aside and provenance.changes(folder, code):
            redo.set_aside(folder, self.set_aside)
        if not (folder / "checkpoints").exists():
            provenance.record(folder, code)
        elif changes := provenance.changes(folder, code):
            self.stale = True
            warn(f"The stored stage {folder.name} was trained by other code ({changes}). --redo trains it again.")

    def train(
        self, phases: Sequence[Phase], examples: Examples, identity: Identity, role: str = "", place: str = ""
    ) -> Variables:
        """Runs or resumes each phase in turn, and returns the last one's variables."""
        variables: Variables = {}
        for phase in phases:
            with self.stage(phase.name, identity, role, place) as journal:
                variables = loop.train(phase, examples, self.seed, self.system, journal, variables)
        return variables
