import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rotax.networks.convolution import as_lax_conv, as_matrix_products, convolve
from rotax.networks.winograd import winograd
from rotax.system.machine import traced_for


def assert_matches_lax_conv(rng, convolution, shape, size, stride, dtype=np.float32, tolerance=5e-5):
    maps = rng.standard_normal(shape, dtype)
    kernel = rng.standard_normal((size, size, shape[-1], 5), dtype)
    cotangent = rng.standard_normal(jax.eval_shape(lambda: as_lax_conv(maps, kernel, stride)).shape, dtype)

    def with_gradients(function, maps, kernel, cotangent):
        output, pull_back = jax.vjp(lambda maps, kernel: function(maps, kernel, stride), maps, kernel)
        return output, *pull_back(cotangent)

    run = jax.jit(with_gradients, static_argnums=0)
    results = [run(function, maps, kernel, cotangent) for function in (convolution, as_lax_conv)]
    for ours, reference in zip(*results, strict=True):
        np.testing.assert_allclose(ours, reference, atol=tolerance * np.abs(reference).max(), strict=True)


def by_winograd(maps, kernel, stride):
    return winograd(maps, kernel)


@pytest.mark.parametrize("sides", [(32, 32), (20, 17), (8, 9), (13, 8), (4, 4), (3, 2), (2, 2)])
def test_winograd_matches_lax_conv_in_values_and_gradients(rng, sides):
    assert_matches_lax_conv(rng, by_winograd, (*sides, 3, 17), 3, 1)


def test_in_float64_winograd_is_exact_so_the_float32_tolerance_covers_rounding_alone(rng):
    with jax.enable_x64():
        assert_matches_lax_conv(rng, by_winograd, (20, 17, 3, 17), 3, 1, np.float64, tolerance=1e-11)


@pytest.mark.parametrize(
    ("shape", "size", "stride"),
    [
        ((16, 16, 3, 16), 3, 1),
        ((16, 16, 128, 64), 3, 2),
        ((16, 16, 3, 16), 3, 3),
        ((1, 2, 3, 16), 3, 1),
        ((9, 9, 3, 3), 3, 1),
        ((9, 8, 3, 16), 3, 2),
        ((7, 7, 3, 4), 1, 2),
        ((9, 8, 3, 3), 4, 2),
        ((6, 8, 3, 3), 4, 2),
        ((2, 2, 128, 16), 3, 1),
        ((16, 16, 3, 16), 5, 1),
        ((16, 12, 16, 8), 5, 1),
        ((2, 4, 3, 3), 5, 1),
        ((7, 8, 3, 3), 5, 1),
        ((8, 8, 3, 3), 5, 2),
    ],
)
def test_every_kind_of_layer_matches_lax_conv_in_values_and_gradients(rng, shape, size, stride):
    assert_matches_lax_conv(rng, as_matrix_products, shape, size, stride)


@pytest.mark.parametrize(("size", "stride"), [(1, 2), (3, 1), (4, 2), (5, 1), (7, 2)])
def test_on_a_cpu_no_kernel_trains_as_lax_conv_which_is_slow_inside_a_loop(rng, size, stride):
    maps, kernel = np.ones((10, 9, 2, 3), np.float32), np.ones((size, size, 3, 5), np.float32)
    gradient = jax.value_and_grad(lambda *given: convolve(*given, stride).sum(), argnums=(0, 1))
    with traced_for("cpu"):
        assert "stablehlo.convolution" not in jax.jit(gradient).lower(maps, kernel).as_text()
        assert_matches_lax_conv(rng, convolve, maps.shape, size, stride)


@pytest.mark.parametrize(("channels", "is_unfolded"), [(16, True), (8, False)])
def test_a_gpu_unfolds_a_small_map_only_if_its_channels_fill_tiles(rng, channels, is_unfolded):
    maps, kernel = np.ones((4, 4, 2, channels), np.float32), np.ones((5, 5, channels, 5), np.float32)
    with traced_for("cuda"):
        lowered = jax.jit(lambda *given: convolve(*given)).lower(maps, kernel).as_text()
        assert ("stablehlo.convolution" not in lowered) == is_unfolded
        assert_matches_lax_conv(rng, convolve, maps.shape, 5, 1)


def test_a_large_kernel_has_the_same_gradient_when_the_batch_is_split_over_devices(rng):
    maps, kernel = rng.standard_normal((8, 8, 4, 3), np.float32), rng.standard_normal((7, 7, 3, 5), np.float32)

    def gradient(convolution, maps, kernel):
        return jax.grad(lambda kernel: jnp.sin(convolution(maps, kernel, 2)).sum())(kernel)

    mesh = jax.sharding.Mesh(jax.devices()[:2], "batch")
    specs = {"in_specs": (jax.P(None, None, "batch"), jax.P()), "out_specs": jax.P()}
    split = jax.jit(jax.shard_map(functools.partial(gradient, convolve), mesh=mesh, **specs))(maps, kernel)
    np.testing.assert_allclose(split, gradient(as_lax_conv, maps, kernel), atol=1e-3)


def test_a_large_kernel_scores_as_lax_conv():
    maps, kernel = np.ones((10, 9, 2, 3), np.float32), np.ones((7, 7, 3, 5), np.float32)
    assert "stablehlo.convolution" in jax.jit(convolve).lower(maps, kernel).as_text()


def test_in_bfloat16_only_the_factors_and_the_result_are_rounded(rng):
    """Winograd's transforms cancel large terms, and in bfloat16 would be off by five per cent."""
    maps, kernel = (rng.standard_normal(shape).astype(jnp.bfloat16) for shape in ((16, 16, 3, 16), (3, 3, 16, 5)))
    ours, exact = jax.jit(convolve)(maps, kernel), as_lax_conv(maps.astype(np.float32), kernel.astype(np.float32), 1)
    assert ours.dtype == jnp.bfloat16
    assert np.linalg.norm(ours.astype(np.float32) - exact) < 2**-8 * np.linalg.norm(exact)
