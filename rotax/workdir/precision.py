"""What `system.precision=auto` stands for: that of work which has begun, or else the fastest on this hardware."""

from collections.abc import Callable

import jax
import numpy as np

from rotax.config.planning import with_precision
from rotax.plan import Plan
from rotax.system.process import check_not_forked
from rotax.system.progress import say
from rotax.training.devices import as_on_first_host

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


def as_begun(plan: Plan, has_begun: Callable[[Plan], bool]) -> Plan:
    """`on_this_hardware`, unless the work has begun in the other precision alone, so that it resumes on any machine."""
    fastest = on_this_hardware(plan)
    other = with_precision(plan, "float32" if fastest.system.precision == "bfloat16" else "bfloat16")
    keeps_to_other = plan.system.precision == "auto" and has_begun(other) and not has_begun(fastest)
    if not as_on_first_host(np.array(keeps_to_other)):
        return fastest
    say(f"This work was begun in {other.system.precision}, and keeps to it.")
    return other
