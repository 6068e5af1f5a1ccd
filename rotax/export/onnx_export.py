"""`knn` or `patch` as an ONNX model, which takes camera frames and runs with onnxruntime alone."""

from collections.abc import Sequence

import numpy as np
from onnx import ModelProto, TensorProto
from onnx.helper import make_graph, make_node, make_tensor_value_info, set_model_props

from rotax.errors import UserError
from rotax.export.checks import largest_difference, sample_frames
from rotax.export.jax_export import p_value_table
from rotax.export.onnx_encoders import encode
from rotax.export.onnx_frames import Frames
from rotax.export.onnx_graph import Graph, Value, open_session
from rotax.export.onnx_int8 import Int8Graph, TokenPruning
from rotax.images.framing import Shape
from rotax.methods.registry import METHODS
from rotax.model import Model
from rotax.networks.pretrained import PretrainedEncoder
from rotax.networks.vit import ViT
from rotax.scoring.extraction import feature_shapes
from rotax.scoring.patch_maps import worst_count

TOLERANCE = 1e-3  # In normality, which is a cosine.
INT8_TOLERANCE = 0.2  # Its scores are meant to move, so this catches only a file that is broken.
SEARCHED_PER_WORST, FEWEST_SEARCHED = 6, 16  # Of the patches that meet the whole bank in an int8 file.


def _encoder(model: Model) -> PretrainedEncoder:
    encoder = model.method.extractor.network
    assert isinstance(encoder, PretrainedEncoder)
    return encoder


def check_exportable(model: Model, int8: bool = False) -> None:
    method = model.plan.method
    if not METHODS[method.name].has_bank or method.score.detector not in ("own", "knn"):
        raise UserError(
            f"ONNX holds knn and patch with their own scores, and this model is {method.name}. "
            "Give --out another suffix for a jax.export file, which holds any method."
        )
    # An int8 file gets its own threshold, so the precision of the model's does not matter.
    if method.network.precision != "float32" and not int8:
        raise UserError("ONNX computes in float32, and this model's threshold is for bfloat16. Fit it in float32.")
    if int8 and not (model.has_maps or isinstance(_encoder(model).backbone, ViT)):
        raise UserError(f"--int8 would not make knn on {method.network.name} any faster. Export it without.")


def _grid(model: Model) -> int:
    """The patches along a side; 1 for a method that scores whole images."""
    return feature_shapes(model.method.extractor, model.image_size)["patches"].shape[1] if model.has_maps else 1


def can_prune(model: Model) -> bool:
    is_transformer = isinstance(_encoder(model).backbone, ViT)
    return is_transformer and _grid(model) > 1 and model.plan.method.score.depth == "middle"


def _turned(graph: Graph, planes: Value, side: int, degrees: np.ndarray) -> Value:
    """[A, C, side, side], each turned by its angle as `geometry.warp` does."""
    y, x = np.mgrid[:side, :side] * 2 / max(side - 1, 1) - 1
    cos, sin = (function(np.radians(degrees))[:, None, None] for function in (np.cos, np.sin))
    sources = np.stack([cos * x - sin * y, cos * y + sin * x], axis=-1)
    return graph.GridSample(planes, sources, align_corners=1, padding_mode="reflection")


def _score_turns(graph: Graph, model: Model, images: Value, turns: int) -> tuple[Value, Value]:
    """[turns, 3, S, S] -> the normality of each [turns], and of its patches [turns, grid x grid]."""
    score, encoder, grid = model.plan.method.score, _encoder(model), _grid(model)
    bank = model.fitted["bank"].reshape(-1, model.fitted["bank"].shape[-1])
    output = "features"
    if model.has_maps:
        output = "middle_patches" if score.depth == "middle" else "patches"
    pruning = TokenPruning(graph, turns, grid) if isinstance(graph, Int8Graph) and graph.prunes else None
    prune = pruning.prune if pruning else None
    queries = graph.unit(encode(graph, encoder, model.variables, images, model.image_size, output, prune))
    deciding = worst_count(grid**2)
    if isinstance(graph, Int8Graph) and model.has_maps and score.neighbours == 1:
        searched = max(SEARCHED_PER_WORST * deciding, FEWEST_SEARCHED)
        query_count = pruning.kept_count if pruning else grid**2
        cosines = graph.nearest_in_two_steps(queries, bank, min(searched, query_count))
    else:
        cosines = graph.nearest(queries, bank, score.neighbours)
    worst, _ = graph.TopK(cosines, [deciding], largest=0, outputs=2)
    return graph.ReduceMean(worst, [-1], keepdims=0), pruning.restore(cosines) if pruning else cosines


def _score_one(graph: Graph, model: Model, image: Value) -> tuple[Value, Value]:
    """An image [3, S, S] -> its normality and its map [grid, grid], at the turn that makes it most normal."""
    score, grid = model.plan.method.score, _grid(model)
    turns = {"none": 1, "quarter-turns": 4, "any-angle": score.angles}[score.search]
    angles = 360 * np.arange(turns) / turns
    images = graph.Unsqueeze(image, [0])
    if turns > 1:
        images = graph.Round(_turned(graph, graph.Tile(images, [turns, 1, 1, 1]), model.image_size, angles))
    by_turn, by_patch = _score_turns(graph, model, images, turns)
    maps = graph.Reshape(by_patch, [turns, 1, grid, grid])
    if turns > 1 and grid > 1:
        maps = _turned(graph, maps, grid, -angles)
    best = graph.ArgMax(by_turn, keepdims=0)
    return graph.Gather(by_turn, best), graph.Squeeze(graph.Gather(maps, best), [0])


