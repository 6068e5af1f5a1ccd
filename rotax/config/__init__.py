"""From config files, flags and recipes to a typed `Plan`."""
