"""An encoder that was trained elsewhere."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rotax.networks.layers import Outputs, Training, Variables, map_outputs, pool_globally, unit
from rotax.networks.resnet import ResNet
from rotax.networks.vit import ViT

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class PretrainedEncoder(nn.Module):
    """`convert` turns the published tensors into the backbone's variables, given the side of the patch grid."""

    backbone: ResNet | ViT
    convert: Callable[[dict[str, np.ndarray], int], Variables]
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD

    def __call__(self, images: Array, training: Training | None = None) -> Outputs:
        """Images [N, S, S, 3] in [0, 1] -> `features` [N, D], the `map_outputs`, and patches [N, h, h, D']."""
        mean, std = (np.array(values, np.float32).reshape(1, 1, 1, 3) for values in (self.mean, self.std))
        pixels = (images - mean) / std
        if isinstance(self.backbone, ViT):
            return self.backbone.encode(pixels)
        by_stage = self.backbone.stage_maps(pixels, None, 4)
        _, fine, coarse, last = by_stage
        # As in PatchCore: the middle stages, averaged over 3x3 neighbourhoods, since the last is too abstract.
        fine, coarse = (nn.avg_pool(maps.transpose(2, 0, 1, 3), (3, 3), padding="SAME") for maps in (fine, coarse))
        coarse = jax.image.resize(coarse, (*fine.shape[:3], coarse.shape[3]), "linear")
        patches = jnp.concatenate([fine, coarse], axis=-1)
        outputs = {"features": pool_globally(last), "patches": patches, "texture": unit(patches).mean(axis=(1, 2))}
        outputs |= {"early_patches": patches, "middle_patches": patches}
        return outputs | map_outputs(by_stage)
