"""How training views are drawn."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Augmentation:
    flip: bool  # Whether a mirror image is as normal as the image.
    shifts: bool  # Whether the anchors include shifts.
    min_area: float  # The smallest crop, as a share of the image.
    jitter: float  # The strength of the colour jitter.
    grey: float  # The probability of a grey view.
    before_rotation: bool  # Whether the four rotations of an image share one crop and jitter.
    tilt: float  # The largest random turn, in degrees.
