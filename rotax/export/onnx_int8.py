"""The int8 file's quick products. They move the scores, so such a file needs a calibration of its own."""

from typing import ClassVar

import numpy as np

from rotax.export.onnx_graph import OPSET, Graph, Value

RUNTIME_DOMAIN = "com.microsoft"  # Of the operators that only onnxruntime has.
# Without VNNI, x86 adds two products of a uint8 and an int8 in 16 bits, which weights of 8 bits would overflow.
LARGEST_WEIGHT, LARGEST_INPUT = 63, 127
ZERO = np.array(128, np.uint8)


class Int8Graph(Graph):
    """The graph itself rounds the inputs of each product, and the sums of whole numbers are exact.

    onnxruntime's DynamicQuantizeMatMul would round by a rule that depends on the processor, and a calibration
    might then not hold where the file runs.
    """

    opsets: ClassVar[dict[str, int]] = {"": OPSET, RUNTIME_DOMAIN: 1}

    def __init__(self) -> None:
        super().__init__()
        self._rounded: dict[Value, tuple[Value, Value]] = {}

    def _whole_numbers(self, inputs: Value) -> tuple[Value, Value]:
        """uint8 about ZERO, and a scale for each token, so that the few huge tokens cost the others nothing."""
        if inputs not in self._rounded:
            largest = self.Max(self.ReduceMax(inputs, [-1]), self.Neg(self.ReduceMin(inputs, [-1])), 1e-12)
            scales = self.Div(largest, float(LARGEST_INPUT))
            whole = self.QuantizeLinear(self.Mul(inputs, self.Reciprocal(scales)), 1.0, self.constant(ZERO))
            self._rounded[inputs] = whole, scales
        return self._rounded[inputs]

    def dense(self, inputs: Value, kernel: np.ndarray, bias: np.ndarray) -> Value:
        """Each output has its own scale of weights."""
        weight_scales = np.abs(kernel).max(axis=0).clip(min=1e-12) / LARGEST_WEIGHT
        weights = self.constant(np.rint(kernel / weight_scales).astype(np.int8))
        whole, scales = self._whole_numbers(inputs)
        sums = self.MatMulIntegerToFloat(whole, weights, 1.0, weight_scales, self.constant(ZERO), domain=RUNTIME_DOMAIN)
        return self.Add(self.Mul(sums, scales), bias)

    def attention(self, query: Value, key: Value, value: Value, heads: int) -> Value:
        """It stays in float32, in one kernel that never stores all the attention weights."""
        return self.MultiHeadAttention(query, key, value, num_heads=heads, domain=RUNTIME_DOMAIN)
