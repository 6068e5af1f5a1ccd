"""How long a phase trains and with which optimiser, and on what hardware."""

import dataclasses

from rotax.system.keys import Role, key, one_of


@dataclasses.dataclass(frozen=True)
class Optimisation:
    epochs: float = 0.0  # The length of training, unless `steps` gives it.
    steps: int = key(0, high=2**31 - 1)
    batch_size: int = key(128, low=2)  # Source images, over all devices.
    optimizer: str = one_of("sgd", "nesterov", "lars", "adam", "adamw", "muon", "normalised_muon")
    learning_rate: float = key(0.1, low=1e-12)
    schedule: str = one_of("cosine", "linear", "constant", "step", "late_step", "three_steps")
    warmup: float = key(0.0, high=0.99)  # As a share of the steps.
    momentum: float = key(0.9, high=0.999)
    weight_decay: float = 0.0
    snapshots: int = key(2, low=1, high=1000)  # Evenly spaced checkpoints that are kept.


@dataclasses.dataclass(frozen=True)
class System:
    platform: str = one_of("auto", "cpu", "gpu", "tpu", role=Role.HARDWARE)
    devices: int = key(0, role=Role.HARDWARE)  # The most to use; 0 is all.
    precision: str = one_of("auto", "float32", "bfloat16", role=Role.DEFINES)  # An unsettled "auto" is float32.
    checkpoint_seconds: float = key(60.0, role=Role.HARDWARE)
    hosts: int = key(1, low=1, role=Role.HARDWARE)
    host_index: int = key(0, role=Role.HARDWARE)
    coordinator: str = key("", role=Role.HARDWARE)
    host_timeout: int = key(300, low=1, role=Role.HARDWARE)
    detect_cluster: bool = key(False, role=Role.HARDWARE)
    mirror: str = key("", role=Role.HARDWARE)
    rematerialise: bool = key(False, role=Role.HARDWARE)
    profile: bool = key(False, role=Role.HARDWARE)
