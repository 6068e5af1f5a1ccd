"""What makes two pieces of stored work the same: the images that they read, their settings, and a plug-in's code.

No default and no floating-point result is part of it. A folder is named by a digest of its identity, but is found
by its record, so that work stays known when a later release gains or changes a key.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from rotax.config.keys import KEYS, LEARNING_SECTIONS, NAMELESS, Role, Settings, role_of, without
from rotax.config.resolution import Resolution, recipe
from rotax.config.usage import PLUGIN_READS, read_by_stage_one, read_by_stages, unused
from rotax.methods.registry import METHODS, Entry
from rotax.system.digests import digest
from rotax.workdir.results import Run

# A table is made without the plug-in, which may then have read any key of a method.
_ANY_PLUGIN = Entry({}, PLUGIN_READS, build=NotImplemented, takes_any_set=True, plugin="any")
_LENGTHS = ("train.epochs", "train.steps")


def _method(settings: Mapping[str, Any]) -> Entry:
    method = METHODS.get(settings["method.name"])
    return _ANY_PLUGIN if method is None or method.plugin else method


def used(settings: Settings) -> Settings:
    """Those that a run reads."""
    never_read = unused(settings, _method(settings)).keys() & KEYS.keys()  # Nothing is known of a later release's.
    never_read |= {key for key in settings if key.endswith(_LENGTHS) and not settings[key]}
    return {key: value for key, value in settings.items() if key not in never_read}


def method_departures(run: Run) -> list[str]:
    """How its recipe differs from the published one, as "key=value". A table shows the user's own changes apart."""
    settings = run["config"]
    if _method(settings).plugin:
        return []
    published = recipe(settings, "published")
    of_recipe = [key for key in used(settings) if role_of(key) is Role.TUNES and key not in run["overrides"]]
    return [f"{key}={settings[key]}" for key in of_recipe if settings[key] != published.get(key)]


def _of_any_stage(settings: Settings) -> Settings:
    keys = ["system.precision", *(["patches.size", "patches.count"] if settings["patches.size"] else [])]
    return {key: settings[key] for key in keys}


def of_stage_one(settings: Settings) -> Settings:
    """Under a method's own keys, so that a plain stage I and the method `simclr` are one training."""
    own = {key: settings[f"stage1.{key}"] for key in read_by_stage_one(settings)}
    if "stage2.cross_fit_below" in read_by_stages(settings) and settings["stage2.cross_fit_below"]:
        own["stage2.cross_fit_below"] = settings["stage2.cross_fit_below"]
    return without(own, Role.LOCATES) | _of_any_stage(settings)


def of_stage_two(settings: Settings) -> Settings:
    return without({key: settings[key] for key in read_by_stages(settings)}, Role.LOCATES) | _of_any_stage(settings)


def of_training(settings: Settings) -> Settings:
    """Of stage III. It reads a mask, and so is known by all that the mask follows from."""
    method = _method(settings)
    never_read = unused(settings | {"score.detector": "own", "eval.by_rai": False}, method)
    keys = {key for key in settings if key.startswith(LEARNING_SECTIONS)}
    if method.plugin:
        keys |= {"method.name", *(settings.keys() - KEYS.keys())}
    if settings["stage2.transformations"] != "rotation":
        keys.add("stage2.transformations")
    if settings["method.rotation_aware"]:
        keys |= read_by_stages(settings) | {"method.mask_negatives"}
    return without({key: settings[key] for key in keys - never_read.keys()}, Role.LOCATES) | _of_any_stage(settings)


def of_probe(settings: Settings) -> Settings:
    return of_training(settings) | {"method.name": settings["method.name"]}


class Identity(NamedTuple):
    """Of a stage, besides its seed."""

    reads: Callable[[Settings], Settings]  # Which of the settings decide it: `of_stage_one` or its like.
    settings: Mapping[str, Any]
    inputs: Sequence[object]  # Digests of the images, labels and weights that the user gave.
    code: str = ""  # Of the plug-in that trains it.
    program: str = ""  # Of what that code computes in training, which most edits to its score leave as it is.

    @property
    def is_of_the_estimate(self) -> bool:
        return self.reads in (of_stage_one, of_stage_two)


def as_asked(run: Run) -> Settings:
    """A record's `config` is what ran. `asked` has the few settings that were lowered on the way."""
    return run["config"] | run.get("asked", {})


def of_run(run: Run) -> str:
    """A digest of all that a run reads, but for its code."""
    settings = without(used(as_asked(run)), *NAMELESS)
    return digest(settings, run.get("normal_class"), run["seed"], run.get("data_fingerprint"), run.get("weights"))


def same_inputs(stored: Run, run: Run) -> bool:
    is_unknown = stored["labelled_fingerprint"] is None
    has_same_labels = is_unknown or stored["labelled_fingerprint"] == run["labelled_fingerprint"]
    return has_same_labels and all(stored.get(name) == run[name] for name in ("seed", "data_fingerprint", "weights"))


def same_code(stored: Run, run: Run) -> bool:
    """By the files that the plug-in imports now. A record may list more."""
    files = run.get("plugin_code", {})
    return files.items() <= stored.get("plugin_code", {}).items() if files else stored["code"] == run["code"]


def twins(run: Run, stored: Sequence[Run]) -> list[Run]:
    """The stored runs that differ from it in their code at most."""
    return [other for other in stored if same_inputs(other, run) and of_run(other) == of_run(run)]


def left_unfinished(command: Resolution, run: Run, stored: Sequence[Run]) -> Run | None:
    """The stored run that the command began under an earlier recipe: it has what the command chooses, and no more."""
    defining = {key for key in command.settings if role_of(key) is Role.DEFINES} - {"system.precision"}
    for other in stored:
        chosen = defining | {"eval.viewpoints"} | command.chosen | other["overrides"].keys()
        differing = [key for key in chosen if other["config"].get(key) != command.settings.get(key)]
        is_of_command = all(role_of(key) in NAMELESS for key in differing)
        if "metrics" not in other and is_of_command and same_inputs(other, run) and same_code(other, run):
            return other
    return None
