"""MVTec-AD with the nearest DINOv2-small patch, by image and by pixel. Its encoder has seen outside data.

python -m rotax.main --config=mvtec_patch --config.data.classes=bottle
"""

from ml_collections import ConfigDict


def get_config(budget: str = "paper") -> ConfigDict:
    return ConfigDict({"budget": budget, "data": {"name": "mvtec"}, "method": {"name": "patch"}})
