"""Two Sides, Table D: masked SimCLR on all classes, then a linear probe. Published accuracy: 39.76.

python -m rotax.main --config=tiny_imagenet_probe
"""

from ml_collections import ConfigDict


def get_config(budget: str = "paper") -> ConfigDict:
    return ConfigDict(
        {
            "budget": budget,
            "task": "multi_class",
            "data": {"name": "tiny_imagenet"},
            "method": {"name": "simclr_pnda", "rotation_aware": True},
        }
    )
