"""Two Sides, Figures 3(c) and 5 and Table B: agnostic images and the others, measured apart.

python -m rotax.main --config=cifar10_by_rai --config.method.name=csi
"""

from ml_collections import ConfigDict


def get_config(budget: str = "paper") -> ConfigDict:
    return ConfigDict(
        {"budget": budget, "data": {"name": "cifar10"}, "method": {"name": "rot"}, "eval": {"by_rai": True}}
    )
