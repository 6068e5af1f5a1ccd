"""The orientation audit: which images are turned, and which augmentations are safe."""
