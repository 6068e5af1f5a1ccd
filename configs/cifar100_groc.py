"""GROC, Tables 1 and 2: the three test viewpoints. Published mean AUROC of GROC-IP: 80, 75 and 66.

python -m rotax.main --config=cifar100_groc --config.method.name=mgt
"""

from ml_collections import ConfigDict


def get_config(budget: str = "paper") -> ConfigDict:
    return ConfigDict(
        {
            "budget": budget,
            "data": {"name": "cifar100"},
            "method": {"name": "groc_ip"},
            "eval": {"viewpoints": "fixed,anchor,random"},
        }
    )
