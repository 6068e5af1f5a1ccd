"""Finite sets of transformations: rotations, flips, shifts and their products. The identity is always first."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

Move = Callable[[np.ndarray], np.ndarray]
Factor = tuple[tuple[str, Move], ...]


class Transformations(Protocol):
    """What stage II needs of a set."""

    @property
    def names(self) -> list[str]: ...

    def each(self, images: np.ndarray) -> Iterator[np.ndarray]: ...


@dataclasses.dataclass(frozen=True)
class TransformationSet:
    """Every way to pick one move from each factor, applied from the first factor to the last."""

    factors: tuple[Factor, ...]

    def __mul__(self, other: "TransformationSet") -> "TransformationSet":
        return TransformationSet(self.factors + other.factors)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(len(factor) for factor in self.factors)

    @property
    def names(self) -> list[str]:
        return ["_".join(name for name, _ in moves) for moves in itertools.product(*self.factors)]

    @property
    def labels(self) -> np.ndarray:
        """[K, factors]: which move of each factor a transformation makes."""
        return np.array(list(np.ndindex(self.sizes)))

    def sources(self, side: int) -> np.ndarray:
        """[K, side, side]: the flat position in the original that each pixel comes from."""
        positions = np.arange(side * side, dtype=np.int32).reshape(side, side)
        products = itertools.product(*self.factors)
        grids = [functools.reduce(lambda grid, move: move[1](grid), moves, positions) for moves in products]
        return np.stack(grids)

    def apply(self, image: Array, index: Array | slice = slice(None)) -> Array:
        """[S, S, C] -> the transformations that `index` picks, by default all: [K, S, S, C]."""
        return image.reshape(-1, image.shape[-1])[jnp.asarray(self.sources(len(image)))[index]]

    def apply_to_each(self, images: Array) -> Array:
        """[V, S, S, C] -> [V x K, S, S, C], with each image's transformations together."""
        # The identity is no gather, since an equivariant network reads nothing else.
        others = jax.vmap(lambda image: self.apply(image, slice(1, None)))(images)
        return jnp.concatenate([images[:, None], others], axis=1).reshape(-1, *images.shape[1:])

    def each(self, images: np.ndarray) -> Iterator[np.ndarray]:
        """[N, S, S, C] under each transformation in turn, on the host."""
        pixels = images.reshape(len(images), -1, images.shape[-1])
        return (pixels.take(source, axis=1) for source in self.sources(images.shape[1]))

    def order_after_turn(self, quarter_turns: int) -> np.ndarray:
        """`order` such that apply(rot90(x, quarter_turns)) equals apply(x)[order], for a set closed under turns."""
        sources = self.sources(8)
        return self._places(np.rot90(sources[0], quarter_turns).ravel()[sources])

    def order_after_mirror(self) -> np.ndarray:
        """`order` such that transformation k of a mirror image is the mirror image of transformation order[k]."""
        sources = self.sources(8)
        return self._places(np.fliplr(sources[0]).ravel()[sources][..., ::-1])

    def _places(self, wanted: np.ndarray) -> np.ndarray:
        """Of transformations that are given as `sources`."""
        place_of = {source.tobytes(): place for place, source in enumerate(self.sources(8))}
        return np.array([place_of[source.tobytes()] for source in wanted])


def _shifted(down: int, right: int, fill: Any, grid: np.ndarray) -> np.ndarray:
    """By a quarter of the side. numpy's "reflect" does not repeat the edge pixel; its "symmetric" does."""
    side, step = len(grid), len(grid) // 4
    return np.pad(grid, step, fill)[step * (1 - down) :, step * (1 - right) :][:side, :side]


def _single(**moves: Move) -> TransformationSet:
    return TransformationSet(((("none", np.asarray), *moves.items()),))


def _shifts(fill: str, *directions: str) -> TransformationSet:
    steps = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}
    return _single(**{name: functools.partial(_shifted, *steps[name], fill) for name in directions})


ROTATIONS = TransformationSet((tuple((str(90 * k), functools.partial(np.rot90, k=k)) for k in range(4)),))
HORIZONTAL_FLIP = _single(hflip=np.fliplr)
VERTICAL_FLIP = _single(vflip=np.flipud)
_ANCHORS_36 = _shifts("reflect", "left", "right") * _shifts("reflect", "up", "down") * ROTATIONS
_ANCHORS_72 = HORIZONTAL_FLIP * _shifts("symmetric", "left", "right") * _shifts("symmetric", "up", "down") * ROTATIONS

SETS = {
    "rotation": ROTATIONS,
    "hflip": HORIZONTAL_FLIP,
    "vflip": VERTICAL_FLIP,
    "shift": _shifts("reflect", "up", "down", "left", "right"),
    "rotation_vflip": ROTATIONS * VERTICAL_FLIP,
    "shift_rotation": _ANCHORS_36,
    "hflip_shift_rotation": _ANCHORS_72,
}


def anchors(shifts: bool) -> TransformationSet:
    """MGT's and GROC's 36, or the four rotations where a shift would change the class."""
    return _ANCHORS_36 if shifts else ROTATIONS


def flipped_anchors(shifts: bool) -> TransformationSet:
    """GEOM's 72, or its 8 without shifts."""
    return _ANCHORS_72 if shifts else HORIZONTAL_FLIP * ROTATIONS
