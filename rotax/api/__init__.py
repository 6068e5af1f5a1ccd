"""The scikit-learn estimators for your own images."""
