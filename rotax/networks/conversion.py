"""From the tensor names and layouts of timm and transformers to the variables of our modules.

Each function takes the tensors of a checkpoint and the side of the patch grid.
"""

import math

import numpy as np

from rotax.networks.layers import Variables

Tensors = dict[str, np.ndarray]


def _dense(tensors: Tensors, name: str) -> Tensors:
    return {"kernel": tensors[f"{name}.weight"].T, "bias": tensors[f"{name}.bias"]}


def _norm(tensors: Tensors, name: str) -> Tensors:
    return {"scale": tensors[f"{name}.weight"], "bias": tensors[f"{name}.bias"]}


def _kernel(tensors: Tensors, name: str) -> np.ndarray:
    return tensors[f"{name}.weight"].transpose(2, 3, 1, 0)


def resnet(tensors: Tensors, grid: int) -> Variables:
    layers = {"stem": ("conv1", "bn1")}
    for stage in range(1, 5):
        for block in range(2):
            ours, theirs = f"stage{stage}_block{block}", f"layer{stage}.{block}"
            layers |= {f"{ours}_conv{i}": (f"{theirs}.conv{i}", f"{theirs}.bn{i}") for i in (1, 2)}
            if stage > 1 and block == 0:
                layers[f"{ours}_shortcut"] = (f"{theirs}.downsample.0", f"{theirs}.downsample.1")
    params, statistics = {}, {}
    for name, (conv, norm) in layers.items():
        params[name] = {"kernel": _kernel(tensors, conv)}
        params[f"{name}_norm"] = _norm(tensors, norm)
        statistics[f"{name}_norm"] = {
            "mean": tensors[f"{norm}.running_mean"],
            "var": tensors[f"{norm}.running_var"],
        }
    return {"params": params, "batch_stats": statistics}


def _bicubic_matrix(source: int, target: int) -> np.ndarray:
    """PyTorch's bicubic resampling as [target, source]: unlike JAX's, a = -0.75 and no anti-aliasing."""
    centres = (np.arange(target) + 0.5) * source / target - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    d = np.abs(taps - centres[:, None])
    weights = np.where(d <= 1, (1.25 * d - 2.25) * d * d + 1, -0.75 * (((d - 5) * d + 8) * d - 4))
    return np.einsum("tk,tks->ts", weights, np.eye(source)[taps.clip(0, source - 1)])


def _positions(stored: np.ndarray, grid: int) -> np.ndarray:
    side = math.isqrt(stored.shape[1] - 1)
    matrix = _bicubic_matrix(side, grid)
    patches = np.einsum("ah,bw,hwd->abd", matrix, matrix, stored[0, 1:].reshape(side, side, -1), optimize=True)
    return np.concatenate([stored[:, :1], patches.reshape(1, grid * grid, -1)], axis=1)


def _transformer(tensors: Tensors, grid: int, norms: tuple[str, str], mlp: tuple[str, str]) -> Variables:
    projection = "embeddings.patch_embeddings.projection"
    kernel = _kernel(tensors, projection)
    params: Variables = {
        "embedding": {"kernel": kernel.reshape(-1, kernel.shape[-1]), "bias": tensors[f"{projection}.bias"]},
        "class_token": tensors["embeddings.cls_token"],
        "positions": _positions(tensors["embeddings.position_embeddings"], grid),
        "norm": _norm(tensors, "layernorm"),
    }
    dense = {name: f"attention.attention.{name}" for name in ("query", "key", "value")}
    dense |= {"attended": "attention.output.dense", "hidden": mlp[0], "output": mlp[1]}
    for index in range(12):
        layer = f"encoder.layer.{index}"
        block = {ours: _dense(tensors, f"{layer}.{theirs}") for ours, theirs in dense.items()}
        params[f"block{index}"] = block | {f"norm{i + 1}": _norm(tensors, f"{layer}.{norms[i]}") for i in (0, 1)}
    return {"params": params}


def dinov2(tensors: Tensors, grid: int) -> Variables:
    variables = _transformer(tensors, grid, ("norm1", "norm2"), ("mlp.fc1", "mlp.fc2"))
    for index in range(12):
        scales = {f"scale{i}": tensors[f"encoder.layer.{index}.layer_scale{i}.lambda1"] for i in (1, 2)}
        variables["params"][f"block{index}"] |= scales
    return variables


def vit(tensors: Tensors, grid: int) -> Variables:
    tensors = {name.removeprefix("vit."): tensor for name, tensor in tensors.items()}
    return _transformer(tensors, grid, ("layernorm_before", "layernorm_after"), ("intermediate.dense", "output.dense"))
