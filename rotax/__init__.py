"""One-class image classification in JAX.

The names in `__all__` are public, and every other module is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

from rotax.version import __version__ as __version__

if TYPE_CHECKING:
    from rotax import plugin as plugin
    from rotax import two_sides as two_sides
    from rotax.auditing.audit import audit as audit
    from rotax.auditing.transformation_estimator import TransformationEstimator as TransformationEstimator
    from rotax.detector.estimator import Detector as Detector
    from rotax.detector.estimator import load as load
    from rotax.experiments.arrays import load_dataset as load_dataset
    from rotax.experiments.evaluation import evaluate as evaluate
    from rotax.experiments.runner import run_experiment as run_experiment
    from rotax.plugin import register_method as register_method
    from rotax.system.process import tune_process as tune_process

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
__all__ = [*_HOMES, "plugin", "two_sides"]


def __getattr__(name: str) -> Any:
    """Imports on first use, since JAX and scikit-learn take seconds that `rotax --help` should not."""
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    if name in __all__:
        return importlib.import_module(f"rotax.{name}")
    raise AttributeError(f"module 'rotax' has no attribute {name!r}")
