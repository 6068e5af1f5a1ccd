"""Stages I and II as one step: from normal images to p(T x) and the preserving mask, for them and for others."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
import safetensors.numpy
from scipy.special import softmax

from rotax.config import Config, non_default
from rotax.errors import UserError
from rotax.estimation.estimator import Estimator, fit_estimator, preserving
from rotax.estimation.tables import Encoder, feature_table
from rotax.methods import pnda, supervised
from rotax.methods.stage_one import pretraining
from rotax.networks.encoders import build_encoder
from rotax.pipeline.blocks import resized_blocks
from rotax.pipeline.frozen import frozen_identity, frozen_variables
from rotax.pipeline.recipe import stage_one_config
from rotax.pipeline.stages import Stages, fingerprint, training_identity
from rotax.scoring.extraction import extract
from rotax.storage import write_bytes
from rotax.training.phase import Examples


class Estimate(NamedTuple):
    probabilities: np.ndarray  # [N, K]
    preserving: np.ndarray  # bool [N, K]

    @property
    def agnostic(self) -> np.ndarray:
        return self.preserving.sum(axis=1) > 1

    @classmethod
    def all_or_nothing(cls, agnostic: np.ndarray, probabilities: np.ndarray | None = None) -> "Estimate":
        """For sources that judge whole images: every rotation preserves an agnostic one."""
        mask = agnostic[:, None] | (np.arange(4) == 0)
        return cls(mask / mask.sum(axis=1, keepdims=True) if probabilities is None else probabilities, mask)


def stage_two_table(encoder: Encoder, config: Config, images: np.ndarray, description: str) -> np.ndarray:
    """[N, K, J, D] for uint8 images of any size."""
    blocks = resized_blocks(images, config.stage1.network.image_size, description)
    return np.concatenate([feature_table(encoder, config, block) for block in blocks])


def pretrained_encoder(config: Config, seed: int) -> Encoder:
    network = config.stage1.network
    return Encoder(build_encoder(network), jax.device_put(frozen_variables(network)), seed, frozen_identity(network))


def stage_one(config: Config, images: np.ndarray, stages: Stages, labelled: Examples | None = None) -> Encoder:
    if config.stage1.method == "pretrained":
        return pretrained_encoder(config, stages.seed)
    own = stage_one_config(config)
    if config.stage1.method == "supervised":
        if labelled is None:
            raise UserError("A supervised stage I needs a data set with class labels.")
        phase, examples = supervised.classifier(own, int(labelled.labels.max()) + 1), labelled
    else:
        phase, examples = pretraining(own), Examples.of(images)
    identity = training_identity(own, *examples)
    return Encoder(
        phase.network, stages.train([phase], examples, identity, "stage I"), stages.seed, [phase.name, identity]
    )


def _by_matching(
    config: Config, images: np.ndarray, stages: Stages, labelled: Examples | None
) -> tuple[Estimate, Callable[[np.ndarray], Estimate]]:
    encoder = stage_one(config, images, stages, labelled)
    identity = [encoder.identity, non_default(config, "stage2.", "stage1.augment."), fingerprint(images)]
    folder = stages.folder("stage II", identity)
    stored = folder and folder / "estimate.safetensors"
    # The file spares later runs the encoding. Several hosts do without it, since all must take the same path.
    if stored and stored.exists() and jax.process_count() == 1:
        arrays = safetensors.numpy.load_file(stored)
    else:
        table = stage_two_table(encoder, config, images, "Encoding for stage II")
        fitted = fit_estimator(table, config.stage2, lambda phase, rows: stages.train([phase], rows, identity))
        arrays = {"weights": fitted.weights, "probabilities": fitted.probabilities(table)}
        if stored:
            write_bytes(stored, safetensors.numpy.save(arrays))

    def estimate(others: np.ndarray) -> Estimate:
        table = stage_two_table(encoder, config, others, "Estimating transformations")
        probabilities = Estimator(arrays["weights"]).probabilities(table)
        return Estimate(probabilities, preserving(probabilities))

    return Estimate(arrays["probabilities"], preserving(arrays["probabilities"])), estimate


def _by_pnda(config: Config, images: np.ndarray, stages: Stages) -> tuple[Estimate, Callable[[np.ndarray], Estimate]]:
    own = stage_one_config(config)
    sampler = pnda.sampler(own)
    variables = stages.train(sampler.phases, Examples.of(images), training_identity(own, images))

    def estimate(others: np.ndarray) -> Estimate:
        logits = extract(sampler.extractor, variables, stages.seed, others, "Sampling agnostic images")["logits"]
        return Estimate.all_or_nothing(pnda.is_agnostic(logits), softmax(jax.nn.log_softmax(logits)[..., 0], axis=1))

    return estimate(images), estimate


def estimate_transformations(
    config: Config, images: np.ndarray, stages: Stages, labelled: Examples | None = None
) -> tuple[Estimate, Callable[[np.ndarray], Estimate]]:
    """The estimate for the training images, and a function that gives it for others."""
    if config.method.mask_source == "pnda":
        return _by_pnda(config, images, stages)
    return _by_matching(config, images, stages, labelled)
