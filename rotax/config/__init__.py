"""From config files, flags and recipes to a typed `Plan`. Dotted keys end here, and nothing here imports JAX."""
