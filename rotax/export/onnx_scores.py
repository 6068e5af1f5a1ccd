"""The scores of `rotax.methods.neighbours` and `rotax.methods.auto` in ONNX, and the search over viewpoints."""

import numpy as np
from scipy.special import log_ndtr

from rotax.export.onnx_encoders import encode
from rotax.export.onnx_graph import Graph, Value
from rotax.export.onnx_registration import Layout, Lens
from rotax.methods import auto
from rotax.methods.neighbours import ALIGNMENTS
from rotax.model import Model
from rotax.scoring.extraction import feature_shapes
from rotax.scoring.patch_maps import smoothing_matrix, worst_count
from rotax.scoring.search import WINDOW, WINDOW_CENTRES

PATCHES_AT = {"early": "early_patches", "middle": "middle_patches", "last": "patches"}  # By `score.depth`.


def grid_of(model: Model) -> int:
    """The patches along a side; 1 for a method that scores whole images."""
    return feature_shapes(model.method.extractor, model.image_size)["patches"].shape[1] if model.has_maps else 1


def _worst(graph: Graph, maps: Value, grid: int) -> Value:
    """Cosines [N, ...] of so many patches a side -> [N, 1], as `patch_maps.image_score` gives it."""
    worst, _ = graph.TopK(graph.Flatten(maps), [worst_count(grid**2)], largest=0, outputs=2)
    return graph.ReduceMean(worst, [-1])


def _cosines(graph: Graph, queries: Value, bank: np.ndarray, neighbours: int, grid: int) -> Value:
    """[N, grid x grid, D] -> [N, 1, grid, grid]."""
    cosines = graph.nearest(graph.unit(queries), bank.reshape(-1, bank.shape[-1]), neighbours)
    return graph.Reshape(cosines, [0, 1, grid, grid])


def _by_neighbours(graph: Graph, model: Model, images: Value) -> tuple[Value, Value]:
    """[N, 3, S, S] -> normality [N, 1], and maps [N, 1, grid, grid]."""
    score, grid, poses = model.plan.method.score, grid_of(model), None
    for name in ALIGNMENTS.keys() & model.variables.keys():
        poses = (Layout if name == "layout" else Lens)(graph, model.variables[name], images, model.image_size)
        places = np.asarray(ALIGNMENTS[name].places(model.variables[name], grid)).reshape(grid**2, -1)
        images = graph.Clip(graph.Round(poses.views), 0.0, 255.0)
    output = PATCHES_AT[score.depth] if model.has_maps else "features"
    (queries,) = encode(graph, model, images, [output])
    if shortening := model.variables.get("shortening"):
        queries = graph.unit(queries)
        along = graph.MatMul(queries, shortening["axes"])
        rest = graph.Sqrt(graph.Relu(graph.Sub(1.0, graph.ReduceSumSquare(along, [-1]))))
        queries = graph.Concat(along, rest, axis=-1)
    if poses:
        width, added = model.fitted["bank"].shape[1], places.shape[1]
        widened = graph.Pad(graph.unit(queries), [0, 0, 0, 0, 0, added])
        queries = graph.Add(widened, np.pad(places, ((0, 0), (width - added, 0))))
    maps = _cosines(graph, queries, model.fitted["bank"], score.neighbours, grid)
    maps = poses.where_seen(maps, grid) if poses else maps
    if score.smooth and model.has_maps:
        matrix = smoothing_matrix(grid)
        maps = graph.Sub(1.0, graph.MatMul(matrix, graph.MatMul(graph.Sub(1.0, maps), matrix)))
    return _worst(graph, maps, grid), poses.onto_frames(maps, grid) if poses else maps


