"""Protocols over classes, seeds and viewpoints, and what is made of their results."""
