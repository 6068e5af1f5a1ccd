"""One-class image classification in JAX. The names in `__all__` are public; every module is internal."""

from typing import TYPE_CHECKING, Any

from rotax.version import __version__ as __version__

if TYPE_CHECKING:
    from rotax.api.detector import Detector, load
    from rotax.api.transformation_estimator import TransformationEstimator
    from rotax.experiments.runner import run_experiment

__all__ = ["Detector", "TransformationEstimator", "load", "run_experiment"]


def __getattr__(name: str) -> Any:
    """Imports on first use, since JAX and scikit-learn take seconds that `rotax --help` should not."""
    if name in ("Detector", "load"):
        from rotax.api import detector

        return getattr(detector, name)
    if name == "TransformationEstimator":
        from rotax.api.transformation_estimator import TransformationEstimator

        return TransformationEstimator
    if name == "run_experiment":
        from rotax.experiments.runner import run_experiment

        return run_experiment
    raise AttributeError(f"module 'rotax' has no attribute {name!r}")
