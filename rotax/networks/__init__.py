"""Flax modules: encoders, heads, and the layers they share."""
