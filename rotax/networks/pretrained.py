"""Encoders trained elsewhere, with their weights from the Hugging Face hub or a local safetensors file."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from jax import Array
from safetensors import SafetensorError

from rotax.errors import UserError
from rotax.networks import conversion
from rotax.networks.layers import Outputs, Training, Variables, map_outputs, pool_globally
from rotax.networks.resnet import ResNet
from rotax.networks.vit import ViT

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclasses.dataclass(frozen=True)
class Pretrained:
    repository: str
    backbone: ResNet | ViT
    convert: Callable[[dict[str, np.ndarray], int], Variables]
    image_size: int
    size_step: int = 1
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD


PRETRAINED = {
    "dinov2-small": Pretrained(
        "facebook/dinov2-small", ViT(384, patch=14, eps=1e-6, layer_scale=True), conversion.dinov2, 224, 14
    ),
    "resnet18": Pretrained("timm/resnet18.a1_in1k", ResNet(stem="imagenet"), conversion.resnet, 224),
    "vit-base": Pretrained("google/vit-base-patch16-224", ViT(), conversion.vit, 224, 16, (0.5,) * 3, (0.5,) * 3),
}


class PretrainedEncoder(nn.Module):
    encoder: str

    @nn.compact
    def __call__(self, images: Array, training: Training | None = None) -> Outputs:
        """Images [N, S, S, 3] in [0, 1] -> `features` [N, D], `patches` [N, h, h, D'] and the `map_outputs`."""
        source = PRETRAINED[self.encoder]
        mean, std = (np.array(values, np.float32).reshape(1, 1, 1, 3) for values in (source.mean, source.std))
        pixels = (images - mean) / std
        backbone = source.backbone.copy(name="backbone")
        if isinstance(backbone, ViT):
            return backbone.encode(pixels)
        by_stage = backbone.stage_maps(pixels, None, 4)
        _, fine, coarse, last = by_stage
        # As in PatchCore: the middle stages, averaged over 3x3 neighbourhoods, since the last is too abstract.
        fine, coarse = (nn.avg_pool(maps.transpose(2, 0, 1, 3), (3, 3), padding="SAME") for maps in (fine, coarse))
        coarse = jax.image.resize(coarse, (*fine.shape[:3], coarse.shape[3]), "linear")
        patches = jnp.concatenate([fine, coarse], axis=-1)
        return {"features": pool_globally(last), "patches": patches} | map_outputs(by_stage)


def fitting_size(name: str, image_size: int) -> int:
    """The input side for a wish (0 for the usual one): the nearest that the encoder's patches tile with no rest."""
    source = PRETRAINED[name]
    return max(round((image_size or source.image_size) / source.size_step), 1) * source.size_step


def weights_file(name: str, weights: str = "") -> Path:
    """The local file if one is named, else the hub's, downloaded once and then read from the hub's cache."""
    if weights:
        path = Path(weights).expanduser()
        path = path / "model.safetensors" if path.is_dir() else path
        if not path.is_file():
            raise UserError(f"There is no weights file {path}. {_how_to_fetch(name)}")
        return path
    import huggingface_hub

    repository = PRETRAINED[name].repository
    if isinstance(cached := huggingface_hub.try_to_load_from_cache(repository, "model.safetensors"), str):
        return Path(cached)
    try:
        return Path(huggingface_hub.hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # The hub passes on the errors of whichever HTTP client it is built on.
        raise UserError(f"Could not download {name} ({type(error).__name__}). {_how_to_fetch(name)}") from error


def _how_to_fetch(name: str) -> str:
    return (
        f"Fetch https://huggingface.co/{PRETRAINED[name].repository}/resolve/main/model.safetensors and pass its path "
        "as --weights (weights= in Python; network.weights or stage1.network.weights in a config)."
    )


def load_variables(name: str, image_size: int, weights: str = "") -> Variables:
    """The variables of `PretrainedEncoder(name)` for images of that side."""
    path, source = weights_file(name, weights), PRETRAINED[name]
    refusal = f"{path} does not hold the weights of {name}. Name the encoder it is for, or get the right file."
    try:
        converted = source.convert(safetensors.numpy.load_file(path), image_size // source.size_step)
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"{refusal} {_how_to_fetch(name)}") from error
    variables = {collection: {"backbone": tree} for collection, tree in converted.items()}
    images = jax.ShapeDtypeStruct((1, image_size, image_size, 3), jnp.float32)
    expected = jax.eval_shape(PretrainedEncoder(name).init, jax.random.key(0), images)
    if jax.tree.map(np.shape, variables) != jax.tree.map(np.shape, expected):
        raise UserError(f"{refusal} {_how_to_fetch(name)}")
    return jax.tree.map(lambda array: np.ascontiguousarray(array, np.float32), variables)
