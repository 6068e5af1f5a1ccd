"""All three stages on three of scikit-learn's digits: a first run that needs no download.

    python -m rotax.main --config=digits_rai

A 0 and an 8 look much the same upside down, and a 4 does not, so the classes lie on both sides of rotation.
No paper has a recipe for digits, so this config's default budget is cpu.
"""

from ml_collections import ConfigDict


def get_config(budget: str = "cpu") -> ConfigDict:
    return ConfigDict(
        {
            "budget": budget,
            "data": {"name": "digits", "classes": "0,8,4"},
            "method": {"name": "unicon", "rotation_aware": True},
        }
    )
