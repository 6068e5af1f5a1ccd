"""The default detector of `rotax fit`, DINOv2-small with nearest neighbours. Its encoder has seen outside data.

python -m rotax.main --config=cifar10_knn:cpu
"""

from ml_collections import ConfigDict


def get_config(budget: str = "paper") -> ConfigDict:
    return ConfigDict({"budget": budget, "data": {"name": "cifar10"}, "method": {"name": "knn"}})
