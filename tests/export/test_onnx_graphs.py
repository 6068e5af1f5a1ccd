"""The parts of the ONNX graph, each against the live model or a naive formula."""

import dataclasses

import jax
import numpy as np
import onnx
import pytest
from onnx.helper import make_empty_tensor_value_info, make_tensor_value_info
from scipy import ndimage, special

from rotax.config.planning import make_plan
from rotax.errors import RunError
from rotax.export import jax_export, onnx_export, onnx_scores
from rotax.export.onnx_frames import Frames
from rotax.export.onnx_graph import BANK_BLOCK, Graph, open_session, outputs_of
from rotax.export.onnx_int8 import Int8Graph
from rotax.images.decoding import read
from rotax.images.depth import PixelRule
from rotax.images.framing import Region
from rotax.images.resizing import resize_all
from rotax.model import Model
from rotax.networks import encoders, pretrained, vit
from rotax.scoring import lens, registration
from tests.pictures import in_a_corner, keys, landscapes, stripes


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
    planes = Frames(graph, rule, side, shape, exact).prepared(graph.Squeeze("given", [0]))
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


@pytest.mark.parametrize("value_range", [(0.0, 4095.0), (0.0, 65535.0), (7012.5, 7840.25), (0.0, 1.0)])
def test_deep_frames_get_the_model_s_range_and_padding_within_both_kinds_of_file(value_range, rng):
    rule, frame = PixelRule(value_range, pads=True), rng.uniform(*value_range, (20, 33, 3))
    frame = frame.astype(np.float32 if value_range == (0, 1) else np.uint16)
    expected = read(frame, 28, rule).pixels.astype(int)
    for pixels in (prepared(frame.astype(np.float32), rule, 28), jax_export._prepared(rule, 28, frame)):
        assert np.abs(pixels - expected).max() <= 1 and (pixels != expected).mean() < 0.01


def test_the_jax_file_pads_and_resizes_frames_of_any_size(noise):
    rule, any_size = PixelRule(pads=True), jax.ShapeDtypeStruct(jax.export.symbolic_shape("H, W, 3"), np.uint8)
    exported = jax.export.export(jax.jit(lambda frame: jax_export._prepared(rule, 28, frame)))(any_size)
    for frame in (noise(90, 41, 3), noise(9, 200, 3)):
        assert np.abs(exported.call(frame) - read(frame, 28, rule).pixels.astype(int)).max() <= 1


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


def test_int8_products_are_those_of_whole_numbers_that_the_graph_itself_rounds(rng):
    """So they are the same on every processor, and one huge token costs the others no precision."""
    kernel, inputs = rng.normal(size=(64, 16)).astype(np.float32), rng.normal(size=(1, 8, 64)).astype(np.float32)
    inputs[0, 0] *= 1000

    def rounded(values, largest, axis):
        step = np.abs(values).max(axis, keepdims=True) / largest
        return step * np.rint(values / step)

    graph = Int8Graph()
    (outputs,) = computed(graph, [graph.dense("given", kernel, np.zeros(16))], inputs)
    np.testing.assert_allclose(outputs, rounded(inputs, 127, -1) @ rounded(kernel, 63, 0), rtol=1e-3, atol=1e-4)


