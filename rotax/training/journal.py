"""What a phase leaves in its stage folder: checkpoints, a log, TensorBoard events and a loss history."""

import contextlib
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

from rotax.networks.layers import Variables
from rotax.system.files import replacing, write_bytes, write_json
from rotax.system.progress import say
from rotax.training.step import State

HISTORY_POINTS = 200


def _write_events(path: Path, rows: list[dict[str, float]]) -> None:
    """For TensorBoard. A `SummaryWriter` would write from a thread, whose errors reach no caller."""
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.proto.summary_pb2 import Summary
    from tensorboardX.record_writer import RecordWriter

    with replacing(path) as scratch, contextlib.closing(RecordWriter(str(scratch))) as records:
        for row in rows:
            values = [Summary.Value(tag=name, simple_value=value) for name, value in row.items() if name != "step"]
            event = Event(wall_time=time.time(), step=int(row["step"]), summary=Summary(value=values))
            records.write(event.SerializeToString())


class Journal:
    """With no folder it keeps nothing, and spares `rotax fit` the seconds of importing Orbax."""

    def __init__(self, folder: Path | None, description: dict[str, Any]) -> None:
        self.folder, self._description = folder, description
        self._history: list[dict[str, float]] = []
        self._logged = 0  # So many points of the history are in TensorBoard's events.
        self._since_last_point: list[tuple[float, ...]] = []

    def resume(self, like: State) -> State | None:
        """The newest checkpoint, which must have the given shapes, or None if there is none."""
        if self.folder is None:
            return None
        from rotax.training import checkpoints

        if not (steps := checkpoints.saved_steps(self.folder)):
            return None
        state, notes = checkpoints.restore(self.folder, steps[-1], like)
        self._history, self._logged = notes["history"], len(notes["history"])
        if steps[-1] < notes["total_steps"]:
            say(f"Resuming {self.folder.name} from step {steps[-1]}.")
        return state

    def describe(self, params: Variables) -> None:
        """Writes the table of the network's parameters to `parameters.log`."""
        if self.folder is None:
            return
        from clu import parameter_overview

        table = parameter_overview.get_parameter_overview(params, include_stats=False)
        write_bytes(self.folder / "parameters.log", f"{table}\n".encode())

    def profiling(self) -> contextlib.AbstractContextManager[None]:
        if self.folder is None:
            return contextlib.nullcontext()
        say(f"Writing a trace of the next steps to {self.folder / 'profile'}")
        return jax.profiler.trace(self.folder / "profile", create_perfetto_trace=True)

    def record(self, metrics: dict[str, np.ndarray], after_step: int, total_steps: int) -> None:
        """Adds the metrics [steps] of a call to the history, whose points are means over intervals of steps."""
        interval = max(total_steps // HISTORY_POINTS, min(total_steps // 20, 10), 1)  # Ten steps smooth a short curve.
        for step, values in enumerate(zip(*metrics.values(), strict=True), after_step + 1):
            self._since_last_point.append(values)
            if step % interval == 0 or step == total_steps:
                means = np.mean(self._since_last_point, axis=0, dtype=float).tolist()
                self._history.append({"step": step, **dict(zip(metrics, means, strict=True))})
                self._since_last_point = []

    def save(self, state: State, total_steps: int, kept_steps: set[int]) -> None:
        if self.folder is None:
            return
        from rotax.training import checkpoints

        # The history goes first: a stage counts as finished once its last checkpoint is there.
        write_json(self.folder / "history.json", self._history)
        _write_events(
            self.folder / "events" / f"events.out.tfevents.{int(state.step):010}", self._history[self._logged :]
        )
        self._logged = len(self._history)
        notes = self._description | {"total_steps": total_steps, "history": self._history}
        checkpoints.save(self.folder, state, notes, kept_steps)
