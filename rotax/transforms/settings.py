"""How training views are drawn."""

import dataclasses

from rotax.system.keys import key


@dataclasses.dataclass(frozen=True)
class Augmentation:
    flip: bool = True  # Whether a mirror image is as normal as the image.
    shifts: bool = True  # Whether the anchors include shifts.
    min_area: float = key(0.08, low=0.01, high=1)  # The smallest crop, as a share of the image.
    jitter: float = key(0.4, high=1)  # The strength of the colour jitter.
    grey: float = key(0.2, high=1)  # The probability of a grey view.
    before_rotation: bool = False  # Whether the four rotations of an image share one crop and jitter.
    tilt: float = key(0.0, high=45)  # The largest random turn, in degrees.