def _log_ndtr(graph: Graph, values: Value) -> Value:
    """ONNX's Erf would round the tail to 0. log Phi(-z) + z^2 / 2 - log t is nearly a polynomial in t = 3 / (3 + z)."""
    knots = np.linspace(0.01, 1, 100)
    z = 3 / knots - 3
    highest, *others = np.polyfit(knots, log_ndtr(-z) + z**2 / 2 - np.log(knots), 9)
    t, polynomial = graph.Div(3.0, graph.Add(graph.Abs(values), 3.0)), highest
    for coefficient in others:
        polynomial = graph.Add(graph.Mul(polynomial, t), coefficient)
    tail = graph.Sum(polynomial, graph.Log(t), graph.Mul(graph.Mul(values, values), -0.5))
    return graph.Where(graph.Less(values, 0.0), tail, graph.Log(graph.Sub(1.0, graph.Exp(tail))))


def _by_three_terms(graph: Graph, model: Model, images: Value) -> tuple[Value, Value]:
    """As `_by_neighbours`, for `auto`."""
    fitted, grid = model.fitted, grid_of(model)
    features, patches, texture = encode(graph, model, images, ["features", "early_patches", "texture"])
    whole = graph.nearest(graph.unit(features), fitted["wholes"], 2)
    maps = _cosines(graph, patches, fitted["bank"], 1, grid)
    whitened = graph.MatMul(graph.Sub(texture, fitted["mean"]), fitted["whitening"])
    to_textures = graph.ReduceSumSquare(graph.Sub(whitened, fitted["textures"]), [-1], keepdims=0)
    distances = [graph.Sub(1.0, whole), graph.Sub(1.0, _worst(graph, maps, grid)), graph.ReduceMin(to_textures, [-1])]
    values = graph.Neg(graph.Log(graph.Add(graph.Relu(graph.Concat(*distances, axis=1)), auto.FLOOR)))
    standardised = graph.Div(graph.Sub(values, fitted["centres"]), fitted["spreads"])
    fisher = graph.MatMul(_log_ndtr(graph, standardised), -2 * fitted["weights"][:, None])
    return graph.Neg(graph.Sqrt(fisher)), maps


def _turned(graph: Graph, planes: Value, side: int, degrees: np.ndarray) -> Value:
    """[A, C, side, side], each turned by its angle as `geometry.warp` does."""
    y, x = np.mgrid[:side, :side] * 2 / max(side - 1, 1) - 1
    cos, sin = (function(np.radians(degrees))[:, None, None] for function in (np.cos, np.sin))
    sources = np.stack([cos * x - sin * y, cos * y + sin * x], axis=-1)
    return graph.GridSample(planes, sources, align_corners=1, padding_mode="reflection")


def _with_windows(graph: Graph, image: Value, side: int) -> Value:
    """[1, 3, S, S] -> [5, 3, S, S]: itself, and its `search.corner_windows`."""
    y, x = np.mgrid[:side, :side] * 2 / (side - 1) - 1
    centres = WINDOW_CENTRES[:, None, None] * 2 * side / (side - 1)
    copies = graph.Tile(image, [len(centres), 1, 1, 1])
    windows = graph.GridSample(copies, WINDOW * np.stack([x, y], -1) + centres, align_corners=1, padding_mode="border")
    return graph.Concat(image, graph.Round(windows), axis=0)


def score_image(graph: Graph, model: Model, image: Value) -> tuple[Value, Value]:
    """[3, S, S] -> its normality at its best viewpoint, and its map [grid, grid] at its best turn."""
    method, side, grid = model.plan.method, model.image_size, grid_of(model)
    images, windows, turns = graph.Unsqueeze(image, [0]), 1, method.score.searched_turns
    if method.score.searches_shifts:
        images, windows = _with_windows(graph, images, side), 1 + len(WINDOW_CENTRES)
    angles = (360 * np.arange(turns) / turns).repeat(windows)
    if turns > 1:
        images = graph.Round(_turned(graph, graph.Tile(images, [turns, 1, 1, 1]), side, angles))
    by_view, maps = (_by_three_terms if method.name == "auto" else _by_neighbours)(graph, model, images)
    if turns > 1 and grid > 1:
        maps = _turned(graph, maps, grid, -angles)
    wholes = windows * np.arange(turns)
    best = graph.Gather(wholes, graph.ArgMax(graph.Gather(by_view, wholes), keepdims=0))
    return graph.ReduceMax(by_view, keepdims=0), graph.Reshape(graph.Gather(maps, best), [grid, grid])
