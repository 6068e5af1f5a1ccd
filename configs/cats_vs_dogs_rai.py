"""Two Sides, Table 1(c): UniCon with the rotation mask. Published mean AUROC: 91.3.

python -m rotax.main --config=cats_vs_dogs_rai
"""

from ml_collections import ConfigDict


def get_config(budget: str = "paper") -> ConfigDict:
    return ConfigDict(
        {"budget": budget, "data": {"name": "cats_vs_dogs"}, "method": {"name": "unicon", "rotation_aware": True}}
    )
