import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rotax.config.planning import make_plan
from rotax.methods.registry import METHODS
from rotax.networks.encoders import build_encoder
from rotax.networks.layers import Training
from rotax.networks.resnet import ResNet, WideResNet
from rotax.networks.vit import ViT


def shapes(network):
    return jax.eval_shape(network.init_with_output, jax.random.key(0), np.zeros((2, 32, 32, 3), np.float32))


def test_the_default_resnet_is_the_cifar_resnet_18():
    outputs, variables = shapes(ResNet())
    assert sum(leaf.size for leaf in jax.tree.leaves(variables["params"])) == 11_168_832
    assert outputs["features"].shape == (2, 512)


def test_the_default_wide_resnet_is_wrn_16_4():
    outputs, variables = shapes(WideResNet())
    assert sum(leaf.ndim == 4 for leaf in jax.tree.leaves(variables["params"])) == 16
    assert outputs["features"].shape == (2, 256)


@pytest.mark.parametrize(("width", "stages"), [(8, 1), (24, 3)])
def test_width_and_stages_set_the_features(width, stages):
    assert shapes(ResNet(width, 1, stages, "strided", 8))[0]["features"].shape == (2, width * 2 ** (stages - 1))


@pytest.mark.parametrize(("stem", "side"), [("strided", 8), ("twice_strided", 4)])
def test_a_strided_stem_brings_any_image_down_to_its_grid(stem, side):
    network, images = ResNet(8, 1, 1, stem, 8), np.zeros((2, 40, 40, 3), np.float32)
    maps, _ = jax.eval_shape(lambda: network.init_with_output(jax.random.key(0), images, None, 1, method="stage_maps"))
    assert maps[0].shape == (side, side, 2, 8)


@pytest.mark.parametrize("budget", ["cpu", "fast"])
def test_no_short_recipe_shrinks_images_of_the_size_that_was_asked_for(budget):
    chosen = {"budget": budget, "data.name": "folder", "data.image_size": 64, "method.rotation_aware": True}
    masked = make_plan(chosen, {"method.name": "unicon"})
    trained = [name for name, entry in METHODS.items() if entry.trains]
    plans = [make_plan(chosen, {"method.name": name, "method.rotation_aware": False}) for name in trained]
    assert {plan.method.network.grid for plan in plans} | {masked.estimation.stage_one.network.grid} == {0}

    def side_of_last_map(side):
        encoder, images = build_encoder(masked.method.network), np.zeros((1, side, side, 3), np.float32)
        return jax.eval_shape(encoder.init_with_output, jax.random.key(0), images)[0]["last_map"].shape[1]

    assert side_of_last_map(64) == 2 * side_of_last_map(32)


def test_a_transformer_in_bfloat16_is_near_float32_in_scoring_and_in_its_gradient(rng):
    images, network = rng.random((2, 8, 8, 3), np.float32), ViT(width=16, depth=2, patch=4)
    variables = jax.jit(network.init)(jax.random.key(0), images)

    @functools.partial(jax.jit, static_argnums=0)
    def results(precision):
        training = Training(None, dtype=jnp.dtype(precision))
        gradient = jax.grad(lambda images: network.apply(variables, images, training)["features"][:, 0].sum())
        return network.clone(precision=precision).apply(variables, images)["features"], gradient(images)

    for narrow, wide in zip(results("bfloat16"), results("float32"), strict=True):
        assert narrow.dtype == np.float32 and 0 < np.linalg.norm(narrow - wide) < 0.05 * np.linalg.norm(wide)
