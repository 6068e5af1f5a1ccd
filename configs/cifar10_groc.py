"""GROC, Tables 1 and 2: the three test viewpoints. Published mean AUROC of GROC-IP: 88, 82 and 73.

python -m rotax.main --config=cifar10_groc --config.method.name=mgt
"""

from ml_collections import ConfigDict


def get_config(budget: str = "paper") -> ConfigDict:
    return ConfigDict(
        {
            "budget": budget,
            "data": {"name": "cifar10"},
            "method": {"name": "groc_ip"},
            "eval": {"viewpoints": "fixed,anchor,random"},
        }
    )
