"""From a camera frame to the model's square input, and from the patch map back to the frame, in ONNX.

It follows `rotax.images.framing` and `rotax.images.resizing`.
"""

import numpy as np
from onnx import TensorProto

from rotax.export.onnx_graph import Graph, Value, evaluate
from rotax.images import framing
from rotax.images.depth import PixelRule
from rotax.images.framing import Shape
from rotax.images.resizing import ROWS_PER_BAND, WEIGHT_SCALE
from rotax.scoring.patch_maps import patch_windows, spreading_weights

Length = Value | int


def _cubic_weights(graph: Graph, offsets: Value, longer: Value, side: int) -> Value:
    """The whole-number weights of `rotax.images.resizing`, in float64."""

    def wide(value: Value | float) -> Value:
        return graph.Cast(value, to=TensorProto.DOUBLE)

    x = graph.Div(wide(graph.Abs(offsets)), wide(graph.Mul(longer, 2)))
    near = graph.Add(graph.Mul(graph.Mul(graph.Sub(graph.Mul(x, wide(1.5)), wide(2.5)), x), x), wide(1))
    far = graph.Mul(graph.Sub(wide(2.5), graph.Mul(x, wide(0.5))), x)
    far = graph.Add(graph.Mul(graph.Sub(far, wide(4)), x), wide(2))
    cubic = graph.Where(graph.Less(x, wide(1)), near, graph.Where(graph.Less(x, wide(2)), far, wide(0)))
    stretch = graph.Div(wide(longer), wide(side))
    return graph.Round(graph.Mul(cubic, graph.Div(wide(WEIGHT_SCALE), stretch)))


def _banded_filter(graph: Graph, length: Length, margin: Length, side: int, dtype: int) -> list[Value]:
    """The input rows [bands, span] that each band of output rows reads, and their weights [bands, rows, span].

    The `margin` at either end repeats the first and the last input row.
    """
    rows_per_band = max(count for count in range(1, ROWS_PER_BAND + 1) if side % count == 0)
    targets = np.arange(side).reshape(-1, rows_per_band, 1)
    padded = graph.Add(length, graph.Mul(margin, 2))
    longer = graph.Max(padded, side)
    reach = graph.Mul(longer, 2)  # The filter's radius in input rows, times `side`.
    first = graph.Max(graph.Div(graph.Sub(graph.Mul(targets[:, :1], padded), reach), side), 0)
    extent = graph.Add(graph.Mul(padded, rows_per_band), graph.Mul(reach, 2))
    sources = graph.Add(first, graph.Range(0, graph.Add(graph.Div(extent, side), 2), 1))

    source_centres = graph.Mul(graph.Add(graph.Mul(sources, 2), 1), side)
    offsets = graph.Sub(source_centres, graph.Mul(2 * targets + 1, padded))
    weights = graph.Cast(_cubic_weights(graph, offsets, longer, side), to=dtype)
    exists = graph.Cast(graph.Less(sources, padded), to=dtype)
    unpadded = graph.Clip(graph.Sub(sources, margin), 0, graph.Sub(length, 1))
    return [graph.Squeeze(unpadded, [1]), graph.Mul(weights, exists)]


