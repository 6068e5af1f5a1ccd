"""GROC, Figure 2: MGT on horses, under geometric and photometric changes of the test images.

python -m rotax.main --config=cifar10_conditions
"""

from ml_collections import ConfigDict


def get_config(budget: str = "paper") -> ConfigDict:
    return ConfigDict(
        {
            "budget": budget,
            "data": {"name": "cifar10", "classes": "horse"},
            "method": {"name": "mgt"},
            "eval": {"viewpoints": "fixed,anchor,random,brightness,contrast,sharpness,temperature"},
        }
    )
