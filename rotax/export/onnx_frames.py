"""From a camera frame to the model's square input, and from the patch map back to the frame, in ONNX.

It follows `rotax.images.decoding`. Resizing multiplies only the bands of the filter matrix that are not zero.
ONNX's own Resize is not used, since runtimes differ in whether they antialias.
"""

import functools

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
    """The steps that depend on a frame's size.

    Args:
        shape: that of every frame, which makes all their weights constant. With None they are computed.
        exact: resize in float64, which gives rotax's very pixels. In float32 a few round the other way.
    """

    def __init__(self, graph: Graph, rule: PixelRule, side: int, shape: Shape | None, exact: bool) -> None:
        self.graph, self.rule, self.side, self.shape = graph, rule, side, shape
        self.dtype = TensorProto.DOUBLE if exact else TensorProto.FLOAT

    def _axes(self, frames: Value) -> list[tuple[Length, Length]]:
        """For the rows and then the columns of what is inspected in [..., H, W, 3]: how many, and their margin."""
        graph, rule = self.graph, self.rule
        if self.shape:
            shape = rule.region.inside.shape if rule.region else self.shape
            return list(zip(shape, framing.margins((shape[0], shape[1])) if rule.pads else (0, 0), strict=True))
        height, width = (graph.Gather(graph.Shape(frames), axis) for axis in (-3, -2))

        def margin(length: Value, other: Value) -> Length:
            if not rule.pads:
                return 0
            return graph.Clip(graph.Div(graph.Sub(other, length), 2), 0, graph.Mul(length, framing.MOST_PADDING))

        return [(height, margin(height, width)), (width, margin(width, height))]

    def _filtered(self, pixels: Value, length: Length, margin: Length) -> tuple[Value, Value]:
        """[length, M] -> the weighted sums [M, side], and their total weights [side].

        Two passes thus leave the image the right way round.
        """
        graph = self.graph
        build = functools.partial(_banded_filter, length=length, margin=margin, side=self.side, dtype=self.dtype)
        sources, weights = map(graph.constant, evaluate(build)) if self.shape else build(graph)
        bands = graph.Cast(graph.Gather(pixels, sources), to=self.dtype)
        sums = graph.Transpose(graph.Reshape(graph.MatMul(weights, bands), [self.side, -1]), perm=[1, 0])
        return sums, graph.Reshape(graph.ReduceSum(weights, [-1]), [self.side])

    def _in_8_bits(self, samples: Value, low: float, high: float) -> Value:
        """As in `rotax.images.depth`, whole numbers fall into equal bins, and others are rounded."""
        graph = self.graph
        shares = graph.Div(graph.Sub(samples, float(low)), float(high - low or 1))
        binned, rounded = graph.Floor(graph.Mul(shares, 256.0)), graph.Round(graph.Mul(shares, 255.0))
        return graph.Clip(graph.Where(graph.Equal(graph.Floor(samples), samples), binned, rounded), 0.0, 255.0)

    def prepared(self, frame: Value) -> Value:
        """[H, W, 3] -> float32 [3, side, side], in 0..255."""
        graph, region = self.graph, self.rule.region
        pixels = graph.Cast(frame, to=TensorProto.FLOAT)
        if self.rule.value_range:
            pixels = self._in_8_bits(pixels, *self.rule.value_range)
        if region:
            left, top, right, bottom = region.box
            pixels = graph.Slice(pixels, [top, left], [bottom, right])
            pixels = graph.Where(graph.constant(region.inside[..., None]), pixels, float(framing.GREY))
        rows, columns = self._axes(frame)
        by_column, row_totals = self._filtered(graph.Reshape(pixels, [0, -1]), *rows)
        sums, column_totals = self._filtered(graph.Reshape(by_column, [-1, 3 * self.side]), *columns)
        totals = graph.Mul(graph.Unsqueeze(row_totals, [1]), column_totals)
        means = graph.Div(graph.Reshape(sums, [3, self.side, self.side]), totals)
        return graph.Clip(graph.Cast(graph.Round(means), to=TensorProto.FLOAT), 0.0, 255.0)

    def _spreading_weights(self, frames: Value, axis: int, grid: int) -> Value | np.ndarray:
        """[length, grid], as `patch_maps.spreading_weights` gives them."""
        if self.shape:
            return spreading_weights(framing.positions(self.shape, self.rule.region, self.rule.pads)[axis], grid)
        graph = self.graph
        length, margin = (graph.Cast(each, to=TensorProto.FLOAT) for each in self._axes(frames)[axis])
        padded = graph.Add(length, graph.Mul(margin, 2.0))
        positions = graph.Div(graph.Add(graph.Range(0.5, length, 1.0), margin), padded)
        centres, deviation = patch_windows(grid)
        distances = graph.Div(graph.Sub(graph.Unsqueeze(positions, [1]), centres), deviation)
        return graph.Softmax(graph.Mul(graph.Mul(distances, distances), -0.5))

    def anomaly_maps(self, frames: Value, maps: Value, grid: int) -> Value:
        """Normality by patch [N, grid, grid] -> [N, H, W], as `Canvas.anomaly_map` gives it."""
        graph, region = self.graph, self.rule.region
        down, across = (self._spreading_weights(frames, axis, grid) for axis in (0, 1))
        anomaly = graph.Sub(1.0, graph.MatMul(graph.MatMul(down, maps), graph.Transpose(across, perm=[1, 0])))
        return graph.Where(graph.constant(region.mask), anomaly, 0.0) if region else anomaly
