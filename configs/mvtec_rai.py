"""Two Sides, Table E: masked UniCon-HA on 32 x 32 patches. Published AUROC: 90.6, and 95.2 by pixel.

python -m rotax.main --config=mvtec_rai --config.method.name=droc
"""

from ml_collections import ConfigDict


def get_config(budget: str = "paper") -> ConfigDict:
    return ConfigDict(
        {
            "budget": budget,
            "data": {"name": "mvtec"},
            "method": {"name": "unicon_ha", "rotation_aware": True},
            "patches": {"size": 32},
            "score": {"detector": "own"},
        }
    )
