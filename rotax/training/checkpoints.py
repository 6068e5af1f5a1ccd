"""Orbax checkpoints of one phase, in `<stage>/checkpoints/<step>`.

The state is replicated, so host 0 saves it as plain arrays, and any number of devices can read it back.
"""

import json
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from orbax.checkpoint import checkpoint_managers as policies

from rotax.errors import RunError, UserError
from rotax.networks.layers import Variables
from rotax.training.step import State

FORMAT = 1


def _this_host_only() -> ocp.options.MultiprocessingOptions:
    host = jax.process_index()
    return ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})


def saved_steps(stage: Path) -> list[int]:
    """Orbax gives a folder its bare number only once it is complete."""
    return sorted(int(path.name) for path in (stage / "checkpoints").glob("*") if path.name.isdecimal())


def save(stage: Path, state: State, notes: dict[str, Any], kept_steps: set[int]) -> None:
    """Saves the state with JSON notes, then drops older checkpoints but for the newest two and `kept_steps`."""
    folder = (stage / "checkpoints").absolute()
    arrays = {"variables": state.variables}
    if leaves := jax.tree.leaves(state.optimizer):
        arrays["optimizer"] = {f"{index:05}": leaf for index, leaf in enumerate(leaves)}
    options = ocp.CheckpointManagerOptions(
        preservation_policy=policies.AnyPreservationPolicy([policies.LatestN(2), policies.CustomSteps(kept_steps)]),
        cleanup_tmp_directories=True,
        enable_async_checkpointing=False,
        create=False,
        multiprocessing_options=_this_host_only(),
    )
    items = {"state": ocp.args.PyTreeSave(arrays), "notes": ocp.args.JsonSave({"format": FORMAT} | notes)}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with ocp.CheckpointManager(folder, options=options) as manager:
            manager.save(int(state.step), args=ocp.args.Composite(**items), force=True)
    except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
        raise RunError(
            f"Could not save a checkpoint in {folder}: {str(error)[:300]}. Earlier checkpoints are intact; "
            "free some space and run the same command again."
        ) from error


def read(stage: Path, step: int) -> tuple[Variables, list[np.ndarray], dict[str, Any]]:
    """The variables, the optimiser's arrays and the notes. It writes nothing."""
    folder = (stage / "checkpoints" / str(step)).absolute()
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=_this_host_only())
    try:
        notes = json.loads((folder / "notes" / "metadata").read_text())
        arrays = ocp.Checkpointer(handler, multiprocessing_options=_this_host_only()).restore(folder / "state")
    except Exception as error:  # Orbax raises a bare Exception for a damaged array.
        raise UserError(
            f"The checkpoint {folder} is damaged. Delete that folder to fall back on an earlier one."
        ) from error
    if notes["format"] > FORMAT:
        raise UserError(f"The checkpoint {folder} is from a newer rotax. Upgrade rotax to read it.")
    return arrays["variables"], [leaf for _, leaf in sorted(arrays.get("optimizer", {}).items())], notes
