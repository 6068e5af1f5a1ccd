"""Writing an ONNX graph as nested calls: `graph.Add(a, b)` adds that node, and returns its output's name."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
import onnx
import onnxruntime
from onnx import ValueInfoProto, helper

from rotax.version import __version__

Value = str  # The name of a tensor in the graph.

OPSET, IR_VERSION = 20, 9
HEAD_WIDTH = 64
BANK_BLOCK = 512  # Rows whose cosines with an image's patches still fit in a core's cache.


class Graph:
    """Its `dense`, `attention` and `products` take nearly all of a model's time. `Int8Graph` has quicker ones."""

    opsets: ClassVar[dict[str, int]] = {"": OPSET}

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._numbers = itertools.count()

    def constant(self, array: np.ndarray) -> Value:
        """Of the array's own type."""
        name = f"constant{next(self._numbers)}"
        self.constants.append(onnx.numpy_helper.from_array(array, name))
        return name

    def _value(self, operand: Any) -> Value:
        """A name stays what it is. Numbers and arrays become constants, in float32 or int64."""
        if isinstance(operand, str):
            return operand
        array = np.asarray(operand)
        return self.constant(array.astype(np.int64 if array.dtype.kind in "iu" else np.float32))

    def node(self, operator: str, *operands: Any, outputs: int = 1, **attributes: Any) -> Any:
        names = [f"{operator}{next(self._numbers)}" for _ in range(outputs)]
        self.nodes.append(helper.make_node(operator, list(map(self._value, operands)), names, **attributes))
        return names[0] if outputs == 1 else names

    def __getattr__(self, operator: str) -> Callable[..., Any]:
        return functools.partial(self.node, operator)

    def unit(self, vectors: Value) -> Value:
        """Of length one along the last axis."""
        return self.Div(vectors, self.Sqrt(self.Add(self.ReduceSumSquare(vectors, [-1]), 1e-16)))

    def centred_unit(self, vectors: Value) -> Value:
        return self.unit(self.Sub(vectors, self.ReduceMean(vectors, [-1])))

    def float_dense(self, inputs: Value, kernel: np.ndarray, bias: np.ndarray) -> Value:
        return self.Add(self.MatMul(inputs, kernel), bias)

    dense = float_dense

    def attention(self, query: Value, key: Value, value: Value, heads: int) -> Value:
        """Of three times [N, T, heads x 64]."""

        def by_head(tokens: Value, order: list[int]) -> Value:
            return self.Transpose(self.Reshape(tokens, [0, 0, heads, HEAD_WIDTH]), perm=order)

        scaled = self.Mul(query, HEAD_WIDTH**-0.5)
        weights = self.Softmax(self.MatMul(by_head(scaled, [0, 2, 1, 3]), by_head(key, [0, 2, 3, 1])))
        attended = self.MatMul(weights, by_head(value, [0, 2, 1, 3]))
        return self.Reshape(self.Transpose(attended, perm=[0, 2, 1, 3]), [0, 0, -1])

    def products(self, queries: Value, blocks: list[np.ndarray], biases: list[np.ndarray]) -> list[Value]:
        """[N, Q, D] -> [N, Q, M] for each block [M, D] of a bank."""
        return [self.dense(queries, block.T, bias) for block, bias in zip(blocks, biases, strict=True)]

    def nearest(self, queries: Value, bank: np.ndarray, neighbours: int) -> Value:
        """[N, Q, D] -> [N, Q]: the mean of each query's largest inner products with the bank [M, D]."""

        def largest(products: Value, count: int) -> Value:
            return self.ReduceMax(products, [-1]) if count == 1 else self.TopK(products, [count], outputs=2)[0]

        # About their mean the vectors are shorter, and so lose less to rounding.
        mean = bank.mean(axis=0, dtype=np.float32)
        blocks = np.array_split(bank - mean, -(-len(bank) // BANK_BLOCK))
        products = self.products(self.Sub(queries, mean), blocks, [(block + mean) @ mean for block in blocks])
        by_block = [largest(each, min(neighbours, len(block))) for each, block in zip(products, blocks, strict=True)]
        overall = largest(self.Concat(*by_block, axis=-1), min(neighbours, len(bank)))
        return self.Add(self.ReduceMean(overall, [-1], keepdims=0), self.MatMul(self.Sub(queries, mean), mean))

    def to_model(self, inputs: Sequence[ValueInfoProto], outputs: Sequence[ValueInfoProto]) -> onnx.ModelProto:
        opsets = [helper.make_opsetid(domain, version) for domain, version in self.opsets.items()]
        whole = helper.make_graph(self.nodes, "rotax", inputs, outputs, self.constants)
        return helper.make_model(
            whole,
            opset_imports=opsets,
            ir_version=IR_VERSION,
            producer_name="rotax",
            producer_version=__version__,
        )


def open_session(content: bytes) -> onnxruntime.InferenceSession:
    return onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])


def evaluate(build: Callable[[Graph], Sequence[Value]]) -> list[np.ndarray]:
    """The values that `build` computes from constants alone."""
    graph = Graph()
    outputs = [helper.make_empty_tensor_value_info(value) for value in build(graph)]
    return open_session(graph.to_model([], outputs).SerializeToString()).run(None, {})


def outputs_of(session: onnxruntime.InferenceSession, frames: np.ndarray) -> dict[str, np.ndarray]:
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, {"images": frames}), strict=True))
