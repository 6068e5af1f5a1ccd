"""Image transformations: random views, finite sets, and test viewpoints."""
