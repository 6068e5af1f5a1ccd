"""Short, stable names for settings and arrays."""

import hashlib
import json
from typing import Any

import numpy as np


def digest(*parts: Any) -> str:
    """Of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]


def fingerprint(*arrays: np.ndarray | None) -> str:
    """An absent array counts for nothing, so that a new optional one leaves the names of stored work alone."""
    content = hashlib.sha256()
    for array in arrays:
        if array is None:
            continue
        content.update(f"{array.shape}".encode())
        content.update(np.ascontiguousarray(array).data)
    return content.hexdigest()[:16]
