"""From the arguments of a `Detector` to its plan."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from rotax.config.planning import make_plan, plan_of
from rotax.errors import UserError
from rotax.methods.registry import entry
from rotax.networks.encoders import PRETRAINED
from rotax.plan import Plan


@dataclasses.dataclass(frozen=True)
class Options:
    """The arguments of a `Detector`, which says what each means."""

    encoder: str
    method: str
    image_size: int | None
    weights: str | os.PathLike[str] | None
    false_alarm_rate: float
    invariance: str | None
    budget: str
    rotation_aware: bool
    seed: int
    options: Mapping[str, Any] | None
    drop_suspects: bool
    precision: str | None
    region: Any


def takes_encoder(method: str) -> bool:
    """Whether it runs on a pretrained encoder. Any other method brings its own network."""
    return set(entry(method).networks) <= set(PRETRAINED)


def _option_settings(method: str, options: Mapping[str, Any]) -> dict[str, Any]:
    known = [key.removeprefix("method.") for key in entry(method).option_defaults]
    for name in options:
        if name not in known:
            raise UserError(f"{method} has no option {name!r}. It has: {', '.join(known) or 'none'}.")
    return {f"method.{name}": value for name, value in options.items()}


def detector_plan(options: Options, side: int, search: str, transformations: str, has_mask: bool) -> Plan:
    """A `side` of 0 is the pretrained encoder's usual one."""
    settings = {
        "data.name": "folder",
        "budget": options.budget,
        "seeds": options.seed,
        "method.name": options.method,
        "method.rotation_aware": has_mask or options.rotation_aware,
        "stage2.transformations": transformations,
        "network.weights": os.fspath(options.weights or ""),
        "score.search": search,
    }
    if takes_encoder(options.method):
        precision = options.precision or "float32"
        network = {"network.name": options.encoder, "network.image_size": side, "network.precision": precision}
    else:
        network = {"data.image_size": side, "system.precision": options.precision or "auto"}
    return make_plan(settings, network, _option_settings(options.method, options.options or {}))


def with_search(plan: Plan, search: str) -> Plan:
    return dataclasses.replace(plan_of({**plan.settings, "score.search": search}), system=plan.system)