class Frames:
    """Builds everything that depends on the frames' size alone, so that a loop over the frames need not.

    Args:
        shape: that of every frame, which makes all of it constant. With None it is read from the `images`.
        exact: resize in float64, which gives rotax's very pixels. In float32 a few round the other way.
    """

    def __init__(
        self, graph: Graph, images: Value, rule: PixelRule, side: int, shape: Shape | None, exact: bool
    ) -> None:
        self.graph, self.rule, self.side, self.shape = graph, rule, side, shape
        self.dtype = TensorProto.DOUBLE if exact else TensorProto.FLOAT
        self.axes = self._known_axes(shape) if shape else self._measured_axes(images)
        self.filters = [self._filter(length, margin) for length, margin in self.axes]

    def _known_axes(self, shape: Shape) -> list[tuple[Length, Length]]:
        height, width = self.rule.region.inside.shape if self.rule.region else shape
        above, beside = framing.margins((height, width)) if self.rule.pads else (0, 0)
        return [(height, above), (width, beside)]

    def _measured_axes(self, images: Value) -> list[tuple[Length, Length]]:
        graph = self.graph
        height, width = (graph.Gather(graph.Shape(images), axis) for axis in (1, 2))

        def margin(length: Value, other: Value) -> Length:
            if not self.rule.pads:
                return 0
            return graph.Clip(graph.Div(graph.Sub(other, length), 2), 0, graph.Mul(length, framing.MOST_PADDING))

        return [(height, margin(height, width)), (width, margin(width, height))]

    def _filter(self, length: Length, margin: Length) -> list[Value]:
        def build(graph: Graph) -> list[Value]:
            sources, weights = _banded_filter(graph, length, margin, self.side, self.dtype)
            return [sources, weights, graph.Reshape(graph.ReduceSum(weights, [-1]), [self.side])]

        return list(map(self.graph.constant, evaluate(build))) if self.shape else build(self.graph)

    def pass_filters_into_loop(self) -> list[tuple[Value, Value, int, int]]:
        """Renames the filters that are not constant.

        For each: its name outside and inside, its type and its rank. OpenVINO refuses a loop that reads
        computed values from outside, so they enter as its state.
        """
        if self.shape:
            return []
        kinds = [(TensorProto.INT64, 2), (self.dtype, 3), (self.dtype, 1)]
        outside = self.filters
        self.filters = [[f"{name}_in_loop" for name in names] for names in outside]
        return [
            (name, f"{name}_in_loop", dtype, rank)
            for names in outside
            for name, (dtype, rank) in zip(names, kinds, strict=True)
        ]

    def _filtered(self, pixels: Value, axis: int) -> Value:
        """[L, M] -> the weighted sums [M, side]. Two passes thus leave the image the right way round."""
        graph, (sources, weights, _) = self.graph, self.filters[axis]
        bands = graph.Cast(graph.Gather(pixels, sources), to=self.dtype)
        return graph.Transpose(graph.Reshape(graph.MatMul(weights, bands), [self.side, -1]), perm=[1, 0])

    def prepared(self, frame: Value) -> Value:
        """uint8 [H, W, 3] -> float32 [3, side, side]."""
        graph, region = self.graph, self.rule.region
        pixels = graph.Cast(frame, to=TensorProto.FLOAT)
        if region:
            left, top, right, bottom = region.box
            pixels = graph.Slice(pixels, [top, left], [bottom, right])
            pixels = graph.Where(graph.constant(region.inside[..., None]), pixels, float(framing.GREY))
        by_column = graph.Reshape(self._filtered(graph.Reshape(pixels, [0, -1]), axis=0), [-1, 3 * self.side])
        sums = graph.Reshape(self._filtered(by_column, axis=1), [3, self.side, self.side])
        row_totals, column_totals = (totals for _, _, totals in self.filters)
        means = graph.Div(sums, graph.Mul(graph.Unsqueeze(row_totals, [1]), column_totals))
        return graph.Clip(graph.Cast(graph.Round(means), to=TensorProto.FLOAT), 0.0, 255.0)

    def _spreading_weights(self, axis: int, grid: int) -> Value | np.ndarray:
        """[length, grid], as `patch_maps.spreading_weights` gives them."""
        if self.shape:
            return spreading_weights(framing.positions(self.shape, self.rule.region, self.rule.pads)[axis], grid)
        graph = self.graph
        length, margin = (graph.Cast(each, to=TensorProto.FLOAT) for each in self.axes[axis])
        padded = graph.Add(length, graph.Mul(margin, 2.0))
        positions = graph.Div(graph.Add(graph.Range(0.5, length, 1.0), margin), padded)
        centres, deviation = patch_windows(grid)
        distances = graph.Div(graph.Sub(graph.Unsqueeze(positions, [1]), centres), deviation)
        return graph.Softmax(graph.Mul(graph.Mul(distances, distances), -0.5))

    def anomaly_maps(self, maps: Value, grid: int) -> Value:
        """Normality by patch [N, grid, grid] -> [N, H, W], as `Model.anomaly_map` gives it."""
        graph, region = self.graph, self.rule.region
        down, across = (self._spreading_weights(axis, grid) for axis in (0, 1))
        anomaly = graph.Sub(1.0, graph.MatMul(graph.MatMul(down, maps), graph.Transpose(across, perm=[1, 0])))
        return graph.Where(graph.constant(region.mask), anomaly, 0.0) if region else anomaly
