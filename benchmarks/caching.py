"""Encoding each distinct image once, for a benchmark that fits many detectors on the same images."""

import collections
import contextlib
from collections.abc import Iterator
from unittest import mock

import numpy as np

from rotax.model import Model
from rotax.scoring.extraction import FeatureCache, Features


@contextlib.contextmanager
def encoding_once() -> Iterator[None]:
    """For pretrained encoders, whose features follow from the method's settings and the image alone."""
    caches: dict[object, FeatureCache] = collections.defaultdict(dict)
    extract = Model._extract

    def cached(model: Model, inputs: np.ndarray, cache: FeatureCache | None = None) -> Features:
        return extract(model, inputs, caches[model.plan.method])

    with mock.patch.object(Model, "_extract", cached):
        yield
