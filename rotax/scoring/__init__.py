"""From images to features, and from features to normality and p-values."""
