"""Two Sides, Table 1(a): stages I and II, then UniCon with the rotation mask. Published mean AUROC: 95.4.

    python -m rotax.main --config=cifar10_rai:cpu --config.data.classes=airplane

The paper budget is about 300 PFLOP for each class and seed. docs/results.md has what was measured.
"""

from ml_collections import ConfigDict


def get_config(budget: str = "paper") -> ConfigDict:
    return ConfigDict(
        {"budget": budget, "data": {"name": "cifar10"}, "method": {"name": "unicon", "rotation_aware": True}}
    )
