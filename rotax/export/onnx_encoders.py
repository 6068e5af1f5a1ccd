"""The pretrained encoders as ONNX operators. Each follows its Flax module in `rotax/networks`."""

import jax
import numpy as np

from rotax.export.onnx_graph import HEAD_WIDTH, Graph, Value
from rotax.model import Model
from rotax.networks.layers import Variables
from rotax.networks.pretrained import PretrainedEncoder
from rotax.networks.vit import ViT


def encoder_of(model: Model) -> PretrainedEncoder:
    encoder = model.method.extractor.network
    assert isinstance(encoder, PretrainedEncoder)
    return encoder


def encode(graph: Graph, model: Model, images: Value, names: list[str]) -> list[Value]:
    """Images [N, 3, S, S] in 0..255 -> the encoder's outputs of those names: patches [N, P, D], or else [N, 1, D]."""
    encoder, params = encoder_of(model), model.variables["params"]["backbone"]
    mean, std = (255 * np.reshape(values, (3, 1, 1)) for values in (encoder.mean, encoder.std))
    pixels = graph.Div(graph.Sub(images, mean), std)
    if isinstance(encoder.backbone, ViT):
        return _transformer(graph, encoder.backbone, params, pixels, names)
    return _resnet18(graph, params, model.variables["batch_stats"]["backbone"], pixels, model.image_size, names)


def _as_tokens(graph: Graph, maps: Value) -> Value:
    """[N, D, h, w] -> [N, h x w, D]."""
    return graph.Transpose(graph.Reshape(maps, [0, 0, -1]), perm=[0, 2, 1])


def _norm(graph: Graph, vit: ViT, tokens: Value, layer: Variables) -> Value:
    return graph.LayerNormalization(tokens, layer["scale"], layer["bias"], epsilon=vit.eps)


def _block(graph: Graph, vit: ViT, tokens: Value, layers: Variables, is_first: bool) -> Value:
    def dense(inputs: Value, name: str, layer_scale: str = "") -> Value:
        scale = layers.get(layer_scale, 1.0)
        # In DINOv2's first MLP a few huge channels would leave the others no bits, and flat areas would be garbled.
        multiply = graph.float_dense if is_first and name in ("hidden", "output") else graph.dense
        return multiply(inputs, layers[name]["kernel"] * scale, layers[name]["bias"] * scale)

    normed = _norm(graph, vit, tokens, layers["norm1"])
    query, key, value = (dense(normed, name) for name in ("query", "key", "value"))
    attended = graph.attention(query, key, value, heads=vit.width // HEAD_WIDTH)
    tokens = graph.Add(tokens, dense(attended, "attended", "scale1"))
    hidden = graph.Gelu(dense(_norm(graph, vit, tokens, layers["norm2"]), "hidden"))
    return graph.Add(tokens, dense(hidden, "output", "scale2"))


def _transformer(graph: Graph, vit: ViT, params: Variables, pixels: Value, names: list[str]) -> list[Value]:
    kernel = params["embedding"]["kernel"].reshape(vit.patch, vit.patch, 3, -1).transpose(3, 2, 0, 1)
    patches = graph.Conv(pixels, kernel, params["embedding"]["bias"], strides=[vit.patch] * 2)
    # The first token starts empty, and the class token is added to it along with the positions.
    starts = np.array(params["positions"])
    starts[:, :1] += params["class_token"]
    tokens = graph.Add(graph.Pad(_as_tokens(graph, patches), [0, 1, 0, 0, 0, 0]), starts)

    summed = {"early_patches": vit.early, "middle_patches": vit.middle, "texture": vit.texture}
    by_block = [tokens]
    for number in range(max(max(summed.get(name, [vit.depth])) for name in names)):
        by_block.append(_block(graph, vit, by_block[-1], params[f"block{number}"], is_first=not number))

    def output(name: str) -> Value:
        if name in summed:
            tokens = graph.Sum(*(graph.centred_unit(by_block[number]) for number in summed[name]))
        else:
            tokens = _norm(graph, vit, by_block[-1], params["norm"])
        start, stop = (0, 1) if name == "features" else (1, starts.shape[1])
        tokens = graph.Slice(tokens, [start], [stop], [1])
        return graph.ReduceMean(tokens, [1]) if name == "texture" else tokens

    return list(map(output, names))


def _resnet18(
    graph: Graph, params: Variables, batch_stats: Variables, pixels: Value, side: int, names: list[str]
) -> list[Value]:
    def conv_norm(maps: Value, name: str, stride: int) -> Value:
        kernel, norm, statistics = params[name]["kernel"], params[f"{name}_norm"], batch_stats[f"{name}_norm"]
        scale = norm["scale"] / np.sqrt(statistics["var"] + 1e-5)
        folded, bias = (kernel * scale).transpose(3, 2, 0, 1), norm["bias"] - statistics["mean"] * scale
        return graph.Conv(maps, folded, bias, strides=[stride] * 2, pads=[(len(kernel) - 1) // 2] * 4)

    window = {"kernel_shape": [3, 3], "pads": [1] * 4}
    maps, by_stage = graph.MaxPool(graph.Relu(conv_norm(pixels, "stem", 2)), strides=[2, 2], **window), []
    for stage in range(1, 5 if "features" in names else 4):
        for block in range(2):
            name, stride = f"stage{stage}_block{block}", 2 if stage > 1 and not block else 1
            inner = conv_norm(graph.Relu(conv_norm(maps, f"{name}_conv1", stride)), f"{name}_conv2", 1)
            maps = graph.Relu(graph.Add(inner, conv_norm(maps, f"{name}_shortcut", stride) if stride > 1 else maps))
        by_stage.append(maps)

    def output(name: str) -> Value:
        if name == "features":
            return _as_tokens(graph, graph.GlobalAveragePool(maps))
        fine, coarse = (graph.AveragePool(each, count_include_pad=1, **window) for each in by_stage[1:3])
        fine_side, coarse_side = -(-side // 8), -(-side // 16)
        enlarging = np.asarray(jax.image.resize(np.eye(coarse_side), (fine_side, coarse_side), "linear"))
        enlarged = graph.MatMul(enlarging, graph.MatMul(coarse, enlarging.T))
        patches = _as_tokens(graph, graph.Concat(fine, enlarged, axis=1))
        return graph.ReduceMean(graph.unit(patches), [1]) if name == "texture" else patches

    return list(map(output, names))
