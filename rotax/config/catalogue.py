from rotax.methods.registry import METHODS as METHODS
from rotax.methods.registry import check_plugin_loaded as check_plugin_loaded
from rotax.methods.registry import entry as entry
