"""One-class image classification in JAX.

The names in `__all__` are public, and every other module is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

from rotax.version import __version__ as __version__

if TYPE_CHECKING:
    from rotax import plugin, two_sides
    from rotax.auditing.audit import audit
    from rotax.auditing.transformation_estimator import TransformationEstimator
    from rotax.detector.estimator import Detector, load
    from rotax.experiments.arrays import load_dataset
    from rotax.experiments.evaluation import evaluate
    from rotax.experiments.runner import run_experiment
    from rotax.plugin import register_method
    from rotax.system.process import tune_process

__all__ = [
    "Detector",
    "TransformationEstimator",
    "audit",
    "evaluate",
    "load",
    "load_dataset",
    "plugin",
    "register_method",
    "run_experiment",
    "tune_process",
    "two_sides",
]
_HOMES = {
    "Detector": "rotax.detector.estimator",
    "TransformationEstimator": "rotax.auditing.transformation_estimator",
    "audit": "rotax.auditing.audit",
    "evaluate": "rotax.experiments.evaluation",
    "load": "rotax.detector.estimator",
    "load_dataset": "rotax.experiments.arrays",
    "register_method": "rotax.plugin",
    "run_experiment": "rotax.experiments.runner",
    "tune_process": "rotax.system.process",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, since JAX and scikit-learn take seconds that `rotax --help` should not."""
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    if name in __all__:
        return importlib.import_module(f"rotax.{name}")
    raise AttributeError(f"module 'rotax' has no attribute {name!r}")
