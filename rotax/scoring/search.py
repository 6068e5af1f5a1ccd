"""Viewpoint search: score each turn of an image and keep the best. Over quarter turns it is exactly invariant."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from rotax.scoring.extraction import Features
from rotax.scoring.scorer import Details
from rotax.scoring.settings import ScoreSettings
from rotax.transforms.geometry import warp
from rotax.transforms.views import to_bytes, to_float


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
    tilts = score.angles // 4 if score.search == "any-angle" else 1
    quarter_turns = () if score.search == "none" else (1, 2, 3)
    for degrees in (90 * index / tilts for index in range(tilts)):
        tilted = tilt(images, degrees) if degrees else images
        features = unturned if unturned and not degrees else features_of(tilted)
        yield degrees, features
        for quarters in quarter_turns:
            again = turned(features, quarters) if turned else features_of(jnp.rot90(tilted, quarters, (1, 2)))
            yield degrees + 90 * quarters, again


@jax.jit
def best_turn(angles: Array, by_turn: list[Details]) -> Details:
    """The details of each image at the best of the angles [A]. A map is turned back, to lie on the image."""
    best = jnp.stack([details.normality for details in by_turn]).argmax(axis=0)
    details = jax.tree.map(lambda *turns: jnp.stack(turns)[best, jnp.arange(len(best))], *by_turn)
    if details.maps.ndim == 3:
        details = details._replace(maps=jax.vmap(warp)(details.maps[..., None], -angles[best])[..., 0])
    return details
