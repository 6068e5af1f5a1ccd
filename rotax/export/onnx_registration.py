"""`rotax.scoring.registration` in ONNX, for a batch of images [N, 3, S, S].

A point is (x, y) from -1 to 1, as GridSample takes it.
"""

import numpy as np

from rotax.export.onnx_graph import Graph, Value
from rotax.scoring import registration
from rotax.scoring.registration import POSES


def _poses(graph: Graph, templates: np.ndarray, images: Value, side: int) -> Value:
    """[N, 1, 3], as `find_pose` gives them."""
    grey = graph.ReduceMean(images, [1])
    blurs = (registration.blur_matrix(side, deviation) for deviation in (registration.FINE, registration.COARSE))
    fine, coarse = (graph.MatMul(graph.MatMul(blur, grey), blur.T) for blur in blurs)
    edges = graph.Tanh(graph.Div(graph.Sub(fine, coarse), registration.CLEAR_EDGE))
    correlations = graph.Reshape(graph.Transpose(graph.Conv(edges, templates[:, None]), perm=[0, 2, 3, 1]), [0, 1, -1])
    best_shifts = graph.Gather(POSES[:, :2], graph.ArgMax(correlations, axis=-1))
    distances = graph.ReduceMax(graph.Abs(graph.Sub(POSES[:, :2], best_shifts)), [-1], keepdims=0)
    shares = graph.Div(correlations, graph.Max(graph.ReduceMax(correlations, [-1]), 1e-3))
    is_near = graph.Less(distances, 2.5 / registration.SIDE)
    return graph.MatMul(graph.Softmax(graph.Where(is_near, graph.Mul(shares, registration.SHARPNESS), -1e4)), POSES)


def _centres(side: int) -> np.ndarray:
    """[side, side, 2]"""
    return 2 * np.asarray(registration.centres(side))[::-1].transpose(1, 2, 0)


class Registration:
    """The pose of each image."""

    def __init__(self, graph: Graph, layout: dict[str, np.ndarray], images: Value) -> None:
        self.graph, self.images, self.filling = graph, images, layout["filling"]
        poses = graph.Unsqueeze(_poses(graph, layout["templates"], images, len(self.filling)), [1])
        down, right, degrees = graph.Split(poses, axis=-1, num_outputs=3, outputs=3)
        self.radians = graph.Mul(degrees, np.pi / 180)
        self.shifts = graph.Mul(graph.Concat(right, down, axis=-1), 2.0)  # [N, 1, 1, 2]

    def _turns(self, times: float) -> Value:
        """[N, 1, 2, 2], by so many times the tilt."""
        graph, radians = self.graph, self.graph.Mul(self.radians, times)
        return graph.Add(graph.Mul(graph.Cos(radians), np.eye(2)), graph.Mul(graph.Sin(radians), [[0.0, -1], [1, 0]]))

    def _in_frame(self, side: int, times: float = 1.0) -> Value:
        return self.graph.Add(self.graph.MatMul(_centres(side), self._turns(times)), self.graph.Mul(self.shifts, times))

    def _is_within(self, points: Value, limit: float) -> Value:
        """[N, side, side, 2] -> bool [N, 1, side, side]."""
        across, down = self.graph.Split(self.graph.Abs(points), axis=-1, num_outputs=2, outputs=2)
        return self.graph.LessOrEqual(self.graph.Transpose(self.graph.Max(across, down), perm=[0, 3, 1, 2]), limit)

    def usual_views(self) -> Value:
        graph, points = self.graph, self._in_frame(len(self.filling))
        resampled = graph.Round(graph.GridSample(self.images, points, mode="cubic", padding_mode="border"))
        filling = self.filling.transpose(2, 0, 1).astype(np.float32)
        return graph.Where(self._is_within(points, 1.0), graph.Clip(resampled, 0.0, 255.0), filling)

    def where_seen(self, maps: Value, grid: int) -> Value:
        """Cosines [N, 1, grid, grid], with 1 for the patches that the frame does not show."""
        limit = 1 - (1 - 2 * registration.MOST_UNSEEN) / grid
        return self.graph.Where(self._is_within(self._in_frame(grid, registration.OVERHANG), limit), maps, 1.0)

    def onto_frames(self, maps: Value, grid: int) -> Value:
        points = self.graph.MatMul(self.graph.Sub(_centres(grid), self.shifts), self._turns(-1.0))
        return self.graph.GridSample(maps, points, padding_mode="border")
