"""All that rotax knows of its earlier releases. What they stored is brought up to date as it is read, in memory."""

from rotax.upgrade.models import upgrade_model
from rotax.upgrade.runs import earlier_stage_one, upgrade_measurement, upgrade_run
from rotax.upgrade.settings import SETTINGS_VERSION, stored_settings

__all__ = [
    "SETTINGS_VERSION",
    "earlier_stage_one",
    "stored_settings",
    "upgrade_measurement",
    "upgrade_model",
    "upgrade_run",
]
