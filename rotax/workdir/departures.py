"""What a run's recipe changes in its method, besides the length of training, in words for tables."""

from collections.abc import Mapping
from typing import Any

from rotax.config.keys import DEFAULTS

_IN_WORDS = {
    "network.name=equivariant": "equivariant network",
    "augment.before_rotation=True": "cropped before rotating",
    "score.detector=layout": "layout score",
    "score.detector=adaptive": "adaptive score",
    "score.detector=margin": "margin score",
    "stage1.network.name=equivariant": "equivariant stage I",
    "stage2.features=layout": "stage II on layouts",
    "stage2.whiten=True": "whitening in stage II",
}
_UNLESS_DEFAULT = {
    "train.rotation_weight": "rotation head",
    "train.negative_weight": "small crops and further negatives",
    "train.contrast_weight": "contrast x {}",
    "train.shift_weight": "shift loss x {}",
    "network.head_grid": "heads on a {0} x {0} map",
    "augment.tilt": "tilts of up to {:g} degrees",
    "stage1.train.rotation_weight": "rotation head in stage I",
    "stage2.cross_fit_below": "stages I and II cross-fitted under {} images",
}


def method_departures(run: Mapping[str, Any]) -> list[str]:
    """Stages that did not run are left out. So are settings that the user changed, which a table shows by key."""
    config, overrides = run.get("config", {}), run.get("overrides", {})
    first_stages = run.get("rotation_aware") or run["task"] == "transformations" or config.get("eval.by_rai")
    source = config.get("method.mask_source", "estimator")
    ran = {
        "stage1": first_stages and source != "truth",  # PNDA's sampler takes stage I's settings.
        "stage2": first_stages and source == "estimator",
        "score": run["task"] == "one_class",
    }
    departures = []
    for key, value in sorted(config.items(), key=lambda item: item[0].startswith("stage")):
        section = key.partition(".")[0]
        if not ran.get(section, run["task"] != "transformations") or key in overrides:
            continue
        if f"{key}={value}" in _IN_WORDS:
            departures.append(_IN_WORDS[f"{key}={value}"])
        elif key in _UNLESS_DEFAULT and value != DEFAULTS[key]:
            departures.append(_UNLESS_DEFAULT[key].format(value))
    return departures
