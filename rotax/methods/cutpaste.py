"""3-way CutPaste (Li et al., 2021): tell an image from copies with a pasted patch or scar, then fit a Gaussian.

There is no public code. Colour jitter is DROC's, and it scores whole images only.
"""

import jax
import jax.numpy as jnp
from jax import Array

from rotax.methods.losses import classification
from rotax.methods.method import Method, MethodSettings
from rotax.methods.recipes import Recipes
from rotax.methods.registry import FITTED_SCORE, always, register
from rotax.networks.encoders import build_encoder
from rotax.networks.heads import Head, with_heads
from rotax.networks.layers import Outputs
from rotax.scoring.detectors import feature_scorer
from rotax.scoring.extraction import Extractor
from rotax.training.phase import Example, Labels, Metrics, Moment, Phase
from rotax.transforms.colour import droc_jitter


def paste(key: Array, image: Array, size: Array, degrees: Array | float, jitter: float) -> Array:
    """Copies a rectangle of `size` (height, width) to another place of the image, recoloured and turned."""
    place_key, jitter_key = jax.random.split(key)
    side = len(image)
    source, target = size[None] / 2 + jax.random.uniform(place_key, (2, 2)) * (side - size[None])
    y, x = jnp.mgrid[:side, :side] + 0.5 - target[:, None, None]
    cos, sin = jnp.cos(jnp.radians(degrees)), jnp.sin(jnp.radians(degrees))
    within = jnp.stack([cos * y + sin * x, cos * x - sin * y])
    inside = (jnp.abs(within) <= size[:, None, None] / 2).all(axis=0)
    rows, columns = (within + source[:, None, None]).astype(int).clip(0, side - 1)
    return jnp.where(inside[..., None], droc_jitter(jitter_key, image, jitter)[rows, columns], image)


def loss(outputs: Outputs, labels: Labels, moment: Moment) -> Metrics:
    return classification(outputs["logits"], labels["kind"])


def build(settings: MethodSettings) -> Method:
    def views(example: Example) -> tuple[Array, Labels]:
        jitter_key, shape_key, patch_key, scar_key = jax.random.split(example.key, 4)
        jitter, side = settings.augment.jitter, len(example.input)
        image = droc_jitter(jitter_key, example.input, jitter)
        area, aspect, thickness, length, angle = jax.random.uniform(shape_key, (5,))
        ratio = 0.3 ** (2 * aspect - 1)
        patch = side * jnp.sqrt((0.02 + 0.13 * area) * jnp.stack([ratio, 1 / ratio]))
        scar = (jnp.stack([10 + 15 * length, 2 + 14 * thickness]) * side / 256).clip(1)
        with_patch = paste(patch_key, image, patch, 0.0, jitter)
        with_scar = paste(scar_key, image, scar, 90 * angle - 45, jitter)
        return jnp.stack([image, with_patch, with_scar]), {"kind": jnp.arange(3)}

    head = Head(3, settings.network.head_layers, normalised=True)
    network = with_heads(build_encoder(settings.network), logits=head)
    phase = Phase("cutpaste", network, views, loss, settings.train)
    return Method((phase,), Extractor(network), feature_scorer(settings.score, "gaussian"))


RECIPES: Recipes = {
    "paper": {
        "network.stem": "imagenet",
        "network.head_layers": 2,
        "augment.jitter": 0.1,
        "train.steps": 65_536,
        "train.batch_size": 32,
        "train.learning_rate": 0.03,
        "train.weight_decay": 3e-5,
    },
    "fast": {"train.steps": 6500},
    "cpu": {"train.steps": 300, "train.batch_size": 16},
    "cpu/mvtec": {"data.image_size": 64},
}
READS = FITTED_SCORE | always("augment.jitter", "network.head_layers")

register("cutpaste", build, RECIPES, READS, takes_detector=True)
