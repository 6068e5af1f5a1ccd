"""The settings that a recorded run read, whichever release or plug-in made it."""

from collections.abc import Mapping
from typing import Any

from rotax.config.catalogue import METHODS
from rotax.config.keys import DEFAULTS, Settings, flatten
from rotax.config.usage import read_by_stages, unused
from rotax.networks.encoders import ENCODERS


def used_config(run: Mapping[str, Any]) -> Settings:
    """Keys that came after the run's release take their defaults."""
    config = DEFAULTS | {"task": run["task"], "method.name": run["method"]}
    config |= flatten(run.get("config", {})) | flatten(run.get("overrides", {}))
    if config["method.name"] in METHODS and "plugin" not in run:
        never_read = set(unused(config))
    else:
        # A table is made without the plug-in, so it may have read any key of a method, the set of transformations too.
        of_stages = {key for key in config if key.startswith(("stage1.", "stage2."))}
        never_read = of_stages - read_by_stages(config) - {"stage2.transformations"}
        encoder = ENCODERS.get(config["network.name"])
        if encoder and "stem" not in encoder.reads:
            never_read.add("network.stem")
    never_read &= DEFAULTS.keys()  # Nothing is known of a later release's keys.
    never_read |= {key for key in config if key.endswith(("train.epochs", "train.steps")) and not config[key]}
    return {key: value for key, value in config.items() if key not in never_read}
