"""Two Sides, Table 1(b), on the 20 official super-classes. Published mean AUROC: 92.6.

python -m rotax.main --config=cifar100_rai
"""

from ml_collections import ConfigDict


def get_config(budget: str = "paper") -> ConfigDict:
    return ConfigDict(
        {"budget": budget, "data": {"name": "cifar100"}, "method": {"name": "unicon", "rotation_aware": True}}
    )
