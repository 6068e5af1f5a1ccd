"""Two Sides, Table E: 3-way CutPaste on whole images. Published AUROC by image: 95.2.

python -m rotax.main --config=mvtec_cutpaste
"""

from ml_collections import ConfigDict


def get_config(budget: str = "paper") -> ConfigDict:
    return ConfigDict({"budget": budget, "data": {"name": "mvtec"}, "method": {"name": "cutpaste"}})
