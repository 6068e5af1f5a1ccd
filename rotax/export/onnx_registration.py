"""`rotax.scoring.registration` and `rotax.scoring.lens` in ONNX, for a batch of images [N, 3, S, S].

Points are as there, but with (row, column) along the last axis.
"""

import numpy as np
from jax import Array

from rotax.export.onnx_graph import Graph, Value
from rotax.scoring import lens, registration
from rotax.scoring.registration import SIDE, Arrays, centres


def _last(points: Array) -> np.ndarray:
    return np.moveaxis(np.asarray(points), 0, -1)


def _sampled(graph: Graph, planes: Value, points: Value, mode: str = "linear") -> Value:
    """GridSample takes (column, row), from -1 to 1."""
    return graph.GridSample(planes, graph.MatMul(points, [[0.0, 2], [2, 0]]), mode=mode, padding_mode="border")


def _is_within(graph: Graph, points: Value, limit: float) -> Value:
    """[N, side, side, 2] -> bool [N, 1, side, side]."""
    down, across = graph.Split(graph.Abs(points), axis=-1, num_outputs=2, outputs=2)
    return graph.LessOrEqual(graph.Transpose(graph.Max(down, across), perm=[0, 3, 1, 2]), limit)


def _edges(graph: Graph, images: Value, side: int) -> Value:
    grey = graph.ReduceMean(images, [1])
    blurs = (registration.blur_matrix(side, deviation) for deviation in (registration.FINE, registration.COARSE))
    fine, coarse = (graph.MatMul(graph.MatMul(blur, grey), blur.T) for blur in blurs)
    return graph.Tanh(graph.Div(graph.Sub(fine, coarse), registration.CLEAR_EDGE))


def _find_pose(graph: Graph, templates: np.ndarray, edges: Value, tilts: np.ndarray) -> list[Value]:
    """The shifts [N, 1, 1, 2], and the degrees [N, 1, 1, 1]."""
    poses = registration.poses_at(tilts)
    correlations = graph.Reshape(graph.Transpose(graph.Conv(edges, templates[:, None]), perm=[0, 2, 3, 1]), [0, 1, -1])
    best = graph.Gather(poses, graph.ArgMax(correlations, axis=-1, keepdims=0))
    offsets = graph.Sub(poses.T, graph.Transpose(best, perm=[0, 2, 1]))
    offsets = graph.Sub(offsets, graph.Mul(graph.Round(graph.Div(offsets, 360.0)), 360.0))
    is_near = graph.Less(graph.ReduceMax(graph.Div(graph.Abs(offsets), registration.NEAR[:, None]), [1]), 1.0)
    shares = graph.Div(correlations, graph.Max(graph.ReduceMax(correlations, [-1]), 1e-3))
    weights = graph.Softmax(graph.Where(is_near, graph.Mul(shares, registration.SHARPNESS), -1e4))
    pose = graph.Add(best, graph.MatMul(weights, graph.Transpose(offsets, perm=[0, 2, 1])))
    return graph.Split(graph.Unsqueeze(pose, [1]), [2, 1], axis=-1, outputs=2)


def _turned(graph: Graph, points: Value | np.ndarray, degrees: Value, times: float = 1.0, aspect: float = 1.0) -> Value:
    radians = graph.Mul(degrees, times * np.pi / 180)
    quarter_turn = [[0, 1 / aspect], [-aspect, 0]]
    turn = graph.Add(graph.Mul(graph.Cos(radians), np.eye(2)), graph.Mul(graph.Sin(radians), quarter_turn))
    return graph.MatMul(points, turn)


class Layout:
    """The `views` of the images, and how maps [N, 1, grid, grid] of those lie on them."""

    def __init__(self, graph: Graph, layout: Arrays, images: Value, side: int) -> None:
        self.graph, self.aspect = graph, float(layout["aspect"])
        edges = _edges(graph, images, side)
        self.shifts, self.degrees = _find_pose(graph, layout["templates"], edges, registration.TILTS)
        points, filling = self._in_frame(side), layout["filling"].transpose(2, 0, 1).astype(np.float32)
        self.views = graph.Where(_is_within(graph, points, 0.5), _sampled(graph, images, points, "cubic"), filling)

    def _in_frame(self, side: int, times: float = 1.0) -> Value:
        tilted = _turned(self.graph, _last(centres(side)), self.degrees, times, self.aspect)
        return self.graph.Add(tilted, self.graph.Mul(self.shifts, times))

    def where_seen(self, maps: Value, grid: int) -> Value:
        limit = 0.5 - (0.5 - registration.MOST_UNSEEN) / grid
        return self.graph.Where(_is_within(self.graph, self._in_frame(grid, registration.OVERHANG), limit), maps, 1.0)

    def onto_frames(self, maps: Value, grid: int) -> Value:
        unshifted = self.graph.Sub(_last(centres(grid)), self.shifts)
        return _sampled(self.graph, maps, _turned(self.graph, unshifted, self.degrees, -1, self.aspect))


class Lens:
    """As a `Layout`."""

    def __init__(self, graph: Graph, fitted: Arrays, images: Value, side: int) -> None:
        self.graph, self.bounds, self.proportions = graph, fitted["bounds"], fitted["proportions"]
        edges, thumbnail = _edges(graph, images, side), _last(centres(SIDE))
        weights = graph.Reshape(graph.Pow(edges, 4.0), [0, 1, 1, -1])
        total = graph.Max(graph.ReduceSum(weights, [-1]), 1e-6)
        centre = graph.Div(graph.MatMul(weights, thumbnail.reshape(-1, 2)), total)
        field = graph.Add(thumbnail * self.proportions, centre)
        centred = graph.Where(_is_within(graph, field, 0.5), _sampled(graph, edges, field), 0.0)
        shifts, self.degrees = _find_pose(graph, fitted["templates"], centred, lens.ANGLES)
        self.shifts = graph.Add(centre, graph.Mul(shifts, self.proportions))
        points = graph.Mul(_turned(graph, _last(lens.about_part(fitted, side)), self.degrees), self.proportions)
        self.views = _sampled(graph, images, graph.Add(points, self.shifts), "cubic")

    def where_seen(self, maps: Value, grid: int) -> Value:
        return maps

    def onto_frames(self, maps: Value, grid: int) -> Value:
        graph, (_, low, high, _) = self.graph, self.bounds
        from_part = graph.Div(graph.Sub(_last(centres(grid)), self.shifts), self.proportions)
        points = _turned(graph, from_part, self.degrees, -1)
        along = graph.Add(points, graph.Mul(graph.Min(graph.Max(points, low), high), lens.SQUEEZE - 1))
        first, last = self.bounds[::3] + (lens.SQUEEZE - 1) * self.bounds[1:3]
        return _sampled(graph, maps, graph.Div(graph.Sub(along, (first + last) / 2), last - first))
