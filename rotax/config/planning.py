"""From settings by dotted key to the typed `Plan`, with the identities that name its stored work."""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar

from rotax.config.budgets import Layer
from rotax.config.catalogue import METHODS
from rotax.config.keys import (
    DEFAULTS,
    LEARNING_SECTIONS,
    Role,
    Settings,
    parse_seeds,
    parse_viewpoints,
    section,
    without,
)
from rotax.config.resolution import Resolution, merge, resolve
from rotax.config.usage import estimates, masks_negatives, unused
from rotax.errors import UserError
from rotax.methods.settings import Learning, LossSettings, MethodSettings
from rotax.networks.settings import NetworkSettings
from rotax.plan import DataSettings, Estimation, Evaluation, Plan, StageTwoSettings
from rotax.scoring.settings import Patches, ScoreSettings
from rotax.system.progress import say, warn
from rotax.training.settings import Optimisation, System
from rotax.transforms.settings import Augmentation

Section = TypeVar("Section")


def _typed(kind: type[Section], settings: Settings, prefix: str) -> Section:
    """A dataclass whose fields are the keys under `prefix`."""
    names = [field.name for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
    return kind(**{name: settings[f"{prefix}.{name}"] for name in names})


def _learning(settings: Settings) -> Learning:
    return Learning(
        network=_typed(NetworkSettings, settings, "network"),
        augment=_typed(Augmentation, settings, "augment"),
        train=_typed(Optimisation, settings, "train"),
        loss=_typed(LossSettings, settings, "train"),
    )


def _method(settings: Settings) -> MethodSettings:
    name, learning = settings["method.name"], _learning(settings)
    kind = METHODS[name].options
    try:
        options = kind and _typed(kind, settings, "method")
    except ValueError as error:  # A plug-in may check its hyperparameters in __post_init__.
        raise UserError(f"{name} refuses its settings: {error}") from error
    score = _typed(ScoreSettings, settings, "score")
    transformations = settings["stage2.transformations"] if METHODS[name].takes_any_set else "rotation"
    return MethodSettings(
        **vars(learning),
        name=name,
        score=score,
        options=options,
        transformations=transformations,
    )


def _changed(settings: Settings, *prefixes: str) -> Settings:
    """The settings under `prefixes` that differ from the defaults.

    A plug-in can edit its own, so they always count.
    """
    under_prefixes = [key for key in settings if key.startswith(prefixes)]
    return {key: settings[key] for key in under_prefixes if settings[key] != DEFAULTS.get(key)}


def _training_identity(settings: Settings) -> Settings:
    identity = _changed(settings, *LEARNING_SECTIONS, "system.precision", "stage2.transformations")
    entry = METHODS[settings["method.name"]]
    if entry.plugin:
        identity |= {key: settings[key] for key in ("method.name", *entry.option_keys)}
    return identity


def _estimation(settings: Settings, naming: Settings) -> Estimation:
    stage_one_naming = section(naming, "stage1.") | {"system.precision": naming["system.precision"]}
    stage_two_identity = _changed(naming, "stage2.", "stage1.augment.")
    stage_two_identity.pop("stage2.cross_fit_below", None)  # Where it acts, the halves' own images name the stages.
    return Estimation(
        source=settings["method.mask_source"],
        pretraining=settings["stage1.method"],
        judges_negatives=masks_negatives(settings) and settings["method.mask_negatives"],
        stage_one=_learning(section(settings, "stage1.")),
        stage_two=_typed(StageTwoSettings, settings, "stage2"),
        stage_one_identity=_changed(stage_one_naming, *LEARNING_SECTIONS, "system.precision"),
        stage_two_identity=stage_two_identity,
    )


def plan_of(settings: Settings, naming: Settings | None = None) -> Plan:
    """For complete settings. Stored work is named by `naming`, which is by default the settings themselves."""
    if naming is None:
        # float32 adds nothing to a name, so that work stored under "auto" on a CPU keeps the name that it has.
        is_float32 = settings["system.precision"] == "float32"
        naming = settings | {"system.precision": "auto"} if is_float32 else settings
    if "stage2.cross_fit_below" in unused(settings):
        # Every short recipe gained it after release 0.1.0, and the runs that never read it must keep their names.
        naming = naming | {"stage2.cross_fit_below": DEFAULTS["stage2.cross_fit_below"]}
    viewpoints = tuple(parse_viewpoints(settings["eval.viewpoints"]))
    return Plan(
        task=settings["task"],
        budget=settings["budget"],
        seeds=tuple(parse_seeds(settings["seeds"])),
        data=_typed(DataSettings, settings, "data"),
        patches=_typed(Patches, settings, "patches"),
        estimation=_estimation(settings, naming) if estimates(settings) else None,
        use_mask=settings["method.rotation_aware"],
        method=_method(settings),
        evaluation=Evaluation(viewpoints, settings["eval.by_rai"], settings["eval.trajectory"]),
        system=_typed(System, settings, "system"),
        training_identity=_training_identity(naming),
        run_identity=without(_changed(naming, ""), Role.SELECTS, Role.LOCATES, Role.HARDWARE),
        settings=settings,
    )


def with_precision(plan: Plan, precision: str) -> Plan:
    """The plan once the hardware is known, so that its record and its names hold the precision that is used."""
    settings = dict(plan.settings)
    trains = "system.precision" not in unused(settings)
    return plan_of(settings | {"system.precision": precision if trains else "float32"})


def stored_plan(stored: Mapping[str, Any]) -> Plan:
    """For the settings in a record or a model file. No recipe applies, since it may have changed since."""
    method = stored.get("method.name", DEFAULTS["method.name"])
    return plan_of(merge(method, [Layer("stored", dict(stored))])[0])


def warn_of_ignored(resolution: Resolution) -> None:
    for key, why in resolution.ignored.items():
        warn(f"{key}={resolution.as_chosen[key]} has no effect, and is left out: {why}.")
    for key, origin in resolution.brought.items():
        say(f"This run has {key}={resolution.settings[key]}, {origin}.")


def make_plan(*choices: Settings) -> Plan:
    """For settings that are chosen in Python, over the recipes that they call for."""
    resolution = resolve([Layer("argument", chosen) for chosen in choices])
    warn_of_ignored(resolution)
    return plan_of(resolution.settings)
