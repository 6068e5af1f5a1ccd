"""The pretrained encoders as ONNX operators. Each follows its Flax module in `rotax/networks`."""

import jax
import numpy as np

from rotax.export.onnx_graph import HEAD_WIDTH, Graph, Value
from rotax.networks.layers import Variables
from rotax.networks.pretrained import PretrainedEncoder
from rotax.networks.vit import ViT


def encode(
    graph: Graph,
    encoder: PretrainedEncoder,
    variables: Variables,
    images: Value,
    side: int,
    output: str,
) -> Value:
    """Images [N, 3, S, S] in 0..255 -> one of the encoder's outputs: `features` [N, 1, D], or patches [N, P, D]."""
    mean, std = (255 * np.reshape(values, (3, 1, 1)) for values in (encoder.mean, encoder.std))
    pixels = graph.Div(graph.Sub(images, mean), std)
    own = {name: tree["backbone"] for name, tree in variables.items()}
    if isinstance(encoder.backbone, ViT):
        return _transformer(graph, encoder.backbone, own["params"], pixels, output)
    return _resnet18(graph, own, pixels, side, output)


def _norm(graph: Graph, vit: ViT, tokens: Value, layer: Variables) -> Value:
    return graph.LayerNormalization(tokens, layer["scale"], layer["bias"], epsilon=vit.eps)


def _block(graph: Graph, vit: ViT, tokens: Value, layers: Variables) -> Value:
    def dense(inputs: Value, name: str, layer_scale: str = "") -> Value:
        scale = layers.get(layer_scale, 1.0)
        return graph.dense(inputs, layers[name]["kernel"] * scale, layers[name]["bias"] * scale)

    normed = _norm(graph, vit, tokens, layers["norm1"])
    query, key, value = (dense(normed, name) for name in ("query", "key", "value"))
    attended = graph.attention(query, key, value, heads=vit.width // HEAD_WIDTH)
    tokens = graph.Add(tokens, dense(attended, "attended", "scale1"))
    hidden = graph.Gelu(dense(_norm(graph, vit, tokens, layers["norm2"]), "hidden"))
    return graph.Add(tokens, dense(hidden, "output", "scale2"))


def _transformer(graph: Graph, vit: ViT, params: Variables, pixels: Value, output: str) -> Value:
    kernel = params["embedding"]["kernel"].reshape(vit.patch, vit.patch, 3, -1).transpose(3, 2, 0, 1)
    patches = graph.Conv(pixels, kernel, params["embedding"]["bias"], strides=[vit.patch] * 2)
    patches = graph.Transpose(graph.Reshape(patches, [0, 0, -1]), perm=[0, 2, 1])
    # The first token starts empty, and the class token is added to it along with the positions.
    starts = np.array(params["positions"])
    starts[:, :1] += params["class_token"]
    tokens = graph.Add(graph.Pad(patches, [0, 1, 0, 0, 0, 0]), starts)

    summed_blocks = vit.middle if output == "middle_patches" else ()
    middle = []
    for number in range(1, 1 + max(summed_blocks, default=vit.depth)):
        tokens = _block(graph, vit, tokens, params[f"block{number - 1}"])
        if number in summed_blocks:
            middle.append(graph.centred_unit(tokens))
    tokens = graph.Sum(*middle) if middle else _norm(graph, vit, tokens, params["norm"])
    start, stop = (0, 1) if output == "features" else (1, starts.shape[1])
    return graph.Slice(tokens, [start], [stop], [1])


def _resnet18(graph: Graph, variables: Variables, pixels: Value, side: int, output: str) -> Value:
    def conv_norm(maps: Value, name: str, stride: int) -> Value:
        kernel, norm = variables["params"][name]["kernel"], variables["params"][f"{name}_norm"]
        statistics = variables["batch_stats"][f"{name}_norm"]
        scale = norm["scale"] / np.sqrt(statistics["var"] + 1e-5)
        folded, bias = (kernel * scale).transpose(3, 2, 0, 1), norm["bias"] - statistics["mean"] * scale
        return graph.Conv(maps, folded, bias, strides=[stride] * 2, pads=[(len(kernel) - 1) // 2] * 4)

    window = {"kernel_shape": [3, 3], "pads": [1] * 4}
    maps, by_stage = graph.MaxPool(graph.Relu(conv_norm(pixels, "stem", 2)), strides=[2, 2], **window), []
    for stage in range(1, 5 if output == "features" else 4):
        for block in range(2):
            name, stride = f"stage{stage}_block{block}", 2 if stage > 1 and not block else 1
            inner = conv_norm(graph.Relu(conv_norm(maps, f"{name}_conv1", stride)), f"{name}_conv2", 1)
            maps = graph.Relu(graph.Add(inner, conv_norm(maps, f"{name}_shortcut", stride) if stride > 1 else maps))
        by_stage.append(maps)
    if output == "features":
        maps = graph.GlobalAveragePool(maps)
    else:
        fine, coarse = (graph.AveragePool(each, count_include_pad=1, **window) for each in by_stage[1:])
        fine_side, coarse_side = -(-side // 8), -(-side // 16)
        enlarging = np.asarray(jax.image.resize(np.eye(coarse_side), (fine_side, coarse_side), "linear"))
        maps = graph.Concat(fine, graph.MatMul(enlarging, graph.MatMul(coarse, enlarging.T)), axis=1)
    return graph.Transpose(graph.Reshape(maps, [0, 0, -1]), perm=[0, 2, 1])
