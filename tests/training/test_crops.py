import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np

from rotax.networks.equivariant import EquivariantNet
from rotax.networks.heads import with_heads
from rotax.system.digests import fingerprint
from rotax.training.phase import Examples, Phase
from rotax.training.step import batch_metrics
from rotax.transforms.sets import ROTATIONS
from tests.pictures import landscapes

EXAMPLES = Examples.of(landscapes(2, side=8))._replace(counts_as_negative=np.array([[True], [False]]))


def test_crops_run_at_half_the_grid_with_the_views_keys_and_leave_the_statistics_alone():
    def views(example):
        return ROTATIONS.apply(example.input), {"negative": example.counts_as_negative}

    def drawn(example):
        return ROTATIONS.apply(jax.random.uniform(example.key, (4, 4, 3)))

    def shown(outputs, labels, moment):
        return outputs | labels

    def run(phase):
        keys = jax.random.split(jax.random.key(0), 4)
        return jax.jit(functools.partial(batch_metrics, phase))(variables, EXAMPLES, keys, 0.0)

    network = with_heads(EquivariantNet(width=4, depth=0, stages=1, grid=4))
    variables = jax.jit(network.init)(jax.random.key(0), jnp.zeros((1, 8, 8, 3)))
    plain = Phase("plain", network, views, shown, None, in_fours=True)
    outputs, statistics = run(dataclasses.replace(plain, crops=drawn))
    assert outputs["last_map"].shape == (2, 4, 4, 4, 4) and outputs["crops"]["last_map"].shape == (2, 4, 2, 2, 4)
    np.testing.assert_array_equal(outputs["negative"], EXAMPLES.counts_as_negative)
    jax.tree.map(np.testing.assert_array_equal, statistics, run(plain)[1])
    half = with_heads(EquivariantNet(width=4, depth=0, stages=1, grid=2))
    with_view_keys, _ = run(dataclasses.replace(plain, network=half, views=lambda example: (drawn(example), {})))
    np.testing.assert_allclose(with_view_keys["last_map"], outputs["crops"]["last_map"], atol=1e-5)


def test_examples_without_negatives_keep_the_fingerprint_of_stored_work():
    plain = Examples.of(EXAMPLES.inputs)
    assert fingerprint(*plain) == fingerprint(plain.inputs, plain.preserving, plain.labels) != fingerprint(*EXAMPLES)
