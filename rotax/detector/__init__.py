"""`rotax.Detector`: a model of the user's own images, with a threshold."""
