"""Stage II of "Rotation Has Two Sides": which transformations of an image still belong to its set."""
