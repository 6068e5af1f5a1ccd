"""The one way from normal images to a model: estimate the mask, train the phases, fit the scorer."""

import dataclasses

import jax
import numpy as np

from rotax.config import ENCODERS, Config
from rotax.errors import UserError
from rotax.estimation.estimator import MIN_IMAGES
from rotax.methods.registry import build_method
from rotax.methods.rotated_views import MASK_REVISION
from rotax.networks.layers import Variables
from rotax.pipeline.consistency import check_image_size
from rotax.pipeline.frozen import frozen_variables
from rotax.pipeline.masks import estimate_transformations
from rotax.pipeline.model import Model
from rotax.pipeline.stages import Stages, training_identity
from rotax.scoring.extraction import FeatureCache
from rotax.scoring.patch_maps import random_patches
from rotax.training.phase import Examples


def check_trainable(config: Config, images: np.ndarray) -> None:
    check_image_size(config, images.shape[1])
    if len(images) < MIN_IMAGES:
        raise UserError(f"Fitting needs at least {MIN_IMAGES} normal images, and has {len(images)}. Give it more.")


def training_inputs(config: Config, images: np.ndarray, seed: int) -> np.ndarray:
    """What the network learns from: the images, or a fixed draw of their patches."""
    patches = config.patches
    return random_patches(images, patches.size, patches.count, seed) if patches.size else images


def train_network(
    config: Config, inputs: np.ndarray, stages: Stages, preserving: np.ndarray | None = None
) -> Variables:
    """A rotation-aware config that is given no mask estimates its own."""
    phases = build_method(config).phases
    if not phases:
        return frozen_variables(config.network)
    if config.method.rotation_aware and preserving is None:
        preserving = estimate_transformations(config, inputs, stages)[0].preserving
    examples = Examples.of(inputs, preserving if config.method.rotation_aware else None)
    identity = training_identity(config, *examples)
    if examples.preserving[:, 1:].any():
        identity.append({"mask_revision": MASK_REVISION})
    return stages.train(phases, examples, identity)


def bare_model(config: Config, variables: Variables, seed: int, side: int) -> Model:
    """A model that can give features, and no scores yet."""
    return Model(config, seed, config.network.image_size if config.network.name in ENCODERS else side, variables)


def with_scorer(model: Model, images: np.ndarray, cache: FeatureCache | None = None) -> Model:
    """Fits the scorer to the normal images."""
    if model.method.scorer.fit is None:
        return model
    inputs, limit = training_inputs(model.config, images, model.seed), model.config.score.max_fit
    if 0 < limit < len(inputs):
        inputs = inputs[np.sort(np.random.default_rng(model.seed).permutation(len(inputs))[:limit])]
    fitted = model.method.scorer.fit(model.features(inputs, "Encoding normal images", cache))
    return dataclasses.replace(model, fitted=jax.device_get(fitted))


def fit(
    config: Config,
    images: np.ndarray,
    stages: Stages,
    preserving: np.ndarray | None = None,
    cache: FeatureCache | None = None,
) -> Model:
    """Learns from every one of the uint8 images [N, S, S, 3], so the model has no threshold."""
    check_trainable(config, images)
    variables = train_network(config, training_inputs(config, images, stages.seed), stages, preserving)
    return with_scorer(bare_model(config, variables, stages.seed, images.shape[1]), images, cache)
