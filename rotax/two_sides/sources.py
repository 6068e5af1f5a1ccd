"""The three sources of a mask: stages I and II, PNDA's sampler, and labels that are known."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import softmax

from rotax.methods import pnda
from rotax.plan import Estimation
from rotax.scoring.extraction import extract
from rotax.system.digests import fingerprint
from rotax.training.phase import Examples
from rotax.transforms.negatives import NEGATIVES
from rotax.transforms.sets import SETS, Transformations
from rotax.two_sides import stage_one, stage_two
from rotax.two_sides.mask import Estimate, every_rotation_or_none
from rotax.workdir.identity import Identity, of_stage_one
from rotax.workdir.stage_store import Arrays, StageStore

ESTIMATE_ROLES = ("stage I", "stage II", "pnda sampler")  # As a record names the stages that come before a method's.


class Given(NamedTuple):
    """What a caller gives besides the normal images."""

    labelled: Examples | None = None  # Images of every class, for a supervised stage I.
    mask: np.ndarray | None = None  # bool [N, K], which takes the place of an estimate.
    own_transformations: Transformations | None = None  # A user's functions, if the mask is about those.

    def take(self, rows: np.ndarray) -> "Given":
        """For some of the normal images."""
        return self if self.mask is None else self._replace(mask=self.mask[rows])


NOTHING_GIVEN = Given()


def estimate_transformations(
    estimation: Estimation, inputs: np.ndarray, store: StageStore, given: Given = NOTHING_GIVEN
) -> Estimate:
    """The one entry to stages I and II, for uint8 images or patches [N, S, S, 3]."""
    if given.mask is not None:
        return Estimate.of_mask(given.mask)
    if estimation.source == "pnda":
        return _by_pnda(estimation, inputs, store)
    encoder = stage_one.pretrain(estimation, inputs, store, given.labelled)
    estimate = stage_two.estimate(encoder, SETS[estimation.stage_two.transformations], inputs, store)
    if not estimation.judges_negatives:
        return estimate
    return dataclasses.replace(estimate, of_negatives=stage_two.estimate(encoder, NEGATIVES, inputs, store))


def _by_pnda(estimation: Estimation, inputs: np.ndarray, store: StageStore) -> Estimate:
    """An image is agnostic if a rotation classifier stays unsure of it."""
    sampler = pnda.sampler(estimation.stage_one)
    identity = Identity(of_stage_one, estimation.settings, [fingerprint(inputs)])
    variables = store.train(sampler.phases, Examples.of(inputs), identity)

    def logits_of(images: np.ndarray) -> Arrays:
        description, limit = "Sampling agnostic images", store.system.devices
        features = extract(sampler.extractor, variables, store.seed, images, description, most_devices=limit)
        return {"logits": np.asarray(features["logits"])}

    def estimate_from(logits: np.ndarray) -> Estimate:
        log_upright = jax.nn.log_softmax(logits)[..., 0]
        agnostic = pnda.is_agnostic(jnp.asarray(logits))
        return Estimate(softmax(log_upright, axis=1), every_rotation_or_none(agnostic))

    kept = store.remembered(lambda: logits_of(inputs), {"logits": np.zeros((len(inputs), 4, 4), np.float32)})
    return dataclasses.replace(estimate_from(**kept), of_others=lambda others: estimate_from(**logits_of(others)))
