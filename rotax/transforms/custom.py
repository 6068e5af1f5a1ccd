"""A set of transformations that the user wrote, as functions from one uint8 image [S, S, 3] to another."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from rotax.errors import UserError

ImageFunction = Callable[[np.ndarray], Any]


def _apply(function: ImageFunction, name: str, image: np.ndarray) -> np.ndarray:
    contract = f"It is given one uint8 image {image.shape}, and must return another, with values from 0 to 255."
    try:
        result = np.asarray(function(image.copy()), np.float32)
    except Exception as error:  # The function is the user's own code.
        raise UserError(f"The transformation {name} raised {error!r}. {contract}") from error
    if result.shape != image.shape:
        raise UserError(f"The transformation {name} returned shape {result.shape}. {contract}")
    if not np.isfinite(result).all():
        raise UserError(f"The transformation {name} returned values that are NaN or infinite. {contract}")
    is_in_unit_range = result.min() >= 0 and result.max() <= 1 and (result % 1).any()
    if is_in_unit_range and image.max() >= 128:
        raise UserError(f"The transformation {name} returned values from 0 to 1. {contract}")
    return np.rint(result).clip(0, 255).astype(np.uint8)


def _names(functions: Sequence[ImageFunction]) -> list[str]:
    """Each function's own name, or its position in the list where it has none or shares it."""
    own = [getattr(function, "__name__", "") for function in functions]
    return [name if name.isidentifier() and own.count(name) == 1 else str(place) for place, name in enumerate(own)]


class CustomTransformations:
    """The identity is first. It is put there if the list does not begin with it."""

    def __init__(self, functions: Any, side: int) -> None:
        if not isinstance(functions, list | tuple) or not functions:
            raise UserError(f"transformations must be the name of a set or a list of functions, not {functions!r}.")
        for place, function in enumerate(functions):
            if not callable(function):
                raise UserError(f"Transformation {place} of the list is {function!r}, and not a function.")
        self.functions, self.names = list(functions), _names(functions)

        # Noise has no symmetry, so only the identity leaves it as it is.
        noise = np.random.default_rng(0).integers(256, size=(1, side, side, 3), dtype=np.uint8)
        changes_nothing = [np.array_equal(result, noise) for result in self.each(noise)]
        if any(changes_nothing[1:]):
            name = self.names[1 + changes_nothing[1:].index(True)]
            raise UserError(f"The transformation {name} changes nothing. Put the identity first, or leave it out.")
        if not changes_nothing[0]:
            self.functions, self.names = [np.asarray, *self.functions], ["identity", *self.names]
        if len(self.functions) == 1:
            raise UserError("The list of transformations holds only the identity. Add another to compare it with.")

    def each(self, images: np.ndarray) -> Iterator[np.ndarray]:
        """[N, S, S, 3] under each transformation in turn."""
        for function, name in zip(self.functions, self.names, strict=True):
            yield np.stack([_apply(function, name, image) for image in images])
