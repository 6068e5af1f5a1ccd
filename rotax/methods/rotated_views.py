"""The views that CSI and UniCon share: four rotations of each image, in training and in the test ensemble."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rotax.config import Config
from rotax.scoring.extraction import Features
from rotax.scoring.scorer import Scorer
from rotax.training.phase import Example, Labels
from rotax.transforms.geometry import flip_if
from rotax.transforms.sets import ROTATIONS
from rotax.transforms.views import csi_views, ensemble_views, flipped_copies

ROTATION_OF_VIEW = np.tile(np.arange(4), 2)


def rotated_pairs(example: Example, augment: Config) -> tuple[Array, Labels]:
    """Two copies at four rotations each, [8, S, S, 3], and whether each view is `preserving`.

    Flips come before rotations, and R_k flip(x) = flip(R_-k x), so a flipped copy reads the mask backwards.
    A rotation counts as preserving only if it is for both copies.
    """
    flip_key, view_key = jax.random.split(example.key)
    copies, flipped = flipped_copies(flip_key, example.input, augment)
    rotated = jax.vmap(ROTATIONS.apply)(copies).reshape(8, *example.input.shape)
    readings = jnp.where(flipped[:, None], example.preserving[None, np.array([0, 3, 2, 1])], example.preserving[None])
    return csi_views(view_key, rotated, example.batch_key, augment), {"preserving": jnp.tile(readings.all(axis=0), 2)}


def pair_numbers(batch_size: int) -> Array:
    """[B, 8]: one number for the two views of each (image, rotation)."""
    return 4 * jnp.arange(batch_size)[:, None] + ROTATION_OF_VIEW[None]


def rotation_ensemble(key: Array, image: Array, config: Config) -> Array:
    """[J x 4, S, S, 3]: `score.views` test views of each rotation. Every second is of the flipped image."""
    count, settings = config.score.views, (config.score.crop_area, config.augment)
    plain_key, flipped_key = jax.random.split(key)
    views = [ensemble_views(plain_key, ROTATIONS.apply(image), count - count // 2, *settings)]
    if count > 1:
        mirrored = flip_if(config.augment.flip, image)
        views.append(ensemble_views(flipped_key, ROTATIONS.apply(mirrored), count // 2, *settings))
    return jnp.concatenate(views, axis=1).swapaxes(0, 1).reshape(-1, *image.shape)


def ensemble_halves(outputs: Array) -> Array:
    """[B, J x 4, D] -> [B, 2, 4, D]: what the unflipped and the flipped views add to each rotation's mean."""
    by_view = outputs.reshape(len(outputs), -1, 4, outputs.shape[-1])
    count = by_view.shape[1]
    return jnp.stack([half.sum(axis=1) / count for half in jnp.split(by_view, [count - count // 2], axis=1)], axis=1)


def on_ensemble_means(scorer: Scorer, config: Config) -> Scorer:
    """Makes a scorer of means [B, 4, D] take `ensemble_halves`, which a turn moves in opposite directions."""

    def means(features: Features) -> Features:
        return {name: halves.sum(axis=1) for name, halves in features.items() if name != "descriptor"}

    def turned(features: Features, quarters: int) -> Features:
        shifts = (-quarters, quarters if config.augment.flip else -quarters)
        rolled = np.stack([np.roll(np.arange(4), shift) for shift in shifts])
        return features | {name: features[name][:, np.arange(2)[:, None], rolled] for name in means(features)}

    fit = scorer.fit
    return dataclasses.replace(
        scorer,
        score=lambda fitted, features: scorer.score(fitted, means(features)),
        fit=fit and (lambda features: fit(means(features))),
        turned=turned,
    )
