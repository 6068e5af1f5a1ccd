"""What `system.precision=auto` stands for on the hardware at hand."""

import jax
import numpy as np

from rotax import processor
from rotax.config.planning import with_precision
from rotax.plan import Plan
from rotax.process import check_not_forked
from rotax.training.devices import as_on_first_host

FIRST_GPU_WITH_BFLOAT16 = 8  # NVIDIA's compute capability of the A100. A T4 or V100 would only emulate it.


def has_bfloat16(device: jax.Device) -> bool:
    if device.platform == "cpu":
        return processor.multiplies_bfloat16()
    generation = str(getattr(device, "compute_capability", "")).partition(".")[0]
    return not generation.isdecimal() or int(generation) >= FIRST_GPU_WITH_BFLOAT16


def on_this_hardware(plan: Plan) -> Plan:
    """With the precision settled. Hosts with unlike hardware follow the first."""
    check_not_forked()
    if plan.system.precision != "auto":
        return with_precision(plan, plan.system.precision)
    device = jax.local_devices()[0]
    # A smoke run on a CPU is all compiling, so it has nothing to gain.
    gains = has_bfloat16(device) and (device.platform != "cpu" or plan.budget != "smoke")
    return with_precision(plan, "bfloat16" if as_on_first_host(np.array(gains)) else "float32")
