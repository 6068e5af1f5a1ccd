"""The release number."""

__version__ = "0.2.0"
