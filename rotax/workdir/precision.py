"""The settings that work runs under: those that it began with, or else today's in the fastest precision."""

import json
from collections.abc import Callable

import jax
import numpy as np

from rotax.config.keys import NAMELESS, Settings, without
from rotax.config.planning import stored_plan, with_precision
from rotax.plan import Plan
from rotax.system.process import check_not_forked
from rotax.system.progress import say
from rotax.training.devices import as_on_first_host

PRECISIONS = ("float32", "bfloat16")
FIRST_GPU_WITH_BFLOAT16 = 8  # NVIDIA's compute capability of the A100. A T4 or V100 would only emulate it.


def trains_faster_in_bfloat16(device: jax.Device) -> bool:
    """No CPU does: where one has the instructions, a step was measured to be slower than in float32."""
    if device.platform == "cpu":
        return False
    generation = str(getattr(device, "compute_capability", "")).partition(".")[0]
    return not generation.isdecimal() or int(generation) >= FIRST_GPU_WITH_BFLOAT16


def on_this_hardware(plan: Plan) -> Plan:
    """With the precision settled. Hosts with unlike hardware follow the first."""
    check_not_forked()
    if plan.system.precision != "auto":
        return with_precision(plan, plan.system.precision)
    gains = trains_faster_in_bfloat16(jax.local_devices()[0])
    return with_precision(plan, "bfloat16" if as_on_first_host(np.array(gains)) else "float32")


def as_begun(plan: Plan, has_begun: Callable[[Plan], object], earlier: Settings | None = None) -> Plan:
    """`on_this_hardware`, unless the work has begun only in the other precision, or only under `earlier` settings."""
    fastest = on_this_hardware(plan)
    changes = [{}, *({"system.precision": name} for name in PRECISIONS if plan.system.precision == "auto")]
    changes += [without(earlier, *NAMELESS)] if earlier else []
    kept = next((change for change in changes if has_begun(stored_plan({**fastest.settings, **change}))), {})
    # Only the first host sees the workdir. It sends the others an array, whose size they must know.
    sent = as_on_first_host(np.frombuffer(json.dumps(kept).encode().ljust(2**16), np.uint8))
    kept = {key: value for key, value in json.loads(bytes(sent.tolist())).items() if value != fastest.settings[key]}
    if kept:
        say(f"This work keeps to what it began with: {', '.join(f'{key}={value}' for key, value in kept.items())}.")
    return stored_plan({**fastest.settings, **kept})
