"""`knn` or `patch` as an ONNX model, which takes images of any size and runs with onnxruntime alone."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto
from onnx.helper import make_graph, make_node, make_tensor_value_info

from rotax.config.catalogue import METHODS
from rotax.errors import RunError, UserError
from rotax.export.jax_export import p_value_table
from rotax.export.onnx_encoders import encode
from rotax.export.onnx_graph import Graph, Value
from rotax.images.resizing import WEIGHT_SCALE, resize, resize_all
from rotax.model import Model
from rotax.networks.pretrained import PretrainedEncoder
from rotax.scoring.conformal import p_values
from rotax.scoring.extraction import feature_shapes
from rotax.scoring.patch_maps import patch_windows, worst_count
from rotax.version import __version__

OPSET, IR_VERSION = 20, 9
TOLERANCE = 1e-3  # In normality, which is a cosine.


def check_exportable(model: Model) -> None:
    method = model.plan.method
    if not METHODS[method.name].has_bank or method.score.detector not in ("own", "knn"):
        raise UserError(
            f"ONNX holds knn and patch with their own scores, and this model is {method.name}. "
            "Give --out another suffix for a jax.export file, which holds any method."
        )
    if method.network.precision != "float32":
        raise UserError("ONNX computes in float32, and this model's threshold is for bfloat16. Fit it in float32.")


def _filter_weights(graph: Graph, length: Value, side: int) -> Value:
    """[side, length]: the whole-number weights of `rotax.images.resizing`, in float64."""

    def wide(value: Value | float | np.ndarray) -> Value:
        return graph.Cast(value, to=TensorProto.DOUBLE)

    sources = graph.Mul(graph.Range(1, graph.Mul(length, 2), 2), side)
    targets = graph.Mul(2 * np.arange(side)[:, None] + 1, length)
    longer = wide(graph.Max(length, side))
    x = graph.Div(wide(graph.Abs(graph.Sub(sources, targets))), graph.Mul(longer, wide(2)))
    near = graph.Add(graph.Mul(graph.Mul(graph.Sub(graph.Mul(x, wide(1.5)), wide(2.5)), x), x), wide(1))
    far = graph.Mul(graph.Sub(wide(2.5), graph.Mul(x, wide(0.5))), x)
    far = graph.Add(graph.Mul(graph.Sub(far, wide(4)), x), wide(2))
    cubic = graph.Where(graph.Less(x, wide(1)), near, graph.Where(graph.Less(x, wide(2)), far, wide(0)))
    stretch = graph.Div(longer, wide(side))
    return graph.Round(graph.Mul(cubic, graph.Div(wide(WEIGHT_SCALE), stretch)))


def resized(graph: Graph, image: Value, side: int) -> Value:
    """uint8 [H, W, 3] -> float32 [3, side, side], with the very pixels of `rotax.images.resizing`.

    In float32 a few would round the other way, and one grey level can move a map by a thousandth.
    """
    rows, columns = (_filter_weights(graph, graph.Gather(graph.Shape(image), axis), side) for axis in (0, 1))
    # Nothing is transposed before a product, since onnxruntime may fuse the two into a kernel that lacks float64.
    by_row = graph.Cast(graph.Reshape(image, [0, -1]), to=TensorProto.DOUBLE)
    halfway = graph.Reshape(graph.MatMul(rows, by_row), [side, -1, 3])
    sums = graph.MatMul(columns, halfway)
    totals = graph.Mul(graph.Unsqueeze(graph.ReduceSum(rows, [1]), [1]), graph.ReduceSum(columns, [1]))
    pixels = graph.Cast(graph.Round(graph.Div(sums, totals)), to=TensorProto.FLOAT)
    return graph.Transpose(graph.Clip(pixels, 0.0, 255.0), perm=[2, 0, 1])


def _spreading_matrix(graph: Graph, length: Value, grid: int) -> Value:
    """[length, grid]: the weights of `patch_maps.to_pixels`."""
    centres, deviation = patch_windows(grid)
    pixels = graph.Unsqueeze(graph.Div(graph.Range(0.5, length, 1.0), length), [1])
    distances = graph.Div(graph.Sub(pixels, centres), deviation)
    return graph.Softmax(graph.Mul(graph.Mul(distances, distances), -0.5))


def _turned(graph: Graph, planes: Value, side: int, degrees: np.ndarray) -> Value:
    """[A, C, side, side], each turned by its angle as `geometry.warp` does."""
    y, x = np.mgrid[:side, :side] * 2 / max(side - 1, 1) - 1
    cos, sin = (function(np.radians(degrees))[:, None, None] for function in (np.cos, np.sin))
    sources = np.stack([cos * x - sin * y, cos * y + sin * x], axis=-1)
    return graph.GridSample(planes, sources, align_corners=1, padding_mode="reflection")


def _score_one(graph: Graph, model: Model, image: Value) -> tuple[Value, Value, int]:
    """An image [3, S, S] -> its normality, and its map [h, h] of side h."""
    settings, side = model.plan.method, model.image_size
    turns = {"none": 1, "quarter-turns": 4, "any-angle": settings.score.angles}[settings.score.search]
    angles, images = 360 * np.arange(turns) / turns, graph.Unsqueeze(image, [0])
    if turns > 1:
        images = graph.Round(_turned(graph, graph.Tile(images, [turns, 1, 1, 1]), side, angles))

    encoder, bank = model.method.extractor.network, model.fitted["bank"]
    assert isinstance(encoder, PretrainedEncoder)
    if settings.name == "knn":
        grid, output = 1, "features"
    else:
        grid = feature_shapes(model.method.extractor, side)["patches"].shape[1]
        output = "middle_patches" if settings.score.depth == "middle" else "patches"
    queries = graph.unit(encode(graph, encoder, model.variables, images, side, output))
    bank = bank.reshape(-1, bank.shape[-1])
    cosines, neighbours = graph.MatMul(queries, bank.T), min(settings.score.neighbours, len(bank))
    if neighbours == 1:
        by_patch = graph.ReduceMax(cosines, [-1], keepdims=0)
    else:
        by_patch = graph.ReduceMean(graph.TopK(cosines, [neighbours], outputs=2)[0], [-1], keepdims=0)
    worst, _ = graph.TopK(by_patch, [worst_count(grid**2)], largest=0, outputs=2)
    by_turn, maps = graph.ReduceMean(worst, [-1], keepdims=0), graph.Reshape(by_patch, [turns, 1, grid, grid])
    if turns > 1 and grid > 1:
        maps = _turned(graph, maps, grid, -angles)
    best = graph.ArgMax(by_turn, keepdims=0)
    return graph.Gather(by_turn, best), graph.Squeeze(graph.Gather(maps, best), [0]), grid


def serialise(model: Model) -> bytes:
    """`images` uint8 [N, H, W, 3] -> `normality` [N], `p_value` [N], and for patch `map` [N, H, W]."""
    graph, floats = Graph(), TensorProto.FLOAT
    # The body of a loop over the images, which keeps memory flat.
    one_score, one_map, grid = _score_one(graph, model, resized(graph, "image", model.image_size))
    results = [make_tensor_value_info(one_score, floats, []), make_tensor_value_info(one_map, floats, [grid, grid])]
    body = make_graph(graph.take_nodes(), "one", [make_tensor_value_info("image", TensorProto.UINT8, None)], results)

    normality, maps = graph.Scan("images", body=body, num_scan_inputs=1, outputs=2)
    outputs = {"normality": (normality, ["N"]), "p_value": (graph.Mul(normality, np.nan), ["N"])}
    if model.calibration is not None:
        is_no_higher = graph.LessOrEqual(model.calibration, graph.Unsqueeze(normality, [1]))
        ranks = graph.ReduceSum(graph.Cast(is_no_higher, to=TensorProto.INT64), [1], keepdims=0)
        outputs["p_value"] = graph.Gather(p_value_table(len(model.calibration)), ranks), ["N"]
    if model.has_maps:
        height, width = (graph.Cast(graph.Gather(graph.Shape("images"), axis), to=floats) for axis in (1, 2))
        down, across = (_spreading_matrix(graph, length, grid) for length in (height, width))
        outputs["map"] = (
            graph.Sub(1.0, graph.MatMul(graph.MatMul(down, maps), graph.Transpose(across))),
            ["N", "H", "W"],
        )

    graph.nodes += [make_node("Identity", [value], [name]) for name, (value, _) in outputs.items()]
    inputs = [make_tensor_value_info("images", TensorProto.UINT8, ["N", "H", "W", 3])]
    described = [make_tensor_value_info(name, floats, shape) for name, (_, shape) in outputs.items()]
    whole = onnx.helper.make_model(
        make_graph(graph.nodes, "rotax", inputs, described, graph.constants),
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="rotax",
        producer_version=__version__,
    )
    facts = {"threshold": model.threshold, "false_alarm_rate": model.false_alarm_rate}
    facts |= {"pixel_threshold": model.pixel_threshold} if model.has_maps else {}
    onnx.helper.set_model_props(whole, {name: repr(value) for name, value in facts.items() if value is not None})
    return whole.SerializeToString()


def check(content: bytes, model: Model) -> float:
    """Runs it beside the live model on images of other sizes, and returns their largest difference."""
    session, side = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"]), model.image_size
    rng = np.random.default_rng(0)
    source = model.exemplars.thumbnails[0] if model.exemplars else rng.integers(256, size=(8, 8, 3), dtype=np.uint8)
    oblong = resize(source, 2 * side + 5)[side // 3 :]
    large = (oblong + rng.normal(0, 4, oblong.shape[1:])).clip(0, 255)
    difference, p_agrees = 0.0, True
    for images in (large.astype(np.uint8)[None], source[None]):
        live = model.score(resize_all(images, side))
        normality, p_value, *maps = session.run(None, {"images": images})
        gaps = [normality - live.normality, *(each - model.anomaly_map(live.maps, each.shape[1:]) for each in maps)]
        difference = float(np.max([difference, *(np.abs(gap).max() for gap in gaps)]))
        p_agrees &= model.calibration is None or np.allclose(p_value, p_values(model.calibration, normality))
    if not (difference <= TOLERANCE and p_agrees):
        raise RunError(f"The export disagrees with the model (by {difference:.3g}), so nothing was written.")
    return difference
