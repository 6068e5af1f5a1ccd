"""Orbax checkpoints of one phase, in `<stage>/checkpoints/<step>`.

Each holds the arrays under `state`, and JSON under `notes`. The state is replicated, so host 0 saves it as plain
arrays, and any number of devices can read it back.
"""

import logging
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from orbax.checkpoint import checkpoint_managers as policies

from rotax.errors import RunError, UserError
from rotax.networks.layers import Variables
from rotax.training.step import State
from rotax.upgrade.checkpoints import stored_optimizer

FORMAT = 2

# Each of Orbax's writer threads logs the traceback of an error that `save` goes on to report.
logging.getLogger("absl").addFilter(lambda record: "_SignalingThread.run() raised" not in str(record.msg))


def _this_host_only() -> ocp.options.MultiprocessingOptions:
    host = jax.process_index()
    return ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})


def saved_steps(stage: Path) -> list[int]:
    """Of the complete checkpoints."""
    folder = (stage / "checkpoints").absolute()
    return sorted(ocp.utils.checkpoint_steps(folder)) if folder.is_dir() else []


def _by_path(tree: Any) -> dict[str, Any]:
    """Each array of a pytree under its path, such as "0.mu.encoder.stem.kernel"."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def save(stage: Path, state: State, notes: dict[str, Any], kept_steps: set[int]) -> None:
    """Saves the state with JSON notes, then drops older checkpoints but for the newest two and `kept_steps`."""
    folder = (stage / "checkpoints").absolute()
    arrays = {"variables": state.variables}
    if optimizer := _by_path(state.optimizer):
        arrays["optimizer"] = optimizer
    kept = policies.AnyPreservationPolicy([policies.LatestN(2), policies.CustomSteps(kept_steps)])
    options = ocp.CheckpointManagerOptions(
        preservation_policy=kept,
        cleanup_tmp_directories=True,
        enable_async_checkpointing=False,
        create=False,
        multiprocessing_options=_this_host_only(),
    )
    notes = {"format": FORMAT, "step": int(state.step)} | notes
    items = {"state": ocp.args.PyTreeSave(arrays), "notes": ocp.args.JsonSave(notes)}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with ocp.CheckpointManager(folder, options=options) as manager:
            manager.save(int(state.step), args=ocp.args.Composite(**items), force=True)
    except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
        cause = str(error).rpartition(": ")[2]  # Before it stand the paths of Orbax's own files.
        is_full = any(words in str(error).lower() for words in ("no space", "quota", "too large", "resource_exhausted"))
        remedy = "Free some space" if is_full else "If this is a mounted bucket, give its URL as the workdir instead"
        raise RunError(
            f"Could not save a checkpoint in {folder}: {cause}. Earlier checkpoints are intact. "
            f"{remedy}, and run the command again."
        ) from error


def read(folder: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arrays and the notes of the checkpoint in that folder. It writes nothing."""
    folder = folder.absolute()

    def item(name: str, handler: ocp.CheckpointHandler) -> Any:
        return ocp.Checkpointer(handler, multiprocessing_options=_this_host_only()).restore(folder / name)

    try:
        notes = item("notes", ocp.JsonCheckpointHandler(multiprocessing_options=_this_host_only()))
        arrays = item("state", ocp.PyTreeCheckpointHandler(multiprocessing_options=_this_host_only()))
    except Exception as error:  # Orbax raises a bare Exception for a damaged array.
        raise UserError(
            f"The checkpoint {folder} is damaged. Delete it, in any mirror too, to fall back on an earlier one."
        ) from error
    if notes["format"] > FORMAT:
        raise UserError(f"The checkpoint {folder} is from a newer rotax. Upgrade rotax to read it.")
    return arrays, notes


def read_variables(stage: Path, step: int) -> Variables:
    return read(stage / "checkpoints" / str(step))[0]["variables"]


def restore(stage: Path, step: int, like: State) -> tuple[State, dict[str, Any]]:
    """The saved state, which must be shaped as `like` is, and its notes."""
    arrays, notes = read(stage / "checkpoints" / str(step))
    wanted = _by_path(like.optimizer)
    saved = stored_optimizer(arrays.get("optimizer", {}), notes["format"], wanted)
    found_shapes = jax.tree.map(np.shape, (arrays["variables"]["params"], saved))
    if found_shapes != jax.tree.map(np.shape, (like.variables["params"], wanted)):
        raise UserError(
            f"The checkpoint in {stage} does not fit the network or the optimiser, whose code must have changed. "
            "Run again with --redo."
        )
    optimizer = jax.tree.unflatten(jax.tree.structure(like.optimizer), [saved[path] for path in wanted])
    return State(np.int32(step), arrays["variables"], optimizer), notes  # type: ignore[arg-type]
