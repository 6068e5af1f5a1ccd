"""From the arguments of a `Detector` to its plan."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from rotax.config.planning import make_plan
from rotax.errors import UserError
from rotax.methods.registry import entry
from rotax.networks.encoders import PRETRAINED
from rotax.plan import Plan
from rotax.scoring.scorer import INVARIANCES
from rotax.system.arguments import check_choice, check_image_size, check_rate
from rotax.system.progress import warn


@dataclasses.dataclass(eq=False, repr=False)
class Options:
    """The arguments of a `Detector`, which says what each means."""

    encoder: str = "dinov2-small"
    _: dataclasses.KW_ONLY
    method: str = "auto"
    image_size: int | None = None
    weights: str | os.PathLike[str] | None = None
    false_alarm_rate: float = 0.05
    invariance: str | None = None
    budget: str = "cpu"
    rotation_aware: bool = False
    seed: int = 0
    options: Mapping[str, Any] | None = None
    drop_suspects: bool = True
    precision: str | None = None
    region: Any = None


def takes_encoder(method: str) -> bool:
    """Whether it runs on a pretrained encoder. Any other method brings its own network."""
    return set(entry(method).networks) <= set(PRETRAINED)


def check_options(given: Options) -> None:
    check_choice("encoder", given.encoder, PRETRAINED)
    check_image_size(given.image_size)
    check_choice("invariance", given.invariance or "auto", ("auto", *INVARIANCES))
    check_choice("precision", given.precision or "float32", ("float32", "bfloat16"))
    check_rate(given.false_alarm_rate)
    known = [key.removeprefix("method.") for key in entry(given.method).option_defaults]
    for name in given.options or ():
        if name not in known:
            raise UserError(f"{given.method} has no option {name!r}. It has: {', '.join(known) or 'none'}.")
    if takes_encoder(given.method) and given.budget != Options.budget:
        warn(f"budget={given.budget} has no effect: {given.method} trains nothing.")
    if not takes_encoder(given.method) and given.encoder != Options.encoder:
        warn(f"encoder={given.encoder} has no effect, and is left out: {given.method} brings its own network.")


def detector_plan(given: Options, side: int, search: str = "none", transformations: str = "rotation") -> Plan:
    """A `side` of 0 is the pretrained encoder's usual one."""
    settings = {
        "data.name": "folder",
        "budget": given.budget,
        "seeds": given.seed,
        "method.name": given.method,
        "method.rotation_aware": given.rotation_aware,
        "stage2.transformations": transformations,
        "network.weights": os.fspath(given.weights or ""),
        "score.search": search,
    }
    if takes_encoder(given.method):
        precision = given.precision or "float32"
        network = {"network.name": given.encoder, "network.image_size": side, "network.precision": precision}
    else:
        network = {"data.image_size": side, "system.precision": given.precision or "auto"}
    return make_plan(settings, network, {f"method.{name}": value for name, value in (given.options or {}).items()})
