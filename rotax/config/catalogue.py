"""The table from a method's name to its row, to which plug-ins add."""

from rotax.config.methods import contrastive, others, predicting
from rotax.config.methods.entry import Entry as Entry
from rotax.errors import UserError, unknown

METHODS = contrastive.ENTRIES | predicting.ENTRIES | others.ENTRIES


def entry(name: str) -> Entry:
    if name not in METHODS:
        raise UserError(f"{unknown('method', name, METHODS)} A method of your own needs its --plugin.")
    return METHODS[name]


def check_plugin_loaded(method: str, plugin: str, subject: object) -> None:
    """Stored work only names the plug-in that it needs. Reading a file must never run code."""
    if plugin and not (method in METHODS and METHODS[method].plugin):
        raise UserError(
            f"{subject} needs the plug-in {plugin}, which defines the method {method}. "
            f"Pass that file as --plugin, or in Python import it first."
        )
