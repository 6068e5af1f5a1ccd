"""What a phase leaves in its stage folder as it trains: checkpoints, TensorBoard events and a loss history."""

import contextlib
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from rotax.system.files import write_json
from rotax.system.progress import say
from rotax.training.phase import Phase
from rotax.training.step import State

_described: weakref.WeakSet[Phase] = weakref.WeakSet()


class Journal:
    """With no folder it keeps nothing, and spares `rotax fit` and `rotax score` the seconds of importing Orbax."""

    def __init__(
        self, folder: Path | None, description: dict[str, Any], after_saving: Callable[[], None] = lambda: None
    ) -> None:
        self.folder, self._description, self.after_saving = folder, description, after_saving
        self._history: list[dict[str, float]] = []
        self._logged = 0

    def resume(self, fresh: State) -> State:
        """The newest checkpoint, or `fresh` if there is none."""
        if self.folder is None:
            return fresh
        from rotax.training import checkpoints

        if not (steps := checkpoints.saved_steps(self.folder)):
            return fresh
        state, notes = checkpoints.restore(self.folder, steps[-1], fresh)
        self._history, self._logged = notes["history"], len(notes["history"])
        if steps[-1] < notes["total_steps"]:
            say(f"Resuming {self.folder.name} from step {steps[-1]}.")
        return state

    def describe(self, phase: Phase, state: State) -> None:
        """Logs a phase's parameters, once for all its classes and seeds."""
        if self.folder is None or phase in _described:
            return
        from clu import parameter_overview

        _described.add(phase)
        table = parameter_overview.get_parameter_overview(state.variables["params"], include_stats=False)
        say(f"The parameters of {phase.name}:\n{table}")

    def profiling(self) -> contextlib.AbstractContextManager[None]:
        if self.folder is None:
            return contextlib.nullcontext()
        say(f"Writing a trace of the next steps to {self.folder / 'profile'}")
        return jax.profiler.trace(self.folder / "profile", create_perfetto_trace=True)

    def record(self, step: int, metrics: dict[str, float]) -> None:
        self._history.append({"step": step, **metrics})

    def save(self, state: State, total_steps: int, kept_steps: set[int]) -> None:
        if self.folder is None:
            return
        from tensorboardX import SummaryWriter

        from rotax.training import checkpoints

        # The history goes first: a stage counts as finished once its last checkpoint is there.
        write_json(self.folder / "history.json", self._history)
        with SummaryWriter(str((self.folder / "events").absolute()), filename_suffix=f".{state.step}") as events:
            for row in self._history[self._logged :]:
                for name in row.keys() - {"step"}:
                    events.add_scalar(name, row[name], row["step"])
        self._logged = len(self._history)
        notes = self._description | {"total_steps": total_steps, "history": self._history}
        checkpoints.save(self.folder, state, notes, kept_steps)
        self.after_saving()
