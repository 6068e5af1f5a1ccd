"""Deep SVDD (Ruff et al., 2018): pretrain as an autoencoder, then pull every code to a fixed centre.

`dsvdd_aug` is GROC's DSVDD+, which trains under random viewpoints.
This is the one-class objective. Contrast-normalised pixels are scaled by a constant, not by the training set's range,
and the decoder uses plain convolutions.
"""

import dataclasses
import functools

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from rotax.methods.method import Method, MethodSettings
from rotax.methods.recipes import Recipes
from rotax.methods.registry import always, register
from rotax.networks.encoders import build_encoder
from rotax.networks.layers import Outputs, Training, Variables
from rotax.networks.lenet import Decoder
from rotax.scoring.extraction import Extractor, extract
from rotax.scoring.scorer import Scorer
from rotax.training.phase import Example, Examples, Labels, Metrics, Moment, Phase
from rotax.transforms.geometry import random_viewpoint

PRETRAINING_RATIO = 350 / 150


def contrast_normalised(images: Array) -> Array:
    """Each image [..., S, S, 3] less its mean, over its mean absolute deviation; +-5 of those span [0, 1]."""
    centred = images - images.mean((-3, -2, -1), keepdims=True)
    return 0.5 + 0.1 * centred / jnp.abs(centred).mean((-3, -2, -1), keepdims=True).clip(1e-3)


class Hypersphere(nn.Module):
    encoder: nn.Module
    decoder: Decoder | None = None

    @nn.compact
    def __call__(self, images: Array, training: Training | None = None) -> Outputs:
        pixels = contrast_normalised(images)
        codes = self.encoder(pixels, training)["features"]
        if self.decoder:
            errors = (self.decoder(codes, images.shape[1], training) - pixels).reshape(len(images), -1)
        else:
            errors = codes - self.variable("constants", "centre", jnp.zeros, (1, codes.shape[1])).value
        return {"features": codes, "squared_error": (errors**2).sum(axis=1)}


def loss(outputs: Outputs, labels: Labels, moment: Moment) -> Metrics:
    """The rebuilt image's summed squared error in pretraining, and |phi(x) - c|^2 after it."""
    return {"loss": outputs["squared_error"].mean()}


def build(settings: MethodSettings, augmented: bool = False) -> Method:
    encoder = build_encoder(settings.network)
    network = Hypersphere(encoder)

    def views(example: Example) -> tuple[Array, Labels]:
        image = example.input
        if augmented:
            image = random_viewpoint(example.key, image, settings.augment.shifts)
        return image[None], {}

    def start(fresh: Variables, pretrained: Variables, examples: Examples) -> Variables:
        variables = fresh | {name: {"encoder": pretrained[name]["encoder"]} for name in ("params", "batch_stats")}
        centre = np.asarray(extract(Extractor(network), variables, 0, examples.inputs)["features"]).mean(axis=0)
        # A coordinate near zero could be met by zero weights.
        return variables | {"constants": {"centre": np.sign(centre) * np.abs(centre).clip(0.1)}}

    train = settings.train
    pretraining = dataclasses.replace(
        train,
        epochs=train.epochs * PRETRAINING_RATIO,
        steps=round(train.steps * PRETRAINING_RATIO),
        schedule="late_step" if train.schedule == "step" else train.schedule,
    )
    name = "dsvdd_aug" if augmented else "dsvdd"
    autoencoder = Hypersphere(encoder, Decoder(settings.network.width, settings.network.stages))
    phases = (
        Phase(f"{name} pretraining", autoencoder, views, loss, pretraining),
        Phase(name, network, views, loss, train, start),
    )
    extractor = Extractor(network, features=lambda outputs: {"distance": outputs["squared_error"][:, 0]})
    return Method(phases, extractor, Scorer(lambda _, features: -features["distance"]))


_SHORT = {"train.optimizer": "adam", "train.learning_rate": 1e-3, "train.weight_decay": 5e-7}
RECIPES: Recipes = {
    "paper": {
        "network.name": "lenet",
        "network.width": 32,
        "network.stages": 3,
        "train.epochs": 150,
        "train.batch_size": 200,
        "train.optimizer": "adam",
        "train.learning_rate": 1e-4,
        "train.schedule": "step",
        "train.weight_decay": 5e-7,
    },
    "fast": _SHORT | {"train.epochs": 15},
    "cpu": _SHORT | {"network.width": 32, "train.steps": 100, "train.batch_size": 64},
}

register("dsvdd", build, RECIPES, {}, networks=("lenet",))
register("dsvdd_aug", functools.partial(build, augmented=True), RECIPES, always("augment.shifts"), networks=("lenet",))
