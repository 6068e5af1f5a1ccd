"""The one train step and the one loop, with their optimisers, devices and checkpoints."""