@pytest.fixture
def transformer_model(rng, monkeypatch):
    tiny = vit.ViT(128, depth=3, patch=14, layer_scale=True, early=(1,), middle=(1, 2), texture=(1, 2))
    encoder = pretrained.PretrainedEncoder(tiny, None)
    kind = dataclasses.replace(encoders.ENCODERS["dinov2-base"], build=lambda _: encoder)
    monkeypatch.setitem(encoders.ENCODERS, "dinov2-base", kind)

    def build(method, settings, side=42, scale=0.0, images=None, **alignment):
        plan = make_plan({"method.name": method, "network.name": "dinov2-base", "network.image_size": side}, settings)
        shapes = jax.eval_shape(encoder.init, jax.random.key(0), np.zeros((1, side, side, 3), np.float32))

        def drawn(path, leaf):
            mean = scale if path[-1].key.startswith("scale") else 0.0
            return rng.normal(mean, 0.1, leaf.shape).astype(np.float32)

        variables = jax.tree.map_with_path(drawn, shapes)
        if images is not None:
            variables |= alignment
            variables["shortening"] = {"axes": np.linalg.qr(rng.standard_normal((128, 60), np.float32))[0]}
        return Model.unfitted(plan, variables, 0, side).fitted_to(landscapes(20) if images is None else images)

    return build


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("knn", {"score.search": "any-angle"}),
        ("knn", {"score.search": "shifts"}),
        ("patch", {"score.search": "quarter-turns", "score.depth": "middle"}),
        ("patch", {"score.depth": "last"}),
    ],
)
def test_a_transformer_agrees_with_the_model_in_every_kind_of_file(method, settings, transformer_model):
    model = transformer_model(method, settings)
    model = dataclasses.replace(model, pixel_rule=PixelRule(pads="score.search" in settings))
    content = onnx_export.serialise(model)
    assert onnx_export.check(content, model) < 2e-4
    assert onnx_export.check(onnx_export.serialise(model, fixed_size=(50, 77)), model, (50, 77)) < 2e-4
    frames = np.concatenate([landscapes(2, seed=1, side=42), stripes(1, side=42)])
    in_int8 = outputs_of(open_session(onnx_export.serialise(model, int8=True)), frames)
    np.testing.assert_allclose(in_int8["normality"], model.score(frames).normality, atol=0.01)
    with pytest.raises(RunError, match="disagrees"):
        onnx_export.check(content, model.fitted_to(stripes(8)))


def test_the_log_of_the_normal_distribution_holds_far_into_its_tail():
    graph, values = Graph(), np.linspace(-80, 8, 2000, dtype=np.float32)
    (found,) = computed(graph, [onnx_scores._log_ndtr(graph, "given")], values)
    np.testing.assert_allclose(found, special.log_ndtr(values), rtol=1e-4, atol=1e-6)


def assert_both_files_agree(model, frames, atol, int8_atol):
    live = model.score(frames)
    found = outputs_of(open_session(onnx_export.serialise(model)), frames)
    np.testing.assert_allclose(found["normality"], live.normality, atol=atol)
    np.testing.assert_allclose(found["map"], model.canvas.anomaly_map(live.maps, frames.shape[1:3]), atol=1e-3)
    in_int8 = outputs_of(open_session(onnx_export.serialise(model, int8=True)), frames)
    np.testing.assert_allclose(in_int8["normality"], live.normality, atol=int8_atol)


@pytest.mark.parametrize("search", ["none", "shifts-and-turns"])
def test_the_three_terms_agree_with_the_model(transformer_model, search):
    frames = np.concatenate([landscapes(3, seed=1, side=42), stripes(1, side=42)])
    # The last is a normal image, shifted and turned, which only a window can match.
    frames = np.concatenate([frames, np.rot90(in_a_corner(landscapes(1), 42), 1, (1, 2))])
    model = transformer_model("auto", {"score.search": search}, scale=1.0)
    assert_both_files_agree(model, frames, atol=0.01, int8_atol=0.3)


def test_a_moved_frame_is_aligned_as_the_model_aligns_it(transformer_model, rng):
    board = np.kron(rng.integers(40, 220, (7, 7, 3)), np.ones((10, 10, 1)))
    boards = (board + rng.normal(0, 3, (6, *board.shape))).astype(np.uint8)
    layout = registration.find_layout(boards[:4], aspect=1.5)
    model = transformer_model("patch", {}, side=70, scale=1.0, images=boards[:4], layout=layout)
    moved = ndimage.shift(ndimage.rotate(boards[4], 5, reshape=False, mode="nearest"), (5, -2, 0), mode="nearest")
    assert_both_files_agree(model, np.stack([moved, boards[5]]), atol=5e-4, int8_atol=0.01)


def test_a_loose_part_is_turned_level_as_the_model_turns_it(transformer_model):
    images = resize_all(keys(7, size=(96, 64)), 70)
    model = transformer_model("patch", {}, side=70, scale=1.0, images=images[:4], lens=lens.find_lens(images[:4], 1.5))
    assert_both_files_agree(model, images[4:], atol=5e-4, int8_atol=0.01)


def test_a_huge_channel_in_the_first_block_costs_the_int8_file_nothing(transformer_model):
    model = transformer_model("patch", {}, scale=1.0)
    first = model.variables["params"]["backbone"]["block0"]
    first["norm2"]["bias"][0], first["hidden"]["kernel"][0] = 500, 0
    model = dataclasses.replace(model).fitted_to(landscapes(20))
    assert_both_files_agree(model, landscapes(3, seed=1, side=42), atol=5e-4, int8_atol=0.005)
