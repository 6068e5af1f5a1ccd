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


def takes_encoder(method: str) -> bool:
    """Whether it runs on a pretrained encoder. Any other method brings its own network."""
    return set(entry(method).networks) <= set(PRETRAINED)


def _option_settings(method: str, options: Mapping[str, Any]) -> dict[str, Any]:
    known = [key.removeprefix("method.") for key in entry(method).option_defaults]
    for name in options:
        if name not in known:
            raise UserError(f"{method} has no option {name!r}. It has: {', '.join(known) or 'none'}.")
    return {f"method.{name}": value for name, value in options.items()}


def detector_plan(
    *,
    method: str,
    encoder: str,
    weights: str | os.PathLike[str] | None,
    side: int,
    search: str,
    rotation_aware: bool,
    transformations: str,
    budget: str,
    precision: str | None,
    seed: int,
    options: Mapping[str, Any] | None,
) -> Plan:
    """A `side` of 0 is the pretrained encoder's usual one."""
    settings = {
        "data.name": "folder",
        "budget": budget,
        "seeds": seed,
        "method.name": method,
        "method.rotation_aware": rotation_aware,
        "stage2.transformations": transformations,
        "network.weights": os.fspath(weights or ""),
        "score.search": search,
    }
    if takes_encoder(method):
        network = {
            "network.name": encoder,
            "network.image_size": side,
            "network.precision": precision or "float32",
        }
    else:
        network = {"data.image_size": side, "system.precision": precision or "auto"}
    return make_plan(settings, network, _option_settings(method, options or {}))


def with_search(plan: Plan, search: str) -> Plan:
    return dataclasses.replace(plan_of({**plan.settings, "score.search": search}), system=plan.system)
