"""Two Sides, Figures 3 and 4 and Table A: stages I and II alone.

python -m rotax.main --config=cifar10_transformations --config.stage1.method=pretrained
"""

from ml_collections import ConfigDict


def get_config(budget: str = "paper") -> ConfigDict:
    return ConfigDict({"budget": budget, "task": "transformations", "data": {"name": "cifar10"}})
