"""Viewpoint search: score each turn and window of an image, and keep the best. It is in no paper.

Over quarter turns it is exactly invariant.
"""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rotax.scoring.extraction import Features
from rotax.scoring.scorer import Details, ScoreSettings
from rotax.transforms.geometry import resample, warp
from rotax.transforms.views import to_bytes, to_float

# A shift by up to a quarter of the side leaves one of these windows free of what came in at the border.
WINDOW = 0.75
WINDOW_CENTRES = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]]) * (1 - WINDOW) / 2  # In sides, from the middle.


@jax.jit
def tilt(images: Array, degrees: float) -> Array:
    return to_bytes(jax.vmap(warp, (0, None))(to_float(images), degrees))


def turned_features(
    images: Any,
    score: ScoreSettings,
    features_of: Callable[[Array], Features],
    turned: Callable[[Features, int], Features] | None = None,
    unturned: Features | None = None,
) -> Iterator[tuple[float, Features]]:
    """Each angle that `score.search` tries, with the features of the uint8 images turned by it.

    `turned` derives those of a quarter turn without the network. `unturned` are those at no angle, if known.
    """
    tilts = max(score.searched_turns // 4, 1)
    quarter_turns = (1, 2, 3) if score.searched_turns > 1 else ()
    for degrees in (90 * index / tilts for index in range(tilts)):
        tilted = tilt(images, degrees) if degrees else images
        features = unturned if unturned and not degrees else features_of(tilted)
        yield degrees, features
        for quarters in quarter_turns:
            again = turned(features, quarters) if turned else features_of(jnp.rot90(tilted, quarters, (1, 2)))
            yield degrees + 90 * quarters, again


@jax.jit
def corner_windows(images: Array) -> list[Array]:
    """Four times uint8 [B, S, S, 3]: a window in each corner, enlarged."""
    side, enlarge = images.shape[1], jax.vmap(resample, (0, None, None))
    return [to_bytes(enlarge(to_float(images), jnp.full(2, WINDOW * side), side * at)) for at in WINDOW_CENTRES]


def _most_normal(by_view: list[Details]) -> tuple[Array, Details]:
    """For each image, which view that is, and its details. `by_patch` stays that of the image as given, the first."""
    best = jnp.stack([details.normality for details in by_view]).argmax(axis=0)
    details = jax.tree.map(lambda *views: jnp.stack(views)[best, jnp.arange(len(best))], *by_view)
    return best, details._replace(by_patch=by_view[0].by_patch)


@jax.jit
def best_window(whole: Details, by_window: list[Details]) -> Details:
    """A map stays that of the whole image, since a window's would leave part of it blank."""
    _, details = _most_normal([whole, *by_window])
    return details._replace(maps=whole.maps) if whole.maps.ndim == 3 else details


@jax.jit
def best_turn(angles: Array, by_turn: list[Details]) -> Details:
    """The details of each image at the best of the angles [A]. A map is turned back, to lie on the image."""
    best, details = _most_normal(by_turn)
    if details.maps.ndim == 3:
        details = details._replace(maps=jax.vmap(warp)(details.maps[..., None], -angles[best])[..., 0])
    return details
