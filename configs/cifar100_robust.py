"""Ours: UniCon with the mask and the robust score, under GROC's viewpoints. GROC's best mean AUROC: 81, 75 and 67.

python -m rotax.main --config=cifar100_robust:cpu
"""

from ml_collections import ConfigDict


def get_config(budget: str = "fast") -> ConfigDict:
    return ConfigDict(
        {
            "budget": budget,
            "data": {"name": "cifar100"},
            "method": {"name": "unicon", "rotation_aware": True},
            "train": {"objective": "crops", "rotation_weight": 0.5, "negative_weight": 0.5},  # At every budget.
            "score": {"detector": "robust"},
            "eval": {"viewpoints": "fixed,anchor,random"},
        }
    )
