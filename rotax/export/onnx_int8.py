"""The int8 file's quick products. They move the scores, so such a file needs a calibration of its own."""

from typing import ClassVar

import numpy as np
from scipy.stats import ortho_group

from rotax.export.onnx_graph import OPSET, Graph, Value

RUNTIME = "com.microsoft"  # Of the operators that only onnxruntime has.
# Without VNNI, x86 adds two products of a uint8 and an int8 in 16 bits, which weights of 8 bits would overflow.
LARGEST_WEIGHT, LARGEST_INPUT = 63, 127
ZERO = np.array(128, np.uint8)


class Int8Graph(Graph):
    """The graph itself rounds the inputs of each product, and the sums of whole numbers are exact.

    onnxruntime's DynamicQuantizeMatMul would round by a rule that depends on the processor, and a calibration
    might then not hold where the file runs.
    """

    opsets: ClassVar[dict[str, int]] = {"": OPSET, RUNTIME: 1}

    def __init__(self) -> None:
        super().__init__()
        self._rounded: dict[Value, tuple[Value, Value]] = {}

    def _whole_numbers(self, inputs: Value, axes: list[int]) -> tuple[Value, Value]:
        """uint8 about ZERO, and the scales that they share along those axes."""
        if inputs not in self._rounded:
            largest = self.Max(self.ReduceMax(inputs, axes), self.Neg(self.ReduceMin(inputs, axes)), 1e-12)
            scales = self.Div(largest, float(LARGEST_INPUT))
            whole = self.QuantizeLinear(self.Mul(inputs, self.Reciprocal(scales)), 1.0, self.constant(ZERO))
            self._rounded[inputs] = whole, scales
        return self._rounded[inputs]

    def _product(self, whole: Value, scale: Value | float, kernel: np.ndarray, *bias: np.ndarray) -> Value:
        """Each output has its own scale of weights."""
        weight_scales = np.abs(kernel).max(axis=0).clip(min=1e-12) / LARGEST_WEIGHT
        weights = self.constant(np.rint(kernel / weight_scales).astype(np.int8))
        zero_points = self.constant(ZERO), ""
        return self.MatMulIntegerToFloat(whole, weights, scale, weight_scales, *zero_points, *bias, domain=RUNTIME)

    def dense(self, inputs: Value, kernel: np.ndarray, bias: np.ndarray) -> Value:
        """Each token has its own scale, so that the few huge ones cost the others nothing."""
        whole, scales = self._whole_numbers(inputs, [-1])
        return self.Add(self.Mul(self._product(whole, 1.0, kernel), scales), bias)

    def products(self, queries: Value, blocks: list[np.ndarray], biases: list[np.ndarray]) -> list[Value]:
        """A random rotation changes no product, and spreads the few large channels over all. One scale then does."""
        rotation = ortho_group.rvs(blocks[0].shape[1], random_state=0)
        whole, scale = self._whole_numbers(self.MatMul(queries, rotation), [0, 1, 2])
        scale = self.Squeeze(scale)
        return [self._product(whole, scale, (it @ rotation).T, bias) for it, bias in zip(blocks, biases, strict=True)]

    def attention(self, query: Value, key: Value, value: Value, heads: int) -> Value:
        """It stays in float32, in one kernel that never stores all the attention weights."""
        return self.MultiHeadAttention(query, key, value, num_heads=heads, domain=RUNTIME)
