"""Encoding each distinct image once, for a benchmark that fits many detectors on the same images."""

import collections
import contextlib
from collections.abc import Iterator
from unittest import mock

import jax
import numpy as np

from rotax.model import Model
from rotax.scoring.extraction import FeatureCache, Features
from rotax.system.digests import fingerprint


@contextlib.contextmanager
def encoding_once() -> Iterator[None]:
    """For pretrained encoders, whose features follow from the settings, what a fit added to them, and the image."""
    caches: dict[object, FeatureCache] = collections.defaultdict(dict)
    extract = Model._extract

    def cached(model: Model, inputs: np.ndarray, cache: FeatureCache | None = None) -> Features:
        added = [model.variables.get(name, {}) for name in ("layout", "lens", "shortening")]
        return extract(model, inputs, caches[model.plan.method, fingerprint(*jax.tree.leaves(added))])

    with mock.patch.object(Model, "_extract", cached):
        yield
