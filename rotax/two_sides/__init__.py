"""The method of "Rotation Has Two Sides".

`stages.train` joins its three stages, and is the place to start reading. The names in `__all__` are public.
"""

from rotax.two_sides.encoders import Encoder
from rotax.two_sides.interface import estimate, pretrain
from rotax.two_sides.mask import Estimate
from rotax.two_sides.mmd import mmd_squared
from rotax.two_sides.sampling import gumbel_pick, xy_shuffle

__all__ = ["Encoder", "Estimate", "estimate", "gumbel_pick", "mmd_squared", "pretrain", "xy_shuffle"]
