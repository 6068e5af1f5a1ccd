"""GROC, Tables 1 and 2: the three test viewpoints. Published mean AUROC of GROC-IP: 93, 93 and 76.

python -m rotax.main --config=svhn_groc --config.method.name=mgt
"""

from ml_collections import ConfigDict


def get_config(budget: str = "paper") -> ConfigDict:
    return ConfigDict(
        {
            "budget": budget,
            "data": {"name": "svhn"},
            "method": {"name": "groc_ip"},
            "eval": {"viewpoints": "fixed,anchor,random"},
        }
    )
