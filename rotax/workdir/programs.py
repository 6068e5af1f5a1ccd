"""A digest of what a method computes in training. An edit to a plug-in that leaves it alone needs no training."""

import functools
from collections.abc import Sequence

import jax
import numpy as np
from jax import Array

from rotax.networks.layers import Variables
from rotax.system.chunks import take_rows
from rotax.system.digests import digest
from rotax.training.loop import batch_size_for
from rotax.training.phase import Examples, Phase
from rotax.training.step import batch_metrics, initial_state


def _first_gradient(phase: Phase, batch: Examples, seed: Array, progress: Array) -> object:
    variables = initial_state(phase, take_rows(batch, slice(1)), seed).variables
    keys = jax.random.split(jax.random.key(seed), 4)

    def loss(params: Variables) -> tuple[Array, Variables]:
        metrics, statistics = batch_metrics(phase, variables | {"params": params}, batch, keys, progress)
        return metrics["loss"], statistics

    return variables, jax.grad(loss, has_aux=True)(variables["params"])


def program_digest(phases: Sequence[Phase], examples: Examples) -> str:
    """It holds for one version of JAX and one platform. It is empty where a `start` or a callback runs outside JAX."""
    if any(phase.start for phase in phases):
        return ""
    programs = []
    for phase in phases:
        batch = take_rows(examples, slice(batch_size_for(phase.train, len(examples.inputs))))
        text = jax.jit(functools.partial(_first_gradient, phase)).lower(batch, np.uint32(0), np.float32(0)).as_text()
        if "callback" in text:
            return ""
        programs.append([phase.name, repr(phase.train), text])
    return digest(programs)
