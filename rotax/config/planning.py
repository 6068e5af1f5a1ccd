"""From settings by dotted key to the typed `Plan`."""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar

import jax
import numpy as np

from rotax.config.keys import Settings, parse_seeds, section
from rotax.config.resolution import Layer, merge, recipe, resolve
from rotax.config.usage import OF_OWN_SCORE, estimates, masks_negatives, unused
from rotax.errors import UserError
from rotax.methods.method import Learning, LossSettings, MethodSettings
from rotax.methods.registry import METHODS
from rotax.networks.encoders import NetworkSettings
from rotax.plan import DataSettings, Estimation, Evaluation, Plan, StageTwoSettings
from rotax.scoring.patch_maps import Patches
from rotax.scoring.scorer import ScoreSettings
from rotax.system.process import check_not_forked
from rotax.system.progress import warn
from rotax.training import devices
from rotax.training.settings import Optimisation, System
from rotax.transforms.views import Augmentation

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
    return MethodSettings(
        **vars(learning),
        name=name,
        score=_typed(ScoreSettings, settings, "score"),
        options=options,
        transformations=settings["stage2.transformations"] if METHODS[name].takes_any_set else "rotation",
        code=METHODS[name].code,
    )


def _estimation(settings: Settings) -> Estimation:
    return Estimation(
        source=settings["method.mask_source"],
        pretraining=settings["stage1.method"],
        judges_negatives=masks_negatives(settings) and settings["method.mask_negatives"],
        stage_one=_learning(section(settings, "stage1.")),
        stage_two=_typed(StageTwoSettings, settings, "stage2"),
        settings=settings,
    )


def plan_of(settings: Settings) -> Plan:
    """For complete settings."""
    return Plan(
        task=settings["task"],
        budget=settings["budget"],
        seeds=tuple(parse_seeds(settings["seeds"])),
        data=_typed(DataSettings, settings, "data"),
        patches=_typed(Patches, settings, "patches"),
        estimation=_estimation(settings) if estimates(settings) else None,
        use_mask=settings["method.rotation_aware"],
        method=_method(settings),
        evaluation=_typed(Evaluation, settings, "eval"),
        system=_typed(System, settings, "system"),
        settings=settings,
    )


def with_precision(plan: Plan, precision: str) -> Plan:
    """The plan once the hardware is known, so that its record and its names hold the precision that is used."""
    settings = dict(plan.settings)
    trains = "system.precision" not in unused(settings)
    return plan_of(settings | {"system.precision": precision if trains else "float32"})


def on_this_hardware(plan: Plan) -> Plan:
    """With the precision settled. Hosts with unlike hardware follow the first."""
    check_not_forked()
    if plan.system.precision != "auto":
        return with_precision(plan, plan.system.precision)
    gains = devices.trains_faster_in_bfloat16(jax.local_devices()[0])
    return with_precision(plan, "bfloat16" if devices.as_on_first_host(np.array(gains)) else "float32")


def with_published_score(plan: Plan) -> Plan:
    """The same training, scored as the method's paper does: with its neighbours and its test views."""
    published = recipe(dict(plan.settings), "published")
    return plan_of({**plan.settings, "score.detector": "own"} | {key: published[key] for key in OF_OWN_SCORE})


def stored_plan(stored: Mapping[str, Any]) -> Plan:
    """For the upgraded settings of a record or a model file. No recipe applies, since it may have changed since."""
    return plan_of(merge([Layer("stored", dict(stored))])[0])


def make_plan(*choices: Settings) -> Plan:
    """For settings that are chosen in Python, over the recipes that they call for."""
    resolution = resolve([Layer("argument", chosen) for chosen in choices])
    for warning in resolution.ignored.values():
        warn(warning)
    return plan_of(resolution.settings)
