"""Stage I: an encoder of the normal images. `methods/pretraining.py` has its losses and recipes."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from rotax.errors import UserError
from rotax.methods import supervised
from rotax.methods.pretraining import self_supervised_phase
from rotax.networks.encoders import build_encoder
from rotax.networks.weights import pretrained_identity, pretrained_variables
from rotax.plan import Estimation, Plan
from rotax.system.digests import fingerprint
from rotax.training.phase import Examples, Phase
from rotax.two_sides.encoders import NetworkEncoder, halves
from rotax.upgrade.runs import earlier_stage_one
from rotax.workdir.identity import Identity, of_stage_one
from rotax.workdir.stage_store import StageStore

ROLE = "stage I"


class _Training(NamedTuple):
    phase: Phase
    examples: Examples
    identity: Identity
    is_half: bool = False


def pretrained_encoder(estimation: Estimation, seed: int, most_devices: int = 0) -> NetworkEncoder:
    """A stage I that others trained, on outside data."""
    network = estimation.stage_one.network
    module, variables = build_encoder(network), pretrained_variables(network)
    identity = pretrained_identity(network)
    return NetworkEncoder(estimation, network.image_size, identity, module, variables, seed, most_devices)


def _self_supervised_trainings(estimation: Estimation, images: np.ndarray) -> list[_Training]:
    """One on all the images; or, for a set small enough to be learnt by heart, one of half the steps on each half."""
    settings = estimation.stage_one
    parts = halves(images) if len(images) < estimation.stage_two.cross_fit_below else None
    if parts:
        train = dataclasses.replace(settings.train, steps=math.ceil(settings.train.steps / 2))
        settings = dataclasses.replace(settings, train=train)
    trainings = []
    for part in [images[rows] for rows in parts] if parts else [images]:
        identity = Identity(of_stage_one, estimation.settings, [fingerprint(part), *(["half"] if parts else [])])
        trainings.append(_Training(self_supervised_phase(settings), Examples.of(part), identity, bool(parts)))
    return trainings


def _supervised_training(estimation: Estimation, labelled: Examples | None) -> _Training:
    if labelled is None:
        raise UserError("A supervised stage I needs a data set with class labels.")
    phase = supervised.classifier(estimation.stage_one, int(labelled.labels.max()) + 1)
    inputs = [fingerprint(labelled.inputs, labelled.labels)]
    return _Training(phase, labelled, Identity(of_stage_one, estimation.settings, inputs))


def _place(training: _Training, store: StageStore) -> str:
    phase, examples, identity, is_half = training
    earlier = earlier_stage_one(phase.name, identity.settings, examples.inputs, is_half, store.seed)
    return earlier if not store.run and store.holds(earlier) else store.place(phase.name, identity, ROLE)


def has_begun(plan: Plan, images: np.ndarray, store: StageStore) -> bool:
    """Whether the store holds the plan's self-supervised stage I of these images."""
    assert plan.estimation
    return store.holds(_place(_self_supervised_trainings(plan.estimation, images)[0], store))


def pretrain(
    estimation: Estimation, images: np.ndarray, store: StageStore, labelled: Examples | None = None
) -> NetworkEncoder:
    """Trains on the normal uint8 images [N, S, S, 3], or on the `labelled` ones if stage I is supervised."""

    def trained(training: _Training) -> NetworkEncoder:
        phase, examples, identity, _ = training
        return NetworkEncoder(
            estimation,
            image_size=images.shape[1],
            identity=identity.inputs,
            network=phase.network,
            variables=store.train([phase], examples, identity, ROLE, _place(training, store)),
            seed=store.seed,
            most_devices=store.system.devices,
        )

    if estimation.pretraining == "pretrained":
        return pretrained_encoder(estimation, store.seed, store.system.devices)
    if estimation.pretraining == "supervised":
        return trained(_supervised_training(estimation, labelled))
    first, *second = map(trained, _self_supervised_trainings(estimation, images))
    return dataclasses.replace(first, of_second_half=second[0]) if second else first
