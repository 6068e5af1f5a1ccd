"""What `--print-config` prints."""

from rotax.config.resolution import Resolution
from rotax.config.usage import unused


def listing(resolution: Resolution) -> str:
    """A line for each key: its name, its value and the layer that gave it.

    Keys that the run never reads are marked.
    """
    never_read = unused(resolution.settings)
    width = max(map(len, resolution.settings))
    lines = []
    for key, value in resolution.settings.items():
        shown = '""' if value == "" else str(value)
        remark = " (unused)" if key in never_read else ""
        lines.append(f"{key:<{width}}  {shown:<16}  {resolution.origins[key]}{remark}")
    return "\n".join(lines)
