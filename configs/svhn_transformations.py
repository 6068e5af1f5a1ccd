"""Two Sides, Figure 6: stage II on a supervised encoder, for vflip, hflip, shift or rotation_vflip.

python -m rotax.main --config=svhn_transformations --config.stage2.transformations=hflip
"""

from ml_collections import ConfigDict


def get_config(budget: str = "paper") -> ConfigDict:
    return ConfigDict(
        {
            "budget": budget,
            "task": "transformations",
            "data": {"name": "svhn"},
            "stage1": {"method": "supervised"},
            "stage2": {"transformations": "vflip"},
        }
    )
