"""A recipe may improve while a run lies half trained. The command that began the run still finishes it."""

from collections.abc import Sequence

import jax

from rotax.config.keys import Role, Settings, role_of
from rotax.config.resolution import Resolution
from rotax.workdir.identity import Run, same_code, same_inputs

_OF_THIS_MACHINE = (Role.SELECTS, Role.LOCATES, Role.HARDWARE)


def _is_of_command(stored: Run, resolution: Resolution) -> bool:
    """Whether it has what the command chooses, and nothing else but what its recipe gave it."""
    settings = resolution.settings
    defining = {key for key in settings if role_of(key) is Role.DEFINES and key != "system.precision"}
    compared = defining | {"eval.viewpoints"} | resolution.chosen | stored["overrides"].keys()
    return all(
        stored["config"].get(key) == settings.get(key) for key in compared if role_of(key) not in _OF_THIS_MACHINE
    )


def left_unfinished(resolution: Resolution, record: Run, stored: Sequence[Run]) -> Run | None:
    """The stored run that this command began. Of several hosts only the first sees the workdir, so they find none."""
    if jax.process_count() > 1:
        return None
    unfinished = [run for run in stored if "metrics" not in run and same_inputs(run, record) and same_code(run, record)]
    return next((run for run in unfinished if _is_of_command(run, resolution)), None)


def settings_to_finish(stored: Run, resolution: Resolution) -> Settings:
    here = {key: value for key, value in resolution.settings.items() if role_of(key) in _OF_THIS_MACHINE}
    return stored["config"] | here
