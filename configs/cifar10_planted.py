"""Does the mask help? A known share of the normal class, trucks, is replaced by dogs turned at random.

    python -m rotax.main --config=cifar10_planted:cpu --config.method.mask_source=truth

The truth is known by construction. It is not the paper's set of labels, which is not public.
"""

from ml_collections import ConfigDict


def get_config(budget: str = "paper") -> ConfigDict:
    return ConfigDict(
        {
            "budget": budget,
            "seeds": "0,1,2",
            "data": {"name": "cifar10", "classes": "truck", "no_up_class": "dog", "no_up_share": 0.25},
            "method": {"name": "csi", "rotation_aware": True},
        }
    )
