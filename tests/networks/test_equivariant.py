import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rotax.networks.equivariant import EquivariantNet, sharing_rotations
from rotax.networks.heads import Head, with_heads
from rotax.networks.layers import Training, max_of_quads
from rotax.networks.layouts import join_rotations, pool_to_grid, turn_layout
from rotax.networks.resnet import ResNet


def rotations(images):
    return np.stack([np.rot90(images, quarters, (1, 2)) for quarters in range(4)], axis=1)


def test_one_pass_gives_the_outputs_and_gradients_of_four(rng):
    """The width, the grid and the image's side all need rounding or resizing."""
    network = with_heads(EquivariantNet(width=6, depth=1, stages=2, grid=3), logits=Head(4))
    views = rotations(rng.random((3, 11, 11, 3), np.float32)).reshape(12, 11, 11, 3)
    variables = jax.jit(network.init)(jax.random.key(0), views)
    targets = rng.standard_normal((12, 4), np.float32)

    def trained(network):
        def loss(params):
            outputs, statistics = network.apply(variables | params, views, Training(None), mutable=["batch_stats"])
            return (outputs["logits"] * targets).sum(), (outputs, statistics)

        return jax.jit(jax.grad(loss, has_aux=True))({"params": variables["params"]})

    shared, separate = (jax.tree.leaves(trained(each)) for each in (sharing_rotations(network), network))
    for ours, expected in zip(shared, separate, strict=True):
        assert np.ptp(expected) > 0
        np.testing.assert_allclose(ours, expected, atol=1e-4 * np.abs(expected).max())


def test_any_network_s_joined_maps_turn_with_the_image(rng):
    images, bias = rng.random((2, 4, 4, 3)), rng.random((1, 1, 4, 4, 3))

    def layout(images):
        return join_rotations(np.cumsum(rotations(images), axis=2) + bias)

    for quarters in range(4):
        np.testing.assert_array_equal(layout(np.rot90(images, quarters, (1, 2))), turn_layout(layout(images), quarters))


@pytest.mark.parametrize(("side", "grid"), [(4, 2), (3, 2), (2, 4), (7, 4), (5, 1)])
def test_pooling_takes_each_cell_s_mean_by_area(rng, side, grid):
    maps = rng.random((2, side, side, 3), np.float32)
    fine = maps.repeat(grid, axis=1).repeat(grid, axis=2)
    expected = fine.reshape(2, grid, side, grid, side, 3).mean(axis=(2, 4))
    np.testing.assert_allclose(pool_to_grid(maps, grid), expected, rtol=1e-5)


def test_the_max_pool_agrees_with_a_plain_maximum_where_values_tie_too(rng):
    maps, weights = rng.integers(3, size=(4, 6, 2, 3)).astype(np.float32), rng.random((2, 3, 2, 3), np.float32)

    def plain(maps):
        return jnp.max(maps.reshape(2, 2, 3, 2, 2, 3), axis=(1, 3))

    np.testing.assert_array_equal(max_of_quads(maps), plain(maps))
    np.testing.assert_allclose(*(jax.vjp(pool, maps)[1](weights)[0] for pool in (max_of_quads, plain)), rtol=1e-6)


def test_a_head_on_a_grid_reads_each_quarter_of_the_last_map(rng):
    network = with_heads(EquivariantNet(width=4, stages=1, grid=4), grid=2, logits=Head(3, bias=False))
    outputs, variables = jax.jit(network.init_with_output)(jax.random.key(0), rng.random((2, 8, 8, 3), np.float32))
    quarters = np.asarray(outputs["last_map"]).reshape(2, 2, 2, 2, 2, 4).mean(axis=(2, 4))
    expected = quarters.reshape(2, 16) / 2 @ variables["params"]["logits"]["output"]["kernel"]
    np.testing.assert_allclose(outputs["logits"], expected, atol=1e-5)


@pytest.mark.parametrize("encoder", [EquivariantNet(width=4, stages=2), ResNet(4, 1, 2, "strided")])
@pytest.mark.parametrize("side", [16, 64])
def test_a_network_without_a_grid_keeps_the_size_of_its_images(encoder, side):
    outputs, _ = jax.eval_shape(encoder.init_with_output, jax.random.key(0), np.zeros((1, side, side, 3), np.float32))
    assert outputs["last_map"].shape[1] == side // 4
