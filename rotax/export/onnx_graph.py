"""Writing an ONNX graph as nested calls: `graph.Add(a, b)` adds that operator's node, and returns its output's name."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

Value = str  # The name of a tensor in the graph.


class Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._numbers = itertools.count()

    def _value(self, operand: Any) -> Value:
        """A name stays what it is. Numbers and arrays become constants, in float32 or int64."""
        if isinstance(operand, str):
            return operand
        array, name = np.asarray(operand), f"constant{next(self._numbers)}"
        array = array.astype(np.int64 if array.dtype.kind in "iu" else np.float32)
        self.constants.append(onnx.numpy_helper.from_array(array, name))
        return name

    def node(self, operator: str, *operands: Any, outputs: int = 1, **attributes: Any) -> Any:
        names = [f"{operator}{next(self._numbers)}" for _ in range(outputs)]
        self.nodes.append(onnx.helper.make_node(operator, list(map(self._value, operands)), names, **attributes))
        return names[0] if outputs == 1 else names

    def __getattr__(self, operator: str) -> Callable[..., Any]:
        return functools.partial(self.node, operator)

    def unit(self, vectors: Value) -> Value:
        """Of length one along the last axis."""
        return self.Div(vectors, self.Sqrt(self.Add(self.ReduceSumSquare(vectors, [-1]), 1e-16)))

    def take_nodes(self) -> list[onnx.NodeProto]:
        """Those so far, for a subgraph. The constants stay, since a subgraph sees those of the graph round it."""
        nodes, self.nodes = self.nodes, []
        return nodes
