"""Stage I: an encoder of the normal images.

The paper's is SimCLR, to which the short budgets add a rotation head.
"""

import dataclasses
import functools
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from rotax.errors import UserError
from rotax.methods import rotated_views, simclr, supervised
from rotax.methods.losses import paired_contrast
from rotax.methods.settings import Learning
from rotax.networks.encoders import build_encoder
from rotax.networks.heads import Head, with_heads
from rotax.networks.layers import Outputs
from rotax.networks.weights import pretrained_identity, pretrained_variables
from rotax.plan import Estimation, Plan
from rotax.system.digests import fingerprint
from rotax.training.phase import Examples, Labels, Metrics, Moment, Phase
from rotax.two_sides.encoders import NetworkEncoder, halves
from rotax.workdir.stage_store import StageStore


class _Training(NamedTuple):
    phase: Phase
    examples: Examples
    identity: list[object]


def loss(
    outputs: Outputs, labels: Labels, moment: Moment, temperature: float, weights: rotated_views.LossWeights
) -> Metrics:
    """SimCLR's loss on the two upright views of each image, and the cross-entropy of the rotation on all eight."""
    contrast = paired_contrast(outputs["projection"][:, ::4], temperature)
    nothing_preserves = jnp.zeros_like(labels["preserving"])
    return rotated_views.with_rotation_loss(contrast, outputs["rotation"], nothing_preserves, weights)


@functools.lru_cache(maxsize=8)
def self_supervised_phase(settings: Learning) -> Phase:
    """Cached, so that classes and seeds share a compilation."""
    if not settings.loss.rotation_weight:
        return simclr.contrastive_phase(settings)
    projection = Head(128, settings.network.head_layers)
    network = with_heads(build_encoder(settings.network), projection=projection, rotation=Head(4))
    weights = rotated_views.LossWeights(settings.loss.contrast_weight, settings.loss.rotation_weight)
    objective = functools.partial(loss, temperature=settings.loss.temperature, weights=weights)
    return rotated_views.on_rotated_pairs("simclr_rotation", network, objective, settings)


def pretrained_encoder(estimation: Estimation, seed: int, most_devices: int = 0) -> NetworkEncoder:
    """A stage I that others trained, on outside data."""
    network = estimation.stage_one.network
    module, variables = build_encoder(network), pretrained_variables(network)
    identity = pretrained_identity(network)
    return NetworkEncoder(estimation, network.image_size, identity, module, variables, seed, most_devices)


def _self_supervised_trainings(estimation: Estimation, images: np.ndarray) -> list[_Training]:
    """One on all the images; or, for a set small enough to be learnt by heart, one of half the steps on each half."""
    settings, identity = estimation.stage_one, estimation.stage_one_identity
    parts = halves(images) if len(images) < estimation.stage_two.cross_fit_below else None
    if parts:
        train = dataclasses.replace(settings.train, steps=math.ceil(settings.train.steps / 2))
        settings, identity = dataclasses.replace(settings, train=train), {**identity, "halved": True}
    examples = [Examples.of(images[rows]) for rows in parts] if parts else [Examples.of(images)]
    return [_Training(self_supervised_phase(settings), each, [identity, fingerprint(*each)]) for each in examples]


def _supervised_training(estimation: Estimation, labelled: Examples | None) -> _Training:
    if labelled is None:
        raise UserError("A supervised stage I needs a data set with class labels.")
    phase = supervised.classifier(estimation.stage_one, int(labelled.labels.max()) + 1)
    return _Training(phase, labelled, [estimation.stage_one_identity, fingerprint(*labelled)])


def has_begun(plan: Plan, images: np.ndarray, store: StageStore) -> bool:
    """Whether the store holds the plan's self-supervised stage I of these images."""
    assert plan.estimation
    first = _self_supervised_trainings(plan.estimation, images)[0]
    return store.holds(first.phase.name, first.identity)


def pretrain(
    estimation: Estimation, images: np.ndarray, store: StageStore, labelled: Examples | None = None
) -> NetworkEncoder:
    """Trains on the normal uint8 images [N, S, S, 3], or on the `labelled` ones if stage I is supervised."""

    def trained(training: _Training) -> NetworkEncoder:
        phase, examples, identity = training
        return NetworkEncoder(
            estimation,
            image_size=images.shape[1],
            identity=[phase.name, identity],
            network=phase.network,
            variables=store.train([phase], examples, identity, "stage I"),
            seed=store.seed,
            most_devices=store.system.devices,
        )

    if estimation.pretraining == "pretrained":
        return pretrained_encoder(estimation, store.seed, store.system.devices)
    if estimation.pretraining == "supervised":
        return trained(_supervised_training(estimation, labelled))
    first, *second = map(trained, _self_supervised_trainings(estimation, images))
    return dataclasses.replace(first, of_second_half=second[0]) if second else first
