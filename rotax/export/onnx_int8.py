"""What makes the int8 file quick: integer products, a two-step bank search, and fewer tokens.

All three move the scores, so such a file needs a calibration of its own. See docs/internals/export.md.
"""

from typing import ClassVar

import numpy as np
from onnx import TensorProto

from rotax.export.onnx_graph import OPSET, Graph, Value

RUNTIME_DOMAIN = "com.microsoft"  # Of the operators that only onnxruntime has.
# Without VNNI, x86 adds two products of a uint8 and an int8 in 16 bits, which weights of 8 bits would overflow.
# With 7 bits every processor gives the same sums, and so a calibration holds wherever the file runs.
LARGEST_WEIGHT = 63
NARROW_WIDTH = 32
ROWS_PER_GROUP = 128
PRUNED_CELLS = 0.5  # Each of these keeps one of its four tokens, so five eighths of all tokens remain.


def _whole_numbers(matrix: np.ndarray, largest: int, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """int8 values up to `largest`, and the scales that they share along an axis."""
    scales = np.abs(matrix).max(axis=axis, keepdims=True).clip(min=1e-12) / largest
    return np.rint(matrix / scales).astype(np.int8), scales.ravel()


class Int8Graph(Graph):
    opsets: ClassVar[dict[str, int]] = {"": OPSET, RUNTIME_DOMAIN: 1}

    def __init__(self, prunes: bool = False) -> None:
        super().__init__()
        self.prunes = prunes  # Whether the encoder is to use `TokenPruning`.

    def dense(self, inputs: Value, kernel: np.ndarray, bias: np.ndarray) -> Value:
        """Each output has its own scale of weights. The inputs get theirs anew for each image."""
        weights, scales = _whole_numbers(kernel, LARGEST_WEIGHT, axis=0)
        no_zero_point = ""
        operands = (inputs, self.constant(weights), scales, no_zero_point, bias)
        return self.DynamicQuantizeMatMul(*operands, domain=RUNTIME_DOMAIN)

    def attention(self, query: Value, key: Value, value: Value, heads: int) -> Value:
        """It stays in float32, in one kernel that never stores all the attention weights."""
        return self.MultiHeadAttention(query, key, value, num_heads=heads, domain=RUNTIME_DOMAIN)

    def _best_column(self, products: Value) -> Value:
        """ArgMax over the last axis of [N, Q, M]. ReduceMax is far quicker, so it first finds the best group."""
        grouped = self.Reshape(products, [0, 0, -1, ROWS_PER_GROUP])
        group = self.ArgMax(self.ReduceMax(grouped, [-1], keepdims=0), axis=-1)
        within = self.ArgMax(self.GatherND(grouped, group, batch_dims=2), axis=-1)
        return self.Squeeze(self.Add(self.Mul(group, ROWS_PER_GROUP), within), [-1])

    def nearest_in_two_steps(self, queries: Value, bank: np.ndarray, searched: int) -> Value:
        """Unit vectors [N, Q, D] -> [N, Q]: their cosines to the nearest of the bank's unit vectors [M, D].

        A narrow bank of principal components proposes a neighbour for every query, whose true cosine is a lower
        bound. Only the worst queries decide an image's score, so only the `searched` worst meet the whole bank.
        """
        # Repeating some rows fills the last group, and changes no maximum.
        bank = np.resize(bank, (len(bank) + -len(bank) % ROWS_PER_GROUP, bank.shape[1])).astype(np.float32)
        rows = self.constant(_whole_numbers(bank, 127, axis=1)[0])

        def cosines_to_best(queries: Value, products: Value) -> Value:
            best = self.Cast(self.Gather(rows, self._best_column(products)), to=TensorProto.FLOAT)
            return self.ReduceSum(self.Mul(queries, self.unit(best)), [-1], keepdims=0)

        mean = bank.mean(axis=0)
        centred = bank - mean
        axes = np.linalg.eigh(centred.T @ centred).eigenvectors[:, -NARROW_WIDTH:]
        narrow = centred @ axes
        # The nearest row has the largest q.b - |b|^2 / 2. A last component of one makes that a single product.
        narrow_queries = self.Pad(self.MatMul(self.Sub(queries, mean), axes), [0, 0, 0, 0, 0, 1], 1.0)
        narrow_bank = np.column_stack([narrow, -0.5 * (narrow**2).sum(axis=1)])
        bounds = cosines_to_best(queries, self.MatMul(narrow_queries, narrow_bank.T))

        _, worst = self.TopK(bounds, [searched], largest=0, outputs=2)
        worst_queries = self.GatherND(queries, self.Unsqueeze(worst, [-1]), batch_dims=1)
        products = self.dense(self.Sub(worst_queries, mean), centred.T, centred @ mean)
        return self.ScatterElements(bounds, worst, cosines_to_best(worst_queries, products), axis=1)


class TokenPruning:
    """In the most uniform 2 x 2 cells of each image's patch grid, the first patch stands for all four.

    A small defect makes its cell varied, and so keeps all its patches. A large one is seen in those that remain.
    """

    def __init__(self, graph: Graph, images: int, grid: int) -> None:
        self.graph, self.images = graph, images
        half = grid // 2
        patches = np.arange(grid**2).reshape(grid, grid)[: 2 * half, : 2 * half]
        self.cells = patches.reshape(half, 2, half, 2).swapaxes(1, 2).reshape(-1, 4)
        self.always_kept = np.setdiff1d(np.arange(grid**2), self.cells[:, 1:])
        self.varied_cells = len(self.cells) - int(PRUNED_CELLS * len(self.cells))
        self.also_kept: Value  # [N, 3 x varied_cells], once `prune` has chosen them.
        self.kept_count = len(self.always_kept) + 3 * self.varied_cells

    def _for_each_image(self, indices: np.ndarray) -> np.ndarray:
        return np.tile(indices, (self.images, 1))

    def prune(self, tokens: Value) -> Value:
        """[N, 1 + P, D] -> [N, 1 + kept_count, D], where the first is the class token."""
        graph = self.graph
        by_cell = graph.Gather(graph.centred_unit(tokens), 1 + self.cells, axis=1)
        uniformity = graph.ReduceSumSquare(graph.ReduceSum(by_cell, [2], keepdims=0), [-1], keepdims=0)
        _, varied = graph.TopK(uniformity, [self.varied_cells], largest=0, outputs=2)
        self.also_kept = graph.Reshape(graph.Gather(self.cells[:, 1:], varied), [self.images, -1])
        fixed_tokens = self._for_each_image(np.append(0, 1 + self.always_kept))
        kept_tokens = graph.Concat(fixed_tokens, graph.Add(self.also_kept, 1), axis=1)
        return graph.GatherND(tokens, graph.Unsqueeze(kept_tokens, [-1]), batch_dims=1)

    def restore(self, values: Value) -> Value:
        """[N, kept_count] -> [N, P]. A pruned patch takes the value of its cell's first."""
        stands_for = np.arange(len(self.always_kept) + 3 * len(self.cells))
        stands_for[self.cells] = self.cells[:, :1]
        if_pruned = self._for_each_image(self.always_kept.searchsorted(stands_for))
        if_kept = self._for_each_image(np.arange(len(self.always_kept), self.kept_count))
        places = self.graph.ScatterElements(if_pruned, self.also_kept, if_kept, axis=1)
        return self.graph.GatherElements(values, places, axis=1)
