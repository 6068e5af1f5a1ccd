"""The settings that work runs under: those that it began with, or else today's in the fastest precision."""

from collections.abc import Callable

from rotax.config.keys import NAMELESS, Settings, without
from rotax.config.planning import on_this_hardware, stored_plan
from rotax.plan import Plan
from rotax.system.progress import say
from rotax.training.devices import json_as_on_first_host

PRECISIONS = ("float32", "bfloat16")


def as_begun(plan: Plan, has_begun: Callable[[Plan], object], earlier: Settings | None = None) -> Plan:
    """`on_this_hardware`, unless the work has begun only in the other precision, or only under `earlier` settings."""
    fastest = on_this_hardware(plan)
    changes = [{}, *({"system.precision": name} for name in PRECISIONS if plan.system.precision == "auto")]
    changes += [without(earlier, *NAMELESS)] if earlier else []
    kept = next((change for change in changes if has_begun(stored_plan({**fastest.settings, **change}))), {})
    of_first_host = json_as_on_first_host(kept)  # No other sees the workdir.
    kept = {key: value for key, value in of_first_host.items() if value != fastest.settings[key]}
    if kept:
        say(f"This work keeps to what it began with: {', '.join(f'{key}={value}' for key, value in kept.items())}.")
    return stored_plan({**fastest.settings, **kept})
