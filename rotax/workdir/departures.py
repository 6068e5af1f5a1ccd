"""What a recorded run changes in its method besides its length, in words for tables."""

from collections.abc import Mapping
from typing import Any

from rotax.config.keys import DEFAULTS
from rotax.workdir.used_settings import used_config

_IN_WORDS = {
    "network.name=equivariant": "equivariant network",
    "network.stem=strided": "small strided network",
    "network.stem=twice_strided": "small strided network",
    "train.optimizer=muon": "Muon",
    "train.optimizer=normalised_muon": "normalised Muon",
    "augment.before_rotation=True": "cropped before rotating",
    "score.detector=layout": "layout score",
    "score.detector=adaptive": "adaptive score",
    "score.detector=margin": "margin score",
    "stage1.network.name=equivariant": "equivariant stage I",
    "stage1.network.stem=strided": "small strided stage I",
    "stage1.network.stem=twice_strided": "small strided stage I",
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
    """Settings that the user changed are left out, since a table shows them by key."""
    departures = []
    for key, value in sorted(used_config(run).items(), key=lambda item: item[0].startswith("stage")):
        if key in run.get("overrides", {}):
            continue
        if f"{key}={value}" in _IN_WORDS:
            departures.append(_IN_WORDS[f"{key}={value}"])
        elif key in _UNLESS_DEFAULT and value != DEFAULTS[key]:
            departures.append(_UNLESS_DEFAULT[key].format(value))
    return departures