def _score_each(graph: Graph, model: Model, frames: Frames) -> list[Value]:
    """A loop over the `images`, which keeps memory flat."""
    before_the_loop = graph.take_nodes()
    state, inputs, outputs = [], [], []
    for outside, inside, dtype, rank in frames.pass_filters_into_loop():
        state.append(outside)
        inputs.append(make_tensor_value_info(inside, dtype, [None] * rank))
        outputs.append(make_tensor_value_info(graph.Identity(inside), dtype, [None] * rank))
    normality, patch_map = _score_one(graph, model, frames.prepared("image"))
    inputs.append(make_tensor_value_info("image", TensorProto.UINT8, None))
    outputs += [
        make_tensor_value_info(normality, TensorProto.FLOAT, []),
        make_tensor_value_info(patch_map, TensorProto.FLOAT, [_grid(model)] * 2),
    ]
    body = make_graph(graph.take_nodes(), "one", inputs, outputs)
    graph.nodes = before_the_loop
    return graph.Scan(*state, "images", body=body, num_scan_inputs=1, outputs=len(outputs))[-2:]


def _p_values(graph: Graph, calibration: np.ndarray, normality: Value) -> Value:
    if not len(calibration):
        return graph.Mul(normality, np.nan)
    is_no_higher = graph.LessOrEqual(calibration, graph.Unsqueeze(normality, [1]))
    ranks = graph.ReduceSum(graph.Cast(is_no_higher, to=TensorProto.INT64), [1], keepdims=0)
    return graph.Gather(p_value_table(len(calibration)), ranks)


def frame_shape(model: Model, fixed_size: Shape | None) -> Shape | None:
    """The one height and width that the file takes, or None if it takes any."""
    region = model.pixel_rule.region
    if region and fixed_size and (misfit := region.misfit(fixed_size)):
        raise UserError(f"--fixed-size {misfit}. Give it no size, and it takes the region's.")
    return (region.mask.shape[0], region.mask.shape[1]) if region else fixed_size


def serialise(model: Model, *, int8: bool = False, prunes: bool = False, fixed_size: Shape | None = None) -> bytes:
    """`images` uint8 [N, H, W, 3] -> `normality` [N], `p_value` [N], and for patch `map` [N, H, W].

    Args:
        model: for `int8`, its calibration must be of the int8 file's own scores.
        int8: make it quick, as `onnx_int8` describes.
        prunes: with `int8`, and for a model that `can_prune`, also drop tokens where the image is uniform.
        fixed_size: take one frame of this height and width, with no loop, no float64 and no unknown shape.
    """
    graph = Int8Graph(prunes) if int8 else Graph()
    shape = frame_shape(model, fixed_size)
    frames = Frames(graph, "images", model.pixel_rule, model.image_size, shape, exact=not (int8 or fixed_size))
    if fixed_size:
        image = frames.prepared(graph.Squeeze("images", [0]))
        normality, maps = (graph.Unsqueeze(each, [0]) for each in _score_one(graph, model, image))
    else:
        normality, maps = _score_each(graph, model, frames)

    sizes: list[int | str] = [1 if fixed_size else "N", *(shape or ("H", "W"))]
    results = {"normality": normality, "p_value": _p_values(graph, model.calibration.scores, normality)}
    metadata = {"threshold": model.calibration.threshold, "false_alarm_rate": model.calibration.rate}
    if model.has_maps:
        results["map"] = frames.anomaly_maps(maps, _grid(model))
        metadata["pixel_threshold"] = model.calibration.pixel_threshold
    outputs = []
    for name, value in results.items():
        graph.nodes.append(make_node("Identity", [value], [name]))
        outputs.append(make_tensor_value_info(name, TensorProto.FLOAT, sizes if name == "map" else sizes[:1]))
    whole = graph.to_model([make_tensor_value_info("images", TensorProto.UINT8, [*sizes, 3])], outputs)
    set_model_props(whole, {name: repr(value) for name, value in metadata.items() if value is not None})
    return whole.SerializeToString()


def signature(content: bytes) -> str:
    whole = ModelProto.FromString(content).graph
    sizes = [size.dim_param or str(size.dim_value) for size in whole.input[0].type.tensor_type.shape.dim]
    return f"images uint8 [{', '.join(sizes)}] -> ({', '.join(output.name for output in whole.output)})"


def check(content: bytes, model: Model) -> float:
    """Runs a float file beside the live model, and returns their largest difference."""
    session, side = open_session(content), model.image_size
    _, height, width, _ = session.get_inputs()[0].shape
    shapes = (
        [(height, width)] if isinstance(height, int) else [(side + 9, 2 * side + 5), (side // 2 + 4, side // 3 + 1)]
    )
    batches = [sample_frames(model, shape, 1) for shape in shapes]
    return largest_difference(model, lambda images: session.run(None, {"images": images}), batches, TOLERANCE)


def check_int8(content: bytes, model: Model, frames: Sequence[np.ndarray]) -> float:
    """Likewise for normality alone. It takes real frames, since the int8 file is only close on such ones."""
    session = open_session(content)

    def run(images: np.ndarray) -> list[np.ndarray]:
        return session.run(["normality", "p_value"], {"images": images})

    return largest_difference(model, run, [frame[None] for frame in frames], INT8_TOLERANCE)
