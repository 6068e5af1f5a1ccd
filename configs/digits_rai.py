"""All three stages on three of scikit-learn's digits: a first run that needs no download.

    python -m rotax.main --config=digits_rai

No paper has a recipe for digits, so this config's default budget is cpu. docs/results.md has its time and AUROC.
"""

from ml_collections import ConfigDict


def get_config(budget: str = "cpu") -> ConfigDict:
    return ConfigDict(
        {
            "budget": budget,
            "data": {"name": "digits", "classes": "2,4,7"},
            "method": {"name": "unicon", "rotation_aware": True},
        }
    )
