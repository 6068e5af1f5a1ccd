"""How long a phase trains and with which optimiser, and on what hardware."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Optimisation:
    epochs: float  # The length of training, unless `steps` gives it.
    steps: int
    batch_size: int  # Source images, over all devices.
    optimizer: str
    learning_rate: float
    schedule: str
    warmup: float  # As a share of the steps.
    momentum: float
    weight_decay: float
    snapshots: int  # Evenly spaced checkpoints that are kept.


@dataclasses.dataclass(frozen=True)
class System:
    platform: str
    devices: int  # The most to use; 0 is all.
    precision: str  # An "auto" that the hardware has not settled counts as float32.
    checkpoint_seconds: float
    hosts: int
    host_index: int
    coordinator: str
    host_timeout: int
    detect_cluster: bool
    mirror: str
    rematerialise: bool
    profile: bool
