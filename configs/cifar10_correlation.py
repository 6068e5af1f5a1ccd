"""Two Sides, Figure 1: rotation accuracy against AUROC, in training and across classes.

python -m rotax.main --config=cifar10_correlation
"""

from ml_collections import ConfigDict


def get_config(budget: str = "paper") -> ConfigDict:
    return ConfigDict(
        {
            "budget": budget,
            "data": {"name": "cifar10"},
            "method": {"name": "rot"},
            "train": {"snapshots": 10},
            "eval": {"trajectory": True},
        }
    )
