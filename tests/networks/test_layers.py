import flax.linen as nn
import jax
import numpy as np
import pytest

from rotax.networks.layers import BatchNorm, Training
from rotax.system.machine import traced_for


class Normalised(nn.Module):
    affine: bool
    ours: bool

    @nn.compact
    def __call__(self, inputs, training):
        if self.ours:
            return BatchNorm(self.affine, name="norm")(inputs, training)
        options = {"momentum": 0.9, "use_scale": self.affine, "use_bias": self.affine, "name": "norm"}
        return nn.BatchNorm(use_running_average=training is None, **options)(inputs)


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
@pytest.mark.parametrize("training", [None, Training(np.zeros(6))])
@pytest.mark.parametrize(("shape", "affine"), [((5, 4, 6, 3), True), ((6, 3), False)])
def test_batch_norm_matches_flax_in_values_statistics_and_gradients(rng, shape, affine, training, platform):
    inputs, cotangent = 3 + rng.standard_normal((2, *shape), np.float32)
    ours, flax = (Normalised(affine, it) for it in (True, False))
    fresh = flax.init(jax.random.key(0), inputs, training)
    np.testing.assert_equal(*jax.device_get([ours.init(jax.random.key(0), inputs, training), fresh]))
    variables = jax.tree.map(lambda leaf: leaf + rng.random(leaf.shape, np.float32), fresh)

    def everything(network):
        def run(variables, inputs):
            return network.apply(variables, inputs, training, mutable=["batch_stats"])

        outputs, pull_back, statistics = jax.vjp(run, variables, inputs, has_aux=True)
        return jax.tree.leaves((outputs, statistics, pull_back(cotangent)))

    with traced_for(platform):
        both = jax.jit(lambda: (everything(ours), everything(flax)))()
    for found, expected in zip(*both, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


def test_tied_blocks_are_normalised_as_further_pixels_on_every_platform(rng):
    class Tied(nn.Module):
        @nn.compact
        def __call__(self, inputs):
            return BatchNorm(tied_blocks=4, name="norm")(inputs, Training(None))

    inputs = rng.standard_normal((3, 3, 2, 8), np.float32) + np.arange(8, dtype=np.float32)
    pixels = inputs.reshape(-1, 2)
    expected = (pixels - pixels.mean(axis=0)) / np.sqrt(pixels.var(axis=0) + 1e-5)
    for platform in ("cpu", "cuda"):
        with traced_for(platform):
            found, _ = Tied().apply(Tied().init(jax.random.key(0), inputs), inputs, mutable=True)
        np.testing.assert_allclose(found, expected.reshape(inputs.shape), atol=1e-5)
