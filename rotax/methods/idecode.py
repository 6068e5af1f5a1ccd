"""iDECODe (Kaur et al., 2022): from an image and a turned copy of it, say by how much the copy was turned.

The original picks its checkpoint on test images, and its score averages four different images; we do neither. We rank
by the score and not its p-value, and use the plain Wide ResNet with no noise layer.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from rotax.methods.losses import centre_triplet, classification
from rotax.methods.method import Method, MethodSettings
from rotax.methods.recipes import WIDE_RESNET_WITH_ADAM, Recipes
from rotax.methods.registry import always, register
from rotax.networks.encoders import build_encoder
from rotax.networks.layers import Outputs, Training, linear
from rotax.scoring.extraction import Extractor, Features
from rotax.scoring.scorer import Fitted, Scorer
from rotax.training.phase import Example, Labels, Metrics, Moment, Phase
from rotax.transforms.geometry import padded_crop, warp
from rotax.transforms.views import random_flip


class PairClassifier(nn.Module):
    """Images come in fives, an original and its four turns.

    `hidden` and `logits` are given for the turns alone.
    """

    encoder: nn.Module

    @nn.compact
    def __call__(self, images: Array, training: Training | None = None) -> Outputs:
        features = self.encoder(images, training)["features"]
        original, turned = jnp.split(features.reshape(-1, 5, features.shape[-1]), [1], axis=1)
        pairs = jnp.concatenate([original.repeat(4, axis=1), turned], axis=-1).reshape(-1, 2 * features.shape[-1])
        hidden = nn.relu(linear(pairs, pairs.shape[-1], "hidden"))
        return {"features": features, "hidden": hidden, "logits": linear(hidden, 4, "logits")}


def with_turns(key: Array, image: Array) -> Array:
    """[5, S, S, 3]: the image, then turned by 90 k plus up to ten whole degrees either way, on grey."""
    degrees = 90 * jnp.arange(4) + jax.random.randint(key, (4,), -10, 11)
    return jnp.concatenate([image[None], jax.vmap(lambda angle: warp(image, angle, fill=128 / 255))(degrees)])


def loss(outputs: Outputs, labels: Labels, moment: Moment) -> Metrics:
    """CE + 3 L_tri."""
    terms = classification(outputs["logits"], labels["rotation"])
    return terms | {"loss": terms["loss"] + 3 * centre_triplet(outputs["hidden"])}


def score(fitted: Fitted, features: Features) -> Array:
    """Minus the sum, over the draws, of the mean cross-entropy of the four turns."""
    by_draw = jax.nn.log_softmax(features["logits"]).reshape(len(features["logits"]), -1, 4, 4)
    return by_draw.trace(axis1=2, axis2=3).sum(axis=1) / 4


def build(settings: MethodSettings) -> Method:
    def views(example: Example) -> tuple[Array, Labels]:
        crop_key, flip_key, turn_key = jax.random.split(example.key, 3)
        image, _ = random_flip(flip_key, padded_crop(crop_key, example.input), settings.augment)
        return with_turns(turn_key, image), {"rotation": jnp.arange(4)}

    def test_views(key: Array, image: Array) -> Array:
        draws = jax.random.split(key, max(settings.score.views, 1))
        return jax.vmap(with_turns, (0, None))(draws, image).reshape(-1, *image.shape)

    network = PairClassifier(build_encoder(settings.network))
    extractor = Extractor(network, test_views, lambda outputs: {"logits": outputs["logits"]})
    return Method((Phase("idecode", network, views, loss, settings.train),), extractor, Scorer(score))


RECIPES: Recipes = {
    "paper": WIDE_RESNET_WITH_ADAM
    | {
        "network.width": 32,
        "network.depth": 6,
        "network.dropout": 0.3,
        "train.epochs": 200,
        "train.batch_size": 50,
        "train.weight_decay": 5e-4,
        "score.views": 5,
    },
    "fast": {"train.epochs": 20},
    "cpu": {"train.steps": 1050, "train.batch_size": 24, "score.views": 2},  # About 10 TFLOP.
    "cpu/digits": {"train.steps": 150},
}

register("idecode", build, RECIPES, always("augment.flip", "score.views"), needs_up=True)
