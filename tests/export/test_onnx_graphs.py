"""The parts of the ONNX graph, each against the live model or a naive formula."""

import dataclasses

import jax
import numpy as np
import onnx
import pytest
from onnx.helper import make_empty_tensor_value_info, make_tensor_value_info

from rotax.config.planning import make_plan
from rotax.detector import recalibration
from rotax.errors import RunError
from rotax.export import onnx_export
from rotax.export.onnx_frames import Frames
from rotax.export.onnx_graph import BANK_BLOCK, Graph, open_session
from rotax.export.onnx_int8 import Int8Graph, TokenPruning
from rotax.images.decoding import read
from rotax.images.depth import PixelRule
from rotax.images.framing import Region
from rotax.model import Model
from rotax.networks import encoders, pretrained, vit
from tests.pictures import landscapes, stripes


def computed(graph, outputs, given):
    """The values of `outputs`, for a graph whose one input is called "given"."""
    kind = onnx.helper.np_dtype_to_tensor_dtype(given.dtype)
    inputs = [make_tensor_value_info("given", kind, [None] * given.ndim)]
    model = graph.to_model(inputs, list(map(make_empty_tensor_value_info, outputs)))
    return open_session(model.SerializeToString()).run(None, {"given": given})


def unit(vectors):
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(np.float32)


def prepared(frame, rule, side, shape=None, exact=True):
    graph = Graph()
    planes = Frames(graph, "given", rule, side, shape, exact).prepared(graph.Squeeze("given", [0]))
    return computed(graph, [planes], frame[None])[0].transpose(1, 2, 0)


@pytest.mark.parametrize("pads", [False, True])
@pytest.mark.parametrize(
    ("shape", "side"),
    [((64, 64), 448), ((448, 448), 448), ((896, 301), 448), ((1000, 1333), 224), ((1, 5), 42), ((9, 200), 37)],
)
def test_resizing_gives_the_very_same_pixels(shape, side, pads, noise):
    frame, rule = noise(*shape, 3), PixelRule(pads=pads)
    np.testing.assert_array_equal(prepared(frame, rule, side), read(frame, side, rule).pixels)


@pytest.mark.parametrize("pads", [False, True])
def test_a_region_is_cut_blanked_and_padded_as_the_model_does_it(pads, noise):
    rows, columns = np.mgrid[:90, :120]
    rule = PixelRule(region=Region(np.hypot(2 * (rows - 30), columns - 70) < 40), pads=pads)
    frame = noise(90, 120, 3)
    expected = read(frame, 56, rule).pixels
    np.testing.assert_array_equal(prepared(frame, rule, 56, (90, 120)), expected)
    in_float32 = prepared(frame, rule, 56, (90, 120), exact=False)
    assert np.abs(in_float32 - expected).max() <= 1 and (in_float32 != expected).mean() < 1e-3


@pytest.mark.parametrize(("rows", "neighbours"), [(3, 5), (2 * BANK_BLOCK + 1, 1), (2 * BANK_BLOCK + 1, 3)])
def test_searching_in_blocks_finds_the_nearest_rows(rows, neighbours, rng):
    queries, bank = unit(rng.normal(size=(2, 7, 16))), unit(rng.normal(size=(rows, 16)))
    graph = Graph()
    (found,) = computed(graph, [graph.nearest("given", bank, neighbours)], queries)
    np.testing.assert_allclose(found, np.sort(queries @ bank.T)[..., -neighbours:].mean(axis=-1), atol=1e-6)


def test_int8_products_do_not_saturate_on_the_largest_inputs_and_weights():
    kernel = np.ones((64, 16), np.float32) * np.array([1, -1] * 8, np.float32)
    graph, inputs = Int8Graph(), np.ones((1, 8, 64), np.float32)
    (outputs,) = computed(graph, [graph.dense("given", kernel, np.full(16, 0.5))], inputs)
    np.testing.assert_allclose(outputs, inputs @ kernel + 0.5, rtol=1e-5)


