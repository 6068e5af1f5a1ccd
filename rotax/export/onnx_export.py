"""A detector on a pretrained encoder as an ONNX model, which goes from a camera's frames to verdicts.

The graph is written by hand, because jax2onnx cannot be installed beside our Orbax. So a change to an encoder, to
resizing or to a score must be made here too. The float file has only standard operators, for other runtimes' sake.
"""

import functools

import numpy as np
from onnx import TensorProto
from onnx.helper import make_graph, make_node, make_tensor_value_info, np_dtype_to_tensor_dtype, set_model_props

from rotax.errors import UserError
from rotax.export.checks import frame_shape, frame_type, largest_difference, sample_frames
from rotax.export.jax_export import p_value_table
from rotax.export.onnx_encoders import encoder_of
from rotax.export.onnx_frames import Frames
from rotax.export.onnx_graph import Graph, Value, open_session, outputs_of
from rotax.export.onnx_int8 import Int8Graph
from rotax.export.onnx_scores import grid_of, score_image
from rotax.images.framing import Shape
from rotax.methods.registry import METHODS
from rotax.model import Model
from rotax.networks.vit import ViT

TOLERANCE = 1e-3  # In a cosine.
AUTO_TOLERANCE = 0.02  # In the score of `auto`, whose unit is about the deviation of good images.


def check_exportable(model: Model, int8: bool = False) -> None:
    method = model.plan.method
    if not METHODS[method.name].has_bank or method.score.detector not in ("own", "knn"):
        raise UserError(
            f"ONNX holds auto, knn and patch with their own scores, and this model is {method.name}. "
            "Give --out another suffix for a jax.export file, which holds any method."
        )
    # An int8 file gets its own threshold, so the precision of the model's does not matter.
    if method.network.precision != "float32" and not int8:
        raise UserError("ONNX computes in float32, and this model's threshold is for bfloat16. Fit it in float32.")
    if int8 and not (model.has_maps or isinstance(encoder_of(model).backbone, ViT)):
        raise UserError(f"--int8 would not make knn on {method.network.name} any faster. Export it without.")


def _score_each(graph: Graph, model: Model, frames: Frames) -> list[Value]:
    """A loop over the `images`, which keeps memory flat. The graph has no nodes yet."""
    results = score_image(graph, model, frames.prepared("image"))
    image = make_tensor_value_info("image", _input_type(model), [None] * 3)
    outputs = [make_tensor_value_info(result, TensorProto.FLOAT, None) for result in results]
    body = make_graph(graph.nodes, "one", [image], outputs)
    graph.nodes = []  # The constants stay, since a subgraph sees those of the graph round it.
    return graph.Scan("images", body=body, num_scan_inputs=1, outputs=len(outputs))


def _input_type(model: Model) -> int:
    return np_dtype_to_tensor_dtype(np.dtype(frame_type(model.pixel_rule)))


def _p_values(graph: Graph, calibration: np.ndarray, normality: Value) -> Value:
    if not len(calibration):
        return graph.Mul(normality, np.nan)
    is_no_higher = graph.LessOrEqual(calibration, graph.Unsqueeze(normality, [1]))
    ranks = graph.ReduceSum(graph.Cast(is_no_higher, to=TensorProto.INT64), [1], keepdims=0)
    return graph.Gather(p_value_table(len(calibration)), ranks)


def serialise(model: Model, *, int8: bool = False, fixed_size: Shape | None = None) -> bytes:
    """`images` [N, H, W, 3] -> `normality` [N], `p_value` [N], any `map` [N, H, W], and `anomalous` [N].

    Args:
        model: for `int8`, its calibration must be of the int8 file's own scores.
        int8: multiply in 8 bits, as `onnx_int8` describes.
        fixed_size: take one frame of this height and width, with no loop, no float64 and no unknown shape.
    """
    graph, calibration = Int8Graph() if int8 else Graph(), model.calibration
    shape = frame_shape(model.pixel_rule, fixed_size)
    frames = Frames(graph, model.pixel_rule, model.image_size, shape, exact=not (int8 or fixed_size))
    if fixed_size:
        image = frames.prepared(graph.Squeeze("images", [0]))
        normality, maps = (graph.Unsqueeze(each, [0]) for each in score_image(graph, model, image))
    else:
        normality, maps = _score_each(graph, model, frames)

    results = {"normality": normality, "p_value": _p_values(graph, calibration.scores, normality)}
    metadata = {"threshold": calibration.threshold}
    if calibration.own_threshold is None and calibration.threshold is not None:
        metadata["false_alarm_rate"] = calibration.rate
    if model.has_maps:
        results["map"] = frames.anomaly_maps("images", maps, grid_of(model))
        metadata["pixel_threshold"] = calibration.pixel_threshold
    if calibration.threshold is not None:
        # A score of NaN must not pass.
        results["anomalous"] = graph.Not(graph.GreaterOrEqual(normality, float(calibration.threshold)))
    sizes: list[int | str] = [1 if fixed_size else "N", *(shape or ("H", "W"))]
    outputs = []
    for name, value in results.items():
        graph.nodes.append(make_node("Identity", [value], [name]))
        kind = TensorProto.BOOL if name == "anomalous" else TensorProto.FLOAT
        outputs.append(make_tensor_value_info(name, kind, sizes if name == "map" else sizes[:1]))
    whole = graph.to_model([make_tensor_value_info("images", _input_type(model), [*sizes, 3])], outputs)
    set_model_props(whole, {name: repr(value) for name, value in metadata.items() if value is not None})
    return whole.SerializeToString()


def check(content: bytes, model: Model, fixed_size: Shape | None = None) -> float:
    """Runs a float file beside the live model, and returns their largest difference."""
    run = functools.partial(outputs_of, open_session(content))
    frames = sample_frames(model, frame_shape(model.pixel_rule, fixed_size))
    return largest_difference(model, run, frames, AUTO_TOLERANCE if model.plan.method.name == "auto" else TOLERANCE)