def test_the_two_step_search_is_a_lower_bound_and_right_for_the_worst_queries(rng):
    spread = 0.97 ** np.arange(96)
    bank, queries = unit(rng.normal(size=(700, 96)) * spread + 0.2), unit(rng.normal(size=(2, 80, 96)) * spread + 0.2)
    graph = Int8Graph()
    (found,) = computed(graph, [graph.nearest_in_two_steps("given", bank, searched=40)], queries)
    true = (queries @ bank.T).max(axis=-1)
    rounding = 0.01
    assert (found < true + rounding).all() and (found < true - rounding).any()
    np.testing.assert_allclose(np.sort(found)[:, :5], np.sort(true)[:, :5], atol=rounding)


@pytest.mark.parametrize("grid", [4, 5])
def test_pruning_keeps_the_varied_cells_whole_and_puts_values_back_in_place(grid, rng):
    by_cell = rng.normal(size=(2, 3, 3, 8))
    patches = by_cell.repeat(2, axis=1).repeat(2, axis=2)[:, :grid, :grid].astype(np.float32)
    patches[0, 1, 1], patches[0, 2, 3], patches[1, 0, 2], patches[1, 3, 0] = rng.normal(size=(4, 8))
    patches[:, 4:], patches[:, :, 4:] = 7, 9
    tokens = np.concatenate([np.full((2, 1, 8), 5, np.float32), patches.reshape(2, -1, 8)], axis=1)
    graph = Graph()
    pruning = TokenPruning(graph, images=2, grid=grid)
    pruned = pruning.prune("given")
    first_channel = graph.Slice(graph.Gather(pruned, 0, axis=2), [1], [grid**2], [1])
    kept, restored = computed(graph, [pruned, pruning.restore(first_channel)], tokens)
    assert kept.shape == (2, 1 + grid**2 - 6, 8) and (kept[:, 0] == 5).all()
    np.testing.assert_array_equal(restored, tokens[:, 1:, 0])


@pytest.fixture
def transformer_model(rng, monkeypatch):
    tiny = vit.ViT(128, depth=3, patch=14, layer_scale=True, middle=(1, 2))
    encoder = pretrained.PretrainedEncoder(tiny, None)
    kind = dataclasses.replace(encoders.ENCODERS["dinov2-base"], build=lambda _: encoder)
    monkeypatch.setitem(encoders.ENCODERS, "dinov2-base", kind)

    def build(method, settings, side=42, scale=0.0):
        plan = make_plan({"method.name": method, "network.name": "dinov2-base", "network.image_size": side}, settings)
        shapes = jax.eval_shape(encoder.init, jax.random.key(0), np.zeros((1, side, side, 3), np.float32))

        def drawn(path, leaf):
            mean = scale if path[-1].key.startswith("scale") else 0.0
            return rng.normal(mean, 0.1, leaf.shape).astype(np.float32)

        variables = jax.tree.map_with_path(drawn, shapes)
        return Model.unfitted(plan, variables, 0, side).fitted_to(landscapes(8))

    return build


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("knn", {"score.search": "any-angle"}),
        ("patch", {"score.search": "quarter-turns"}),
        ("patch", {"score.depth": "last"}),
    ],
)
def test_a_transformer_agrees_with_the_model_in_every_kind_of_file(method, settings, transformer_model):
    model = transformer_model(method, settings)
    model = dataclasses.replace(model, pixel_rule=PixelRule(pads="score.search" in settings))
    content = onnx_export.serialise(model)
    assert onnx_export.check(content, model) < 2e-4
    assert onnx_export.check(onnx_export.serialise(model, fixed_size=(50, 77)), model) < 2e-4
    frames = [*landscapes(2, seed=1, side=60), *stripes(1)]
    assert onnx_export.check_int8(onnx_export.serialise(model, int8=True), model, frames) < 0.01
    with pytest.raises(RunError, match="disagrees"):
        onnx_export.check(content, model.fitted_to(stripes(8)))


def test_pruning_is_left_out_where_its_noise_would_outweigh_the_parts_own_differences(transformer_model):
    model = transformer_model("patch", {"score.search": "quarter-turns"}, side=84, scale=1.0)
    # The bank holds every patch of its own images, so their distances are mere rounding until tokens are pruned.
    assert not recalibration._bears_pruning(model, list(landscapes(3)))
    assert recalibration._bears_pruning(model, list(stripes(3)))
    content = onnx_export.serialise(model, int8=True, prunes=True, fixed_size=(32, 32))
    assert onnx_export.check_int8(content, model, list(landscapes(3, seed=1))) < 0.1
